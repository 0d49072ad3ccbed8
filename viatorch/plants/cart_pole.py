"""What the two cart-poles share: the state's order, and their pictures."""

import math

import numpy as np
from PIL import Image, ImageDraw

from viatorch.plants.plant import Plant

X, X_DOT, THETA, THETA_DOT = range(4)  # SI units; theta is 0 upright, and lies in [-pi, pi)


class CartPole(Plant):
    """A pole on a cart, on a track that ends `track` metres to either side."""

    film_name = "swing_up"
    track: float
    pole: float  # the pole's length, as drawn
    lean: float  # +1 if a positive angle leans towards positive x, and -1 if away

    def render(self, state: np.ndarray, width: int = 640) -> np.ndarray:
        """A picture of `state`, as (height, width, 3) bytes."""
        pixels = 2 * width / (2 * self.track + 1.2)  # a metre, at twice the size, to smooth the edges
        reach = self.pole + 0.15
        image = Image.new("RGB", (2 * width, 4 * math.ceil(reach * pixels / 2)), "white")
        pen = ImageDraw.Draw(image)

        def at(x: float, y: float) -> tuple[float, float]:
            return image.width / 2 + x * pixels, image.height / 2 - y * pixels

        x, theta = float(state[X]), float(state[THETA])
        tip = at(x + self.lean * self.pole * math.sin(theta), self.pole * math.cos(theta))
        pen.line([at(-self.track, 0), at(self.track, 0)], "#b0b0b0", 4)
        for end in -self.track, self.track:
            pen.line([at(end, -0.1), at(end, 0.1)], "#606060", 6)
        pen.rectangle([at(x - 0.14, 0.06), at(x + 0.14, -0.06)], "#1f77b4")
        pen.line([at(x, 0), tip], "#404040", 8)
        pen.ellipse([tip[0] - 11, tip[1] - 11, tip[0] + 11, tip[1] + 11], "#d62728")
        return np.asarray(image.reduce(2))

    def frame(self) -> np.ndarray:
        return self.render(self.state.numpy())


def broken_at_wraps(other: np.ndarray, angle: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """With a gap wherever the angle jumps from one end of its range to the other."""
    jumps = np.flatnonzero(np.abs(np.diff(angle)) > np.pi) + 1
    return np.insert(other, jumps, np.nan), np.insert(angle, jumps, np.nan)
