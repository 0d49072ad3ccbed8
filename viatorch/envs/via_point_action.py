"""A via-point action space for any Gymnasium environment with box actions."""

import copy
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from viatorch.checks import Finite, Fraction, Positive, checked, per_item
from viatorch.envs.actions import read_action
from viatorch.envs.gym_plant import UNBOUNDED
from viatorch.envs.segment import SegmentPlanner
from viatorch.motion.planner import Drives

MOST_NUMBERS = 10**7  # in the inner actions of the longest segment
FASTEST = 100.0  # a cap on the scaled curve's derivatives a step, far above those of any curve within the limits
KEY = "planner"  # of the planner's state, in a Dict


class _Compiled(NamedTuple):
    """The planner's rules as machine code, and arrays over its memory."""

    rest_at: Callable[[np.ndarray], None]
    play: Callable[[np.ndarray], int]
    samples: np.ndarray
    states: np.ndarray
    clipped: np.ndarray
    motion: np.ndarray


class ViaPointAction(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """One action is a via-point and its duration. The wrapper plays the minimum-jerk curve to it, a step at a time.

    The action is (via-point..., duration), each in [-1, 1]. The via-point is the value that the inner action reaches
    at the end of the segment. The observation is the inner one, flattened, and then the planner's state. `info` is
    that of the last inner step, with `plant_steps`, `discount` (gamma ** plant_steps) and `clipped`.

    Args:
        drives: what the inner action is: the curve itself (`position`), or its mean `velocity` or `acceleration`
            over each step.
        dt: how long an inner step lasts. By default durations count steps.
        min_duration, max_duration: what -1 and 1 stand for; by default 1 and 10 steps. A duration is rounded to
            whole steps.
        gamma: the discount a step, for the rewards within one action.
        tentative: the action holds a second (via-point..., duration), as in Miyamoto et al. 2004. The curve passes
            through the first as if to stop at the second, where otherwise it stops at each via-point.
        low, high: what -1 and 1 stand for in a via-point, and the limits of the inner action; by default its space's.
        start: the inner action at which the curve starts, as a function of the episode's first observation. By
            default it is zero, or as near as the limits allow.
        flatten: if false, the observation is a Dict: the inner one with the key `planner` added. Any other inner
            observation goes under the key `observation`.
    """

    @checked
    def __init__(
        self,
        env: gym.Env,
        *,
        drives: Drives = "position",
        dt: Positive = 1.0,
        min_duration: Positive | None = None,
        max_duration: Positive | None = None,
        gamma: Fraction = 1.0,
        tentative: bool = False,
        low: Finite | list[Finite] | None = None,
        high: Finite | list[Finite] | None = None,
        start: Callable[[Any], Any] | None = None,
        flatten: bool = True,
    ) -> None:
        gym.utils.RecordConstructorArgs.__init__(
            self,
            drives=drives,
            dt=dt,
            min_duration=min_duration,
            max_duration=max_duration,
            gamma=gamma,
            tentative=tentative,
            low=low,
            high=high,
            start=start,
            flatten=flatten,
        )
        gym.Wrapper.__init__(self, env)
        self.gamma, self._start, self._flatten = gamma, start, flatten
        self._low, self._high = _limits(env.action_space, low, high)
        self._centre, self._radius = (self._high + self._low) / 2, (self._high - self._low) / 2
        self._inner_shape, self._inner_type = (-1, *env.action_space.shape), env.action_space.dtype  # type: ignore[misc]
        self._inner_observations = env.observation_space
        dimensions, shortest, longest = len(self._low), min_duration or dt, max_duration or 10 * dt
        if shortest > longest:
            raise ValueError(f"max_duration should be at least min_duration, {shortest:g}, not {longest:g}")
        if shortest <= dt / 2:
            raise ValueError(f"min_duration should be a step or more, not {shortest:g} at dt={dt:g}: set dt to a step")
        if longest / dt * dimensions > MOST_NUMBERS:
            raise ValueError(
                f"max_duration should be at most {MOST_NUMBERS // dimensions:,} steps, not {longest / dt:g}"
            )
        if tentative and drives == "acceleration":
            raise ValueError("tentative has no effect on an acceleration, which runs straight to each via-point")
        # The curve's shape does not depend on the unit of time. In steps, no power of a duration can overflow.
        self._planner = SegmentPlanner(dimensions, 1.0, drives, shortest / dt, longest / dt, tentative)
        self._size = (dimensions + 1) * (1 + tentative)
        self.action_space = spaces.Box(-1.0, 1.0, (self._size,))
        bound = np.full(self._planner.states.shape[1], np.inf if tentative else 1.0, np.float32)
        self.observation_space = (_flat if flatten else _keyed)(env.observation_space, bound)
        self._has_goals = not flatten and "achieved_goal" in getattr(env.observation_space, "spaces", ())

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        seen, info = self.env.reset(seed=seed, options=options)
        start = read_action(self._start(seen), len(self._low), "start(observation)") if self._start else 0.0
        self._compiled.rest_at((np.clip(start, self._low, self._high) - self._centre) / self._radius)
        return self._observe(seen, 0), info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        planner, step, gamma = self._compiled, self.env.step, self.gamma
        count = planner.play(read_action(action, self._size))
        inner = np.minimum(np.maximum(planner.samples[:count] * self._radius + self._centre, self._low), self._high)
        steps, total, discount, goals = 0, 0.0, 1.0, []
        for sample in inner.astype(self._inner_type).reshape(self._inner_shape):
            seen, reward, terminated, truncated, info = step(sample)
            steps, total, discount = steps + 1, total + discount * float(reward), discount * gamma
            if self._has_goals:
                goals.append(np.array(seen["achieved_goal"]))
            if terminated or truncated:
                break
        info = {**info, "plant_steps": steps, "discount": discount, "clipped": bool(planner.clipped[steps - 1])}
        if info["clipped"]:  # short and long tentative segments in turn would overshoot more and more, up to NaN
            planner.motion.clip(-FASTEST, FASTEST, out=planner.motion)
        if goals:
            info["achieved_goals"] = tuple(goals)  # a vector environment would stack an array, whose length varies
        return self._observe(seen, steps - 1), total, terminated, truncated, info

    def compute_reward(self, achieved_goal: Any, desired_goal: Any, info: Any) -> Any:
        """What an action, or each of a batch, would have earned in a goal environment, with this goal.

        That is the discounted sum over `info["achieved_goals"]`. Without them, the action counts as one step.
        """
        if isinstance(info, dict):
            return self.compute_reward([achieved_goal], [desired_goal], [info])[0]
        passed = [each.get("achieved_goals", [goal]) for each, goal in zip(info, achieved_goal, strict=True)]
        owner = np.repeat(np.arange(len(passed)), [len(goals) for goals in passed])
        achieved = np.reshape([goal for goals in passed for goal in goals], (-1, *np.shape(achieved_goal)[1:]))
        inner = self.env.get_wrapper_attr("compute_reward")
        rewards = np.ravel(inner(achieved, np.asarray(desired_goal)[owner], np.array(info)[owner]))
        discounts = np.cumprod([1.0] + [self.gamma] * max(map(len, passed)))  # as `step` rounds them
        return np.bincount(owner, discounts[np.arange(len(owner)) - np.searchsorted(owner, owner)] * rewards)

    def _observe(self, seen: Any, row: int) -> Any:
        state = self._compiled.states[row]
        if self._flatten:
            parts: Any = spaces.flatten(self._inner_observations, seen), state
            return np.concatenate(parts, dtype=self.observation_space.dtype)
        keyed = seen if isinstance(self._inner_observations, spaces.Dict) else {"observation": seen}
        return {**keyed, KEY: state.astype(np.float32)}

    @functools.cached_property
    def _compiled(self) -> _Compiled:
        planner = self._planner
        rest_at, play = planner.compiled("rest_at").frozen(), planner.compiled("play").frozen()
        buffers = planner.samples, planner.states, planner.clipped, planner.motion
        return _Compiled(rest_at, play, *(buffer.numpy() for buffer in buffers))

    def __getstate__(self) -> dict[str, Any]:
        """A copy gets a planner of its own, even through `multiprocessing`, and binds its own code to that."""
        state = self.__dict__ | {"_planner": copy.deepcopy(self._planner)}
        state.pop("_compiled", None)
        return state


def _limits(space: gym.Space, low: Any, high: Any) -> tuple[np.ndarray, np.ndarray]:
    """Flat doubles that the space's own type holds exactly, so that rounding to it cannot pass them."""
    if not isinstance(space, spaces.Box) or not np.issubdtype(space.dtype, np.floating):
        raise ValueError(f"the action space should be a Box of real numbers, not {space}")
    lows, highs = (
        np.array(own.ravel() if given is None else per_item(name, given, own.size), own.dtype).astype(np.float64)
        for name, given, own in (("low", low, space.low), ("high", high, space.high))
    )
    if open_ := np.flatnonzero(np.maximum(abs(lows), abs(highs)) >= UNBOUNDED).tolist():
        raise ValueError(f"the action space is unbounded at {open_}: set low and high to the range of the via-points")
    if not ((space.low.ravel() <= lows) & (lows < highs) & (highs <= space.high.ravel())).all():
        raise ValueError(f"low should be below high, and both within {space}, not {lows} and {highs}")
    return lows, highs


def _flat(space: gym.Space, bound: np.ndarray) -> spaces.Box:
    """The inner observation space, flattened, and then the planner's state."""
    if not space.is_np_flattenable:
        raise ValueError(f"the observation space should flatten, which {space} does not: set flatten=False")
    flat: Any = spaces.flatten_space(space)
    dtype = np.result_type(flat.dtype, np.float32)
    low, high = np.concatenate([flat.low, -bound], dtype=dtype), np.concatenate([flat.high, bound], dtype=dtype)
    return spaces.Box(low, high, dtype=dtype.type)


def _keyed(space: gym.Space, bound: np.ndarray) -> spaces.Dict:
    """The inner observation space as a Dict, with one more key for the planner's state."""
    parts = space.spaces if isinstance(space, spaces.Dict) else {"observation": space}
    if KEY in parts:
        raise ValueError(f"the observation space already has the key {KEY!r}, which flatten=False adds")
    return spaces.Dict([*parts.items(), (KEY, spaces.Box(-bound, bound))])
