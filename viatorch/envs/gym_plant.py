"""A user's Gymnasium environment as a plant."""

import contextlib
import dataclasses
import itertools
import math
import os
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from viatorch.checks import Count, Finite, Period, Positive, checked, per_item
from viatorch.jit import Scalar, rule
from viatorch.jit.callback import Callback, address_of, call_back
from viatorch.plants import Outcome, Plant, PlantError
from viatorch.plants.observations import layout_of, reader
from viatorch.plants.plant import arguments_of

Bounds = Finite | list[Finite | None] | None
STEP = -1  # any other request is the seed of a reset
UNBOUNDED = 1e30  # spaces often write "no bound" as the largest float32
LONGEST_EPISODE = 100_000


class GymPlant(Plant):
    """An environment, with its spaces flattened. The compiled loop calls back into Python for each of its steps.

    Each episode's seed comes from the run's generator, so a run can be resumed exactly from between two episodes.

    Args:
        id: a registered name, which is made with `kwargs`; or the environment itself.
        low, high, action_low, action_high: replace the spaces' bounds, except where they hold None.
        dt: what the agent takes a step to last. By default its durations count steps.
    """

    config, resumable = "gym", False

    @checked
    @torch.inference_mode(False)  # it keeps views of its tensors, so they cannot be replaced later
    def __init__(
        self,
        id: str | gym.Env,
        *,
        kwargs: dict[str, Any] | None = None,
        low: Bounds = None,
        high: Bounds = None,
        action_low: Bounds = None,
        action_high: Bounds = None,
        period: Period = None,
        dt: Positive = 1.0,
        max_episode_steps: Count | None = None,
        test_episodes: Count = 20,
    ) -> None:
        if kwargs and not isinstance(id, str):
            raise ValueError("kwargs cannot change an environment that is already made")
        try:
            env = gym.make(id, max_episode_steps, **(kwargs or {})) if isinstance(id, str) else id
        except (gym.error.Error, ImportError) as error:
            hint = " Is it installed, or on PYTHONPATH?" * isinstance(error, ImportError)
            raise ValueError(f"id {id!r} cannot be made: {error}{hint}") from error
        made = contextlib.ExitStack()
        if env is not id:
            made.callback(env.close)
        with made:
            space: Any = env.action_space
            if not isinstance(space, gym.spaces.Box) or np.dtype(space.dtype).kind != "f":
                raise ValueError(f"the action space should be a Box of real numbers, not {space}")
            layout = None if isinstance(env.observation_space, gym.spaces.Box) else layout_of(env.observation_space)
            lows, highs = _bounds(gym.spaces.flatten_space(env.observation_space), "", low, high)
            action_lows, action_highs = _bounds(space, "action_", action_low, action_high)
            if not np.isfinite([action_lows, action_highs]).all():
                raise ValueError(
                    "the action space is unbounded: set env.action_low and env.action_high to its usual range"
                )
            horizon = max_episode_steps or (env.spec.max_episode_steps if env.spec else None)
            super().__init__(
                dt=dt,
                low=lows,
                high=highs,
                action_low=action_lows,
                action_high=action_highs,
                period=period,
                horizon=horizon,
                test_steps=horizon or LONGEST_EPISODE + 1,
                test_episodes=test_episodes,
                threshold=env.spec.reward_threshold if env.spec else None,
            )
            self._made = made.pop_all()
        self.env: Any = env
        self.spec = dataclasses.replace(
            self.spec, action_shape=list(space.shape), action_dtype=space.dtype.name, observation=layout
        )
        self._read = reader(layout, len(lows))
        self.command = torch.zeros(len(action_lows), dtype=torch.float64)
        self.lowest, self.highest = self.command.new_tensor([action_lows, action_highs])
        self.reward = Scalar(0.0, persistent=False)
        self.terminated, self.truncated = Scalar(False, persistent=False), Scalar(False, persistent=False)
        self._arrays = self.command.numpy().reshape(space.shape), *(b.numpy().reshape(-1) for b in self.buffers())
        self._age, self._callback = itertools.count(), Callback(self._serve)
        self.address = address_of(self._callback)

    @rule
    def reset(self, rng: Generator) -> None:
        if not call_back(self.address, int(rng.random() * 2**31)):
            raise PlantError("the environment's reset() failed")

    @rule
    def step(self, action: Tensor, rng: Generator | None = None) -> Outcome:
        self.command.copy_(action).clamp_(self.lowest, self.highest)
        if not call_back(self.address, STEP):
            raise PlantError("the environment's step() failed")
        return Outcome(self.reward, self.terminated, self.truncated)

    def close(self) -> None:
        """Close the environment, if it was made here."""
        self._made.close()

    def settings(self) -> dict[str, Any]:
        env, base, wrappers = self.env, self.env.unwrapped, dict[str, Any]()
        while env is not base:
            if type(env).__module__ not in ("gymnasium.wrappers.common", "gymnasium.wrappers.rendering"):  # onlookers
                given = vars(env).get("_saved_kwargs") or {}  # by Gymnasium's RecordConstructorArgs
                wrappers[f"{len(wrappers)}_{type(env).__name__}"] = arguments_of(env, given)
            env = env.env
        return {
            "object": f"{type(base).__module__}.{type(base).__qualname__}",
            "kwargs": arguments_of(base, base.spec.kwargs if base.spec else {}),
            "wrappers": wrappers,
            "max_episode_steps": self.horizon,
            "test_episodes": self.test_episodes,
        }

    def frame_seconds(self) -> float | None:
        base = self.env.unwrapped
        if base.render_mode not in (None, "rgb_array") or "rgb_array" not in base.metadata.get("render_modes", ()):
            return None
        return getattr(base, "dt", None) or 1 / (base.metadata.get("render_fps") or 30)

    def frame(self) -> np.ndarray:
        """An environment that was made with no `render_mode` is lent one."""
        base = self.env.unwrapped
        with contextlib.ExitStack() as lent:
            lent.callback(setattr, base, "render_mode", base.render_mode)
            base.render_mode = "rgb_array"
            if (hint := "SDL_NO_SIGNAL_HANDLERS") not in os.environ:  # or pygame leaves the process deaf to SIGTERM
                os.environ[hint] = "1"
                lent.callback(os.environ.pop, hint)
            return np.array(base.render())

    def _serve(self, request: int) -> bool:
        command, state, reward, terminated, truncated = self._arrays  # NumPy is quicker to write to
        try:
            if request != STEP:
                (seen, _), self.__dict__["_age"] = self.env.reset(seed=request), itertools.count()
            elif self.horizon is None and next(self._age) == LONGEST_EPISODE:
                raise ValueError(f"an episode has not ended in {LONGEST_EPISODE:,} steps: set env.max_episode_steps")
            else:
                action = command.astype(self.spec.action_dtype)
                seen, reward[:], terminated[0], truncated[0], _ = self.env.step(action)
            state[:] = self._read(seen)
        except BaseException as error:  # it cannot cross compiled code: the rule raises in its place
            self.failure = error
            return False
        return True


def _bounds(box: Any, prefix: str, low: Bounds, high: Bounds) -> list[list[float]]:
    bounds = []
    for name, given, own in (prefix + "low", low, box.low), (prefix + "high", high, box.high):
        own = [float(x) if abs(x) < UNBOUNDED else math.copysign(math.inf, x) for x in own.ravel().tolist()]
        bounds.append([x if new is None else new for new, x in zip(per_item(name, given, len(own)), own, strict=True)])
    return bounds
