"""A model, a critic and an actor of whole segments. Each takes the states that `Scales` gives.

Over a segment of k samples the action moves in a straight line, and reaches its via-point at the last. The networks see
it as three polynomial moments, which is nearly all that a mechanical plant feels. Any window of past samples has such
moments too, whatever its actions were, and so is a training example.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from viatorch.jit import Compilable, Scalar
from viatorch.kernels.segments import moments, reach
from viatorch.learners.auto.memory import Windows
from viatorch.learners.auto.networks import Array, Networks, library, like
from viatorch.learners.auto.scales import Scales

LONGEST = 4  # segment, in paces
TOLERANCE = 0.04  # the model's error, in standard units, at which it is no longer trusted
MARGIN = 0.03, 0.002  # of the critic's values, below the least reward and above the greatest


def line(scales: Scales, state: Array, via_point: Array, samples: Array) -> Array:
    """The networks' input for a straight line from the state's action to `via_point`. `samples` is (..., 1)."""
    mean, slope = moments(scales.action(state), via_point, samples)
    return scales.inputs(state, mean, slope, 0 * slope, library(state).log(samples / scales.pace))


def recorded(scales: Scales, state: np.ndarray, windows: Windows) -> np.ndarray:
    """The same input for windows of any actions."""
    weights = _moment_weights(windows.actions.shape[1])[windows.length]
    shape = (weights @ windows.actions).reshape(len(state), -1)
    return scales.inputs(state, shape, np.log(windows.length[:, None] / scales.pace, dtype="f4"))


@functools.lru_cache(8)
def _moment_weights(longest: int) -> np.ndarray:
    """Legendre's first three polynomials, sampled for each length: (longest + 1, 3, longest)."""
    weights = np.zeros((longest + 1, 3, longest), "f4")
    for k in range(1, longest + 1):
        x = (2 * np.arange(k) + 1 - k) / k
        weights[k, :, :k] = np.stack([x**0, 3 * x, 7.5 * (x * x - np.mean(x * x))]) / k
    return weights


class Prediction(NamedTuple):
    state: Array  # (..., features + actions), at the segment's end
    reward: Array  # (...): the discounted mean over the segment
    ending: Array  # (...): the chance that the episode terminates in it
    doubt: Array  # (...): how far apart the two networks put the end, as an RMS


class SegmentModel(Compilable):
    """Predicts where a segment ends and what it earns, as the mean of two networks.

    Shape:
        state (..., features + actions), via_point (..., actions), samples (..., 1) -> `Prediction`
    """

    def __init__(self, scales: Scales, width: int) -> None:
        super().__init__()
        self.scales = scales
        inputs = 2 * scales.features + 4 * scales.actions + 1
        self.net = Networks(inputs, scales.features + 2, copies=2, width=width, depth=5)
        self.error = Scalar(0.0)  # the mean size of its errors over a pace, of late

    def reach(self, samples: Array) -> Array:
        return reach(like(samples, self.scales.speed), samples)

    def forward(self, state: Array, via_point: Array, samples: Array) -> Prediction:
        return self.predict(line(self.scales, state, via_point, samples), via_point, samples)

    def predict(self, inputs: Array, via_point: Array, samples: Array) -> Prediction:
        """`forward`, from the segment's `line`."""
        xp, scales, features = library(inputs), self.scales, self.scales.features
        one, other = self.net(inputs)
        mean, far = (one + other) / 2, self.reach(samples)
        low, high = like(inputs, scales.box)  # a search would exploit whatever lies outside the data
        end = xp.minimum(xp.maximum(inputs[..., :features] + mean[..., :features] * far, low), high)
        gap = (one - other)[..., :features] * far
        ending = (xp.tanh(mean[..., -1]) + 1) * (0.5 * scales.can_end)
        doubt = ((gap * gap).sum(-1) / features + 1e-12) ** 0.5
        return Prediction(xp.concatenate([end, via_point], -1), mean[..., -2] * scales.scatter, ending, doubt)

    def examples(self, start: np.ndarray, end: np.ndarray, reward: np.ndarray, windows: Windows) -> np.ndarray:
        """What the networks should give for these windows."""
        move = (end - start)[:, : self.scales.features] / self.reach(windows.length[:, None].astype("f4"))
        reward = reward / (self.scales.scatter or 1.0)
        return np.concatenate([move, reward[:, None], windows.terminal[:, None]], -1, dtype="f4")

    def assess(self, inputs: np.ndarray, end: np.ndarray, windows: Windows) -> None:
        """Follow `error` on the first of these windows."""
        some, features = slice(384), self.scales.features
        move = self.net(inputs[some]).mean(0)[:, :features] * self.reach(windows.length[some, None])
        miss = abs(inputs[some, :features] + move - end[some, :features]).mean(1)
        self.error += 0.2 * (float(np.mean(miss * ~windows.terminal[some])) - self.error)

    def trusted(self) -> int:
        """The paces that one segment may last."""
        return int(min(max(TOLERANCE / (self.error + 1e-9), 1), LONGEST))

    def caution(self) -> float:
        """From 0, for a model that is precise, to 1 for one that contacts or noise leave open to exploitation."""
        return min(max(2 * self.error / TOLERANCE - 0.5, 0.0), 1.0)

    def update(self, inputs: np.ndarray, wanted: np.ndarray, lr: float) -> None:
        """One step on nearly absolute errors, for precision. The reward's is squared too, for rare rewards."""
        done, features = self.net.run(inputs, to_descend=True), self.scales.features
        miss = done.out - wanted
        slope = (miss * 20).clip(-1, 1)
        slope[..., :features] *= (1 - wanted[:, -1:]) * (3 / features)
        slope[..., -2] = 0.5 * slope[..., -2] + miss[..., -2].clip(-5, 5)
        slope[..., -1] = (np.tanh(done.out[..., -1]) + 1) / 2 - wanted[:, -1] if self.scales.can_end else 0
        self.net.descend(done, slope / len(inputs), lr)


class SegmentCritic(Compilable):
    """The value of heading for a via-point for one pace, and then following the actor.

    The network gives a logit between the least and the greatest reward. So its errors shrink near either: where a
    reward is still far off, and where the task is nearly perfect.

    Shape:
        state (..., features + actions), via_point (..., actions) -> (...)
    """

    def __init__(self, scales: Scales, width: int) -> None:
        super().__init__()
        self.scales = scales
        self.net = Networks(2 * scales.features + 4 * scales.actions + 1, 1, copies=1, width=width, depth=4)

    def inputs(self, state: Array, via_point: Array) -> Array:
        return line(self.scales, state, via_point, library(state).full_like(state[..., :1], self.scales.pace))

    def forward(self, state: Array, via_point: Array) -> Array:
        low, high, _ = self.limits()
        return low + (high - low) * self._share(self.net(self.inputs(state, via_point))[0, ..., 0])

    def limits(self) -> tuple[float, float, float]:
        """The least and the greatest value, and the offset that makes an output of 0 the mean reward."""
        least, greatest = self.scales.limits.tolist()
        low, high = least - MARGIN[0], greatest + MARGIN[1]
        return low, high, math.log(-low / high) / 2

    def _share(self, out: Array) -> Array:
        return (library(out).tanh(out + self.limits()[2]) + 1) / 2

    def update(self, inputs: np.ndarray, wanted: np.ndarray, lr: float) -> float:
        """One step towards the mean of what is `wanted`. Returns the mean size of the error."""
        done = self.net.run(inputs, to_descend=True)
        share, (low, high, _) = self._share(done.out), self.limits()
        miss = share - ((wanted[:, None] - low) / (high - low)).clip(0, 1)
        self.net.descend(done, miss / np.sqrt(share * (1 - share) + 1e-3) / len(inputs), lr)
        return (high - low) * float(abs(miss).mean())

    def slope(self, state: np.ndarray, via_point: np.ndarray) -> np.ndarray:
        """Of the value, by the via-point."""
        done, pace, actions = self.net.run(self.inputs(state, via_point)), self.scales.pace, self.scales.actions
        share, (low, high, _) = self._share(done.out), self.limits()
        by_out = 2 * (high - low) * share * (1 - share)
        by_moment = self.net.slopes(done, by_out, by_weight=False)[:, -3 * actions - 1 :]
        return (by_moment[:, :actions] * (1 + 1 / pace) + by_moment[:, actions : 2 * actions] * (1 - pace**-2)) / 2


class SegmentActor(Compilable):
    """Proposes the via-point one pace ahead.

    Shape:
        state (..., features + actions) -> (..., actions), from -1 to 1
    """

    def __init__(self, scales: Scales, width: int) -> None:
        super().__init__()
        self.scales = scales
        self.net = Networks(2 * scales.features + scales.actions, scales.actions, copies=1, width=width, depth=3)

    def forward(self, state: Array) -> Array:
        return library(state).tanh(self.net(self.scales.inputs(state))[0])
