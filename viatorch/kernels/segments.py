"""Chains of segments, played on `via_point_auto`'s model. The formulas take numbers, arrays or tensors."""

from typing import Any, NamedTuple

import numpy as np
from numba import extending

from viatorch.jit.functions import inline, kernel
from viatorch.kernels import dense

MOST_DOUBT = 0.3  # that earns a bonus


@inline
def close_up(feature: Any, centre: Any, gain: Any) -> Any:
    offset = (feature - centre) * gain
    return offset / (1 + offset * offset) ** 0.5


@inline
def astray(feature: Any, centre: Any, gain: Any) -> Any:
    """A feature's squared distance from where rewards are best. It counts less, the closer they hold it there."""
    return (feature - centre) ** 2 / (1 + gain * gain)


@inline
def moments(action: Any, via_point: Any, samples: Any) -> tuple[Any, Any]:
    """The mean and the slope of a sampled straight line. Its curvature is zero."""
    half, inverse = (via_point - action) / 2, 1 / samples
    return action + half * (1 + inverse), half * (1 - inverse * inverse)


@inline
def reach(speed: Any, samples: Any) -> Any:
    """How far a feature usually moves in this time."""
    straight = speed * samples
    return straight / (1 + straight * straight / 2) ** 0.5


@inline
def backup(reward: Any, ending: Any, fade: Any, ended: float) -> tuple[Any, Any]:
    """A segment's value is the first of these, plus the second times the value of its end."""
    stopped = fade * ending
    return (1 - fade) * reward + stopped * ended, fade - stopped


class Stage(NamedTuple):
    """What `play` needs of the learner. A network is its weights, its width and its depth."""

    actor: tuple[np.ndarray, int, int]
    model: tuple[np.ndarray, int, int]
    critic: tuple[np.ndarray, int, int]
    limits: tuple[float, float, float]
    focus: np.ndarray
    speed: np.ndarray
    box: np.ndarray
    pace: int
    discount: float
    scatter: float
    ended: float
    can_end: bool
    stiffness: float
    homing: float
    blend: float
    curiosity: float


@extending.register_jitable(no_cfunc_wrapper=True)
def _run(net: Any, x: Any, outputs: int) -> Any:
    weights, width, depth = net
    copies, rows = len(weights), len(x)
    tape, gains = np.empty((copies, depth, 2, rows, width), np.float32), np.empty((copies, depth, rows), np.float32)
    out = np.empty((copies, rows, dense.padded(outputs)), np.float32)
    dense.forward(weights, x, tape, gains, out)
    return out


@extending.register_jitable(no_cfunc_wrapper=True)
def _see(stage: Any, here: Any) -> Any:
    """The actor's input: each state, and its close-ups."""
    chains, size = here.shape
    sight = np.empty((chains, size + len(stage.speed)), np.float32)
    for i in range(chains):
        for k in range(size):
            sight[i, k] = here[i, k]
        for k in range(len(stage.speed)):
            sight[i, size + k] = close_up(here[i, k], stage.focus[0, k], stage.focus[1, k])
    return sight


@extending.register_jitable(no_cfunc_wrapper=True)
def _head_for(stage: Any, sight: Any, via: Any, samples: Any) -> tuple[Any, Any]:
    """The model's or the critic's input for each segment, and what it pays for roughness and for straying."""
    (chains, seen), actions, features = sight.shape, via.shape[1], len(stage.speed)
    x, costs = np.zeros((chains, seen + 3 * actions + 1), np.float32), np.empty(chains)
    for i in range(chains):
        rough = far = 0.0
        for k in range(seen):
            x[i, k] = sight[i, k]
        for k in range(actions):
            x[i, seen + k], x[i, seen + actions + k] = moments(sight[i, features + k], via[i, k], samples[i])
            rough += (via[i, k] - sight[i, features + k]) ** 2
        for k in range(features):
            far += astray(sight[i, k], stage.focus[0, k], stage.focus[1, k])
        x[i, -1] = np.log(samples[i] / stage.pace)
        costs[i] = stage.stiffness * rough / samples[i] + stage.homing * (1 - stage.discount ** samples[i]) * far
    return x, costs


@extending.register_jitable(no_cfunc_wrapper=True)
def _advise(stage: Any, sight: Any, actions: int) -> Any:
    out, advice = _run(stage.actor, sight, actions), np.empty((len(sight), actions), np.float32)
    for i in range(len(sight)):
        for k in range(actions):
            advice[i, k] = np.tanh(out[0, i, k])
    return advice


@extending.register_jitable(no_cfunc_wrapper=True)
def _value(stage: Any, sight: Any, via: Any) -> Any:
    x, values = _head_for(stage, sight, via, np.full(len(via), stage.pace, np.float32))
    out, (low, high, offset) = _run(stage.critic, x, 1), stage.limits
    for i in range(len(via)):
        values[i] = low + (high - low) * (np.tanh(out[0, i, 0] + offset) + 1) / 2 - values[i]
    return values


def _play(stage: Any, state: Any, points: Any, samples: Any, actors_noise: Any, total: Any) -> None:
    """Go from `state` along each chain of `points` (segments, chains, actions), which become what was played.

    `total` gains what each chain earns, and the value of its end. A chain that strays from the first gets the actor's
    correction, without which an unstable plant would fall in nearly all. Unless `actors_noise` is empty, every other
    chain is the actor's own.
    """
    segments, chains, actions = points.shape
    features, here, weight = len(stage.speed), np.empty((chains, len(state)), np.float32), np.ones(chains)
    for i in range(chains):
        for k in range(len(state)):
            here[i, k] = state[k]
    start = sight = _see(stage, here)
    for j in range(segments):
        advice = _advise(stage, sight, actions)
        for i in range(chains):
            feedback = min(1.0, stage.pace / samples[j, i]) * (samples[0, i] == samples[0, 0])
            for k in range(actions):
                via = points[j, i, k] + feedback * (advice[i, k] - advice[0, k])
                if len(actors_noise) and i % 2:
                    via = advice[i, k] + actors_noise[j, i, k]
                points[j, i, k] = here[i, features + k] = min(max(via, -1.0), 1.0)
        x, costs = _head_for(stage, sight, points[j], samples[j])
        out = _run(stage.model, x, features + 2)
        for i in range(chains):
            one, other, doubt = out[0, i], out[1, i], 0.0
            for k in range(features):
                far = reach(stage.speed[k], samples[j, i])
                here[i, k] = min(max(here[i, k] + (one[k] + other[k]) / 2 * far, stage.box[0, k]), stage.box[1, k])
                doubt += ((one[k] - other[k]) * far) ** 2 / features
            reward = (one[features] + other[features]) / 2 * stage.scatter
            ending = (np.tanh((one[features + 1] + other[features + 1]) / 2) + 1) / 2 if stage.can_end else 0.0
            gain, carry = backup(reward, ending, stage.discount ** samples[j, i], stage.ended)
            total[i] += weight[i] * (gain - costs[i] + stage.curiosity * carry * min(doubt**0.5, MOST_DOUBT))
            weight[i] *= carry
        sight = _see(stage, here)
    beyond = _value(stage, sight, _advise(stage, sight, actions))
    opinion = _value(stage, start, points[0]) if stage.blend else total
    for i in range(chains):
        total[i] += weight[i] * beyond[i]
        total[i] += stage.blend * (opinion[i] - total[i])


play = kernel(_play, boundscheck=True)
