"""What ViaPointAction adds to an environment, beside a wrapper over SciPy: python benchmarks/wrapper.py"""

from collections.abc import Iterator

import gymnasium as gym
import numpy as np
from scipy.interpolate import make_interp_spline
from timing import Row, seconds, show

from viatorch.envs import ViaPointAction

LONG = 101  # steps in the long segment


class Idle(gym.Env):
    """Does nothing, so all the time is counted as the wrapper's."""

    def __init__(self, dimensions: int) -> None:
        self.action_space, self.observation_space = gym.spaces.Box(-1, 1, (dimensions,)), gym.spaces.Box(-1, 1, (8,))
        self.seen = np.zeros(8, np.float32)

    def reset(self, **options: object) -> tuple:
        return self.seen, {}

    def step(self, action: np.ndarray) -> tuple:
        return self.seen, 1.0, False, False, {}


class OverSciPy(gym.Wrapper):
    """The default mode of ViaPointAction, with no checks."""

    def __init__(self, env: gym.Env, max_duration: int) -> None:
        super().__init__(env)
        self.longest, self.here = max_duration, np.zeros(env.action_space.shape)

    def step(self, action: np.ndarray) -> tuple:
        steps, rest = round(1 + (action[-1] + 1) / 2 * (self.longest - 1)), [(k, 0 * self.here) for k in (1, 2)]
        spline, total = make_interp_spline([0, steps], [self.here, action[:-1]], 5, bc_type=(rest, rest)), 0.0
        for sample in spline(np.arange(1, steps + 1)).clip(-1, 1).astype(np.float32):
            seen, reward, terminated, truncated, info = self.env.step(sample)
            total += reward
            if terminated or truncated:
                break
        self.here = sample
        return np.concatenate([seen, sample]), total, terminated, truncated, info


def costs(env: gym.Env, dimensions: int) -> tuple[float, float]:
    """The time of a decision that lasts one step, and of each further step."""
    env.reset()
    short, long = (np.array([0.5] * dimensions + [duration], np.float32) for duration in (-1, 1))
    decision = seconds(lambda: env.step(short))
    return decision, (seconds(lambda: env.step(long)) - decision) / (LONG - 1)


def rows() -> Iterator[Row]:
    """(label, our seconds, the peer's label, its seconds) for a decision and for a plant step."""
    for dimensions in 1, 7, 64:
        ours, peer = (
            costs(kind(Idle(dimensions), max_duration=LONG), dimensions) for kind in (ViaPointAction, OverSciPy)
        )
        for what, mine, theirs in zip(("a decision", "a plant step"), ours, peer, strict=True):
            yield f"ViaPointAction, {what}, {dimensions} dims", mine, "a wrapper over SciPy", theirs


if __name__ == "__main__":
    show(rows())
