"""Learn inside a loop that the user owns."""

import contextlib
import functools
import math
import os
import threading
import time
from collections.abc import Iterator
from concurrent import futures
from typing import Any, Self

import gymnasium as gym
import numpy as np

from viatorch.agents import Agent
from viatorch.envs.relay import DONE, RESET, STEP, OpenLoop, Relay
from viatorch.experiment.api import prepare
from viatorch.experiment.checkpoint import write_atomically
from viatorch.experiment.curves import History
from viatorch.experiment.errors import ConfigError, RunError
from viatorch.experiment.folder import RunFolder
from viatorch.experiment.run import Run
from viatorch.experiment.stopping import holding_signals
from viatorch.experiment.training import close_folder, on_worker, open_folder
from viatorch.experiment.workers import Worker, plain_torch
from viatorch.jit.binding import STALE
from viatorch.plants.observations import reader

KEYS = ("seed", "engine", "log_every", "checkpoint_seconds", "figures")  # and those of the agent and of the spaces
OWNED = ("env.max_episode_steps", "env.test_episodes")
LONG_SAMPLES, LONG_SECONDS = 1000, 10.0  # an episode past either, and twice as long as any before, may never end


@plain_torch()
def online(
    observation_space: gym.Space[Any],
    action_space: gym.Space[Any],
    agent: str | Agent = "via_point_auto",
    *,
    folder: str | os.PathLike[str] | None = None,
    preset: str | None = None,
    overrides: dict[str, Any] | None = None,
    **settings: Any,
) -> "Learner":
    """A learner for your own loop, compiled and ready. Use it in a `with`, or `close` it.

    Args:
        folder: where to keep curves and checkpoints. If it holds a run of `online`, that run goes on.
        agent, preset, overrides: as for `train`.
        settings: `seed`, `engine`, `log_every`, `checkpoint_seconds` and `figures`.
    """
    for name, space in ("observation_space", observation_space), ("action_space", action_space):
        if not isinstance(space, gym.Space):
            raise ConfigError(f"{name} should be a Gymnasium space, not {type(space).__name__}")
    for key in (given := (overrides or {}) | settings):
        if key in OWNED or not (key in KEYS or key.startswith(("agent.", "env."))):
            raise ConfigError(f"{key} does not apply to online, which takes {', '.join(KEYS)} and overrides")
    spaces: gym.Env[Any, Any] = gym.Env()
    spaces.observation_space, spaces.action_space = observation_space, action_space
    place = RunFolder(folder) if folder else None
    resume = bool(place and place.config.exists())
    fixed = {"env._target_": Relay, "trials": None, "steps": None, "check_every": None, "checks": False}
    return Learner(prepare(spaces, agent, place, resume, preset, given, fixed), place, resume)


class Learner:
    """Call `reset` at the start of each episode, and `step` once a sample. Each returns the action to apply.

    `step` does the learning that takes microseconds. Growth, fitting, curves and saving wait for `reset`, unless an
    episode goes on for so long that it may never end.
    """

    def __init__(self, run: Run, folder: RunFolder | None, resume: bool) -> None:
        plant, spec = run.plant, run.plant.spec
        assert isinstance(plant, Relay)
        run.loop = self._loop = OpenLoop(run.agent, plant, run.settings.engine, run.rng)
        self._run, self._folder, self._read = run, folder, reader(spec.observation, spec.features)
        self._state, self._command = plant.state.numpy(), plant.command.numpy().reshape(spec.action_shape or ())
        self._dtype, self._writer, self._written = np.dtype(spec.action_dtype), Worker(1), futures.Future[None]()
        self._written.set_result(None)
        self._refusal: str | None = "call reset(observation) first"
        self._open, self._age, self._began = True, 0, 0.0
        with contextlib.ExitStack() as held:
            if folder:
                held.enter_context(folder.locked())
                self._board = open_folder(run.settings, [run], folder, resume, self._compile)
            else:
                on_worker(self._compile)
            self._loop.age, self._longest = 0, self._loop.steps // self._loop.trials if self._loop.trials else 0
            run.started = time.perf_counter() - run.seconds
            run.save()
            self._held = held.pop_all()

    @property
    def agent(self) -> Agent:
        """The agent itself. `agent.controller()` gives its policy of the moment, without noise."""
        return self._run.agent

    @property
    def history(self) -> History:
        return self._run.history

    @property
    def summary(self) -> dict[str, Any]:
        """As in `summary.json`. The scores are those of training."""
        return self._run.summary()

    def reset(self, observation: Any) -> np.ndarray:
        """Start an episode. One that is under way is broken off."""
        if not self._open:
            raise RuntimeError(self._refusal)
        if not np.isfinite(state := self._read(observation)).all():
            raise ValueError("the observation is not finite")
        with self._working():
            self._end_episode()
            self._upkeep(max(2 * self._longest, LONG_SAMPLES))
            self._keep_records()
            self._state[:] = state
            self._finish(RESET, 0.0, False, False)
        self._refusal, self._began = None, time.monotonic()
        return self._command.astype(self._dtype)

    def step(self, observation: Any, reward: float, terminated: bool = False, truncated: bool = False) -> np.ndarray:
        """Learn from what the last action led to. If the episode has ended, that action is returned again."""
        if self._refusal:
            raise RuntimeError(self._refusal)
        try:
            reward = reward if type(reward) is float else np.asarray(reward, np.float64).item()
            if terminated not in (False, True) or truncated not in (False, True):
                raise ValueError
        except (TypeError, ValueError, RuntimeError):
            given = f"{reward!r}, {terminated!r} and {truncated!r}"
            raise ValueError(
                f"reward, terminated and truncated should be a number and two flags, not {given}"
            ) from None
        state = self._read(observation)
        if not math.isfinite(reward + sum(state.tolist())):
            raise ValueError("the observation is not finite" if math.isfinite(reward) else "the reward is not finite")
        self._state[:] = state
        event, outcome = STEP, (reward, bool(terminated), bool(truncated))
        if self._shortcut:
            try:
                event = STEP if (left := self._shortcut.call((STEP, *outcome))) is STALE else left
            except Exception as error:
                raise self._failed(error) from error
        if event != DONE:
            with self._working():
                self._finish(event, *outcome)
        self._age += 1
        if terminated or truncated:
            self._refusal = "the episode has ended: call reset(observation)"
        elif self._age > 2 * self._longest:
            self._look_up()
        return self._command.astype(self._dtype)

    def close(self) -> None:
        """Save, write the summary, and let go of the folder."""
        with self._held:
            if not self._open:
                return
            try:
                with self._working():
                    self._upkeep(0)
                    self._keep_records(closing=True)
                    if self._folder and self._run.history:
                        close_folder(self._run.settings, [self._run], self._folder, self._board)
            finally:
                self._open, self._refusal = False, "this learner is closed"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> Any:
        raise TypeError("a learner cannot be copied: copy its agent, or give it a folder")

    def _compile(self) -> None:
        self._loop.call("tick")(DONE, 0.0, False, False)
        self.agent.warm_up()

    def _finish(self, event: int, *outcome: Any) -> None:
        while (event := self._loop.call("tick")(event, *outcome)) != DONE:
            self.agent.upkeep()
        compiled = self._loop.engine == "compiled"
        self._shortcut = self._loop.compiled("tick").binding.shortcut(self.agent) if compiled else None

    def _upkeep(self, samples: int) -> None:
        if self.agent.needs_upkeep():
            self.agent.upkeep()
        self.agent.upkeep_ahead(samples)

    def _end_episode(self) -> None:
        loop, self._longest, self._age = self._loop, max(self._longest, self._age), 0
        if loop.age:
            loop.trials, loop.returns, loop.age = loop.trials + 1, loop.returns + loop.earned, 0

    def _look_up(self) -> None:
        """In an episode that may never end, the records cannot wait."""
        run = self._run
        if self._age <= LONG_SAMPLES and time.monotonic() - self._began < LONG_SECONDS:
            return
        if self._age % (run.settings.log_every or 1) == 0 or (run.save_is_due and self._written.done()):
            with self._working():
                self._keep_records()

    def _keep_records(self, closing: bool = False) -> None:
        run, steps, every = self._run, self._loop.steps, self._run.settings.log_every or 1
        run.seconds = time.perf_counter() - run.started
        if steps // every > run.schedule.logged_at // every or (closing and steps > run.schedule.logged_at):
            run.log(steps)
            if self._folder:
                self._board.update([run])
        if closing or (run.save_is_due and self._written.done()):
            self._written.result()
            run.save(write_atomically if closing else self._write_later)

    def _write_later(self, *file: Any) -> None:
        """The disk may be slow, and the robot does not wait."""
        self._written = self._writer.submit(functools.partial(write_atomically, *file))

    @contextlib.contextmanager
    def _working(self) -> Iterator[None]:
        """Around work in Python, which must not be left half done. If it is, the last checkpoint stays."""
        with plain_torch(), holding_signals(threading.Event()):
            cpu = time.thread_time()
            try:
                yield
            except BaseException as error:
                failure = self._failed(error)
                if isinstance(error, Exception):
                    raise failure from error
                raise
            self._run.cpu_seconds += time.thread_time() - cpu

    def _failed(self, error: BaseException) -> RunError:
        self._run.error = error
        self._open, self._refusal = False, f"this learner has failed: {self._run.explain_error()}"
        return RunError(self._refusal, {self._run.seed: self.agent})
