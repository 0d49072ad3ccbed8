"""What `fastest` is asked for one path, in NumPy; and the exact test that a curve keeps to it."""

from typing import NamedTuple

import numpy as np

from viatorch.kernels import spline as kernels

Array = np.ndarray
Pieces = tuple[Array, Array]  # coefficients (S, 6, D) and spans (S,)

NAMES = "position", "velocity", "acceleration", "jerk"
_ROUNDING = 1e-10  # the share of a limit by which a curve that runs along it may be over


class Request(NamedTuple):
    """The knots (K, D); their velocities and accelerations (K, 2, D), which are zero unless `given`; and the limits."""

    knots: Array
    states: Array
    given: Array
    low: Array  # (4, D), by the order of the derivative
    high: Array
    speed: float
    closed: bool


class Breach(NamedTuple):
    limit: str
    dimension: int | None
    value: float
    piece: int

    def __str__(self) -> str:
        return f"{self.limit} reaches {self.value:.6g}" + (
            "" if self.dimension is None else f" in dimension {self.dimension}"
        )


def admit(request: Request, rounding: float) -> Request:
    """Refuse points and states outside the limits. A limit makes way for what is over it only by `rounding`."""
    values = np.concatenate([request.knots[:, None], request.states], 1)
    least, most, low, high = values.min(0), values.max(0), request.low, request.high
    speeds = np.sqrt(np.square(request.states[:, 0]).sum(1))
    if (least >= low[:3]).all() and (most <= high[:3]).all() and speeds.max() <= request.speed:
        return request
    margin = rounding * np.maximum(-least, most)
    for knot, order, d in np.argwhere((values < low[:3] - margin) | (values > high[:3] + margin))[:1]:
        raise ValueError(
            f"{NAMES[order]} is {values[knot, order, d]:.9g} in dimension {d} at point {knot}, "
            f"outside its limits of {low[order, d]:.9g} and {high[order, d]:.9g}"
        )
    if speeds.max() > request.speed * (1 + rounding):
        raise ValueError(
            f"speed is {speeds.max():.9g} at point {speeds.argmax()}, over its limit of {request.speed:.9g}"
        )
    low, high = low.copy(), high.copy()
    low[0], high[0] = np.minimum(low[0], least[0]), np.maximum(high[0], most[0])
    high[1:3] = np.maximum(high[1:3], np.maximum(-least, most)[1:])
    low[1:] = -high[1:]
    return request._replace(low=low, high=high, speed=max(request.speed, speeds.max()))


def find_breach(request: Request, curve: Array, spans: Array) -> Breach | None:
    """Where a curve of cubic pieces is outside a limit, by its exact bounds, if it is anywhere."""
    for order, name in enumerate(NAMES):
        values, pieces = _bounds(curve, spans, order)
        margin = _ROUNDING * (values[1] - values[0]) + 1e-15 * np.abs(values)
        inside = (values >= request.low[order] - margin) & (values <= request.high[order] + margin)
        if not inside.all():
            side, d = np.argwhere(~inside)[0]
            return Breach(name, int(d), values[side, d], pieces[side, d])
    if request.speed < np.inf:
        v, a, j = curve[:, 1], curve[:, 2], 3 * curve[:, 3]  # the velocity is v + a t + j t^2
        square = np.stack([v * v, 2 * v * a, 2 * (a * a + 2 * v * j), 2 * a * j, j * j, 0 * j], 1).sum(2, keepdims=True)
        values, pieces = _bounds(square, spans, 0)
        if not values[1, 0] <= (request.speed * (1 + _ROUNDING)) ** 2:
            return Breach("speed", None, np.sqrt(values[1, 0]), pieces[1, 0])
    return None


def _bounds(curve: Array, spans: Array, order: int) -> tuple[Array, Array]:
    """The lowest and highest values (2, D) of a derivative, and the pieces in which they are."""
    values, times = np.zeros((2, 1, 2, curve.shape[2]))
    pieces = np.zeros(times.shape, np.int64)
    kernels.locate_bounds(order, curve[None], spans[None], pieces, times, values)
    return values[0], pieces[0]
