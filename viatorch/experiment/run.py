"""One seed's training: its chunks, its noise-free checks, its curves and its checkpoint."""

import bisect
import contextlib
import copy
import math
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from viatorch.agents import Agent
from viatorch.agents.loop import AGE, BUMPS, DECISIONS, GOALS, NEVER, STEPS, TRIALS, Loop
from viatorch.experiment import checkpoint
from viatorch.experiment.config import Settings, conflict
from viatorch.experiment.errors import FolderError
from viatorch.experiment.workers import Worker
from viatorch.plants import Episode, Plant, PlantError

CHUNK_SECONDS = 0.05  # the loop returns to Python this often. It does not affect the result.
FIGURES = ("score", "best_score", "solved", "bumps", "first_success_steps", "swing_jerk", "peak_jerk", "balance_jerk")


class Run:
    """All that steps its plant is done on its `worker`, one job at a time.

    What to do next follows from the saved state alone, so a run may be stopped or killed at any moment.
    """

    def __init__(self, settings: Settings, seed: int, agent: Agent, plant: Plant, path: Path | None) -> None:
        self.settings, self.seed, self.agent, self.plant, self.path = settings, seed, agent, plant, path
        self.loop = Loop(agent, plant, settings.engine, settings.restart_after, settings.restart_at_bump)
        self.tester = Loop(copy.deepcopy(agent), copy.deepcopy(plant) if plant.resumable else plant, settings.engine)
        self.rng, self.counts = np.random.default_rng(seed), self.loop.counts.numpy()
        self.history: dict[str, list[float]] = {}  # the curves, with one value a log point in each
        self.totals = [0.0] * 10  # at the last log point
        self.checked_at, self.verdict = 0, dict[str, Any](first_success_steps=None)
        self.cpu_seconds = self.seconds = 0.0  # in this run's learning; on the wall, for all runs together
        self.started = time.perf_counter()  # when `seconds` was zero
        self.error: BaseException | None = None
        self.worker, self.chunk, self.saved_at = Worker(0), 16, -math.inf
        self.best: dict[str, Any] = {}  # what acting needs of the policy with the best score at any check

    @property
    def progress(self) -> int:
        return int(self.counts[TRIALS if self.settings.trials else STEPS])

    @property
    def finished(self) -> bool:
        return self.checked_at >= self.settings.length and self.history["at"][-1] >= self.settings.length

    def summary(self) -> dict[str, Any]:
        totals = {"seed": self.seed, "steps": int(self.counts[STEPS]), "decisions": int(self.counts[DECISIONS])}
        return totals | dict.fromkeys(FIGURES) | self.verdict

    def points_after(self, mark: int) -> dict[int, dict[str, float]]:
        """The log points past `mark`. It is safe to call while the run trains."""
        marks = self.history.get("at", [])
        rows = range(bisect.bisect(marks, mark), len(marks))
        return {int(marks[row]): {name: curve[row] for name, curve in self.history.items()} for row in rows}

    def explain_error(self) -> str:
        stands_alone = isinstance(self.error, ValueError | RuntimeError | FloatingPointError) and str(self.error)
        cause = f": {self.plant.failure!r}" if self.plant.failure else ""
        return f"{stands_alone or repr(self.error)}{cause}, after {int(self.counts[STEPS]):,} steps"

    def compile(self) -> None:
        self.loop.call("train_until")(0, 0, self.rng)
        self.agent.warm_up()
        nothing, rng = torch.zeros(0, 0, dtype=torch.float64), self.rng
        self.tester.call("record")(0, nothing, nothing, nothing, rng, None)

    def advance(self, stop: threading.Event, moved: Callable[[], Any] = lambda: None) -> None:
        """Train to the next log point, unless told to stop. A failure ends up in `error`."""
        try:
            self._save_if_due()
            points = len(self.history.get("at", ()))
            while len(self.history.get("at", ())) == points and not stop.is_set():
                mark, logged = self._next_mark()
                if self._reached(mark):
                    self._check(mark, logged, stop)
                else:
                    self._train(mark, to_episode_end=self.progress >= mark)
                    moved()
                self._save_if_due()
        except BaseException as error:
            self.error = error
            if isinstance(error, PlantError):
                self.plant.state.zero_()
                with contextlib.suppress(FolderError, FloatingPointError):
                    self.save(abandon_episode=True)
            if not isinstance(cause := self.plant.failure or error, Exception):  # such as Ctrl-C
                raise cause from None

    def _next_mark(self) -> tuple[int, bool]:
        """Where the next check is, and whether it is a log point too."""
        s, every = self.settings, self.settings.log_every or 1
        log = min((int(self.history.get("at", [0])[-1]) // every + 1) * every, s.length)
        if s.check_every and self.plant.threshold is not None and self.verdict["first_success_steps"] is None:
            check = (self.checked_at // s.check_every + 1) * s.check_every
            return min(check, log), log <= check
        return log, True

    def _reached(self, mark: int) -> bool:
        """A plant that cannot be copied is checked between episodes, or at the very end."""
        return self.progress >= mark and (self.at_rest or self.progress >= self.settings.length)

    @property
    def at_rest(self) -> bool:
        """Whether a checkpoint of this moment would hold everything."""
        return self.plant.resumable or self.counts[AGE] == 0

    def _train(self, mark: int, to_episode_end: bool) -> None:
        """One chunk."""
        limit = self.settings.length if to_episode_end else mark
        steps, trials = (NEVER, limit) if self.settings.trials else (limit, NEVER)
        if not self.plant.resumable:
            trials = min(trials, int(self.counts[TRIALS]) + 1)
        train_until = self.loop.call("train_until")
        before, cpu, wall = int(self.counts[STEPS]), time.thread_time(), time.perf_counter()
        if train_until(min(steps, before + self.chunk), trials, self.rng):
            self.agent.upkeep()
        self.cpu_seconds += time.thread_time() - cpu
        self.seconds = time.perf_counter() - self.started
        if done := int(self.counts[STEPS]) - before:
            self.chunk = min(math.ceil(done * CHUNK_SECONDS / (time.perf_counter() - wall)), 8 * self.chunk)

    def suspend(self, deadline: float) -> None:
        """Save, once `advance` has been told to stop. An episode that cannot be saved gets until `deadline` to end."""
        if self.error:
            return
        while not self.at_rest and self.progress < self.settings.length and time.perf_counter() < deadline:
            self._train(0, to_episode_end=True)
        self.save(abandon_episode=not self.at_rest)

    def test(self, stop: threading.Event | None = None) -> list[Episode]:
        """The noise-free episodes of the policy as it is now. They start alike at each check."""
        self.tester.agent.load_state_dict(self.agent.state_dict())
        self.tester.plant.load_state_dict(self.plant.state_dict())
        rng = np.random.default_rng([self.seed, 1])
        return [
            self.tester.play(rng, stop=stop) for _ in range(self.plant.test_episodes) if not (stop and stop.is_set())
        ]

    def _check(self, mark: int, logged: bool, stop: threading.Event) -> None:
        self._require_finite()
        if not self.at_rest:
            self.counts[AGE] = 0
        episodes = self.test(stop)
        if stop.is_set():
            return
        verdict = {name: np.asarray(value).tolist() for name, value in self.plant.judge(episodes).items()}
        if not {"score", "solved"} <= verdict.keys():
            raise ValueError(f"the plant's judge should give a score and solved, not only {list(verdict)}")
        verdict["solved"] = bool(verdict["solved"])
        verdict |= {"bumps": sum(int(episode.bump.sum()) for episode in episodes)} | _smoothness(episodes, self.plant)
        first = self.verdict["first_success_steps"] or (int(self.counts[STEPS]) if verdict["solved"] else None)
        best = self.verdict.get("best_score", -math.inf)
        if verdict["score"] >= best:
            best, self.best = verdict["score"], self._policy()
        self.checked_at, self.verdict = mark, verdict | {"first_success_steps": first, "best_score": best}
        if logged:
            for name, value in (self._log_point() | {"at": mark}).items():  # "at" last, for `points_after`
                self.history.setdefault(name, []).append(float(value))

    def _policy(self) -> dict[str, Any]:
        state, experience = self.agent.state_dict(), self.agent.experience
        return copy.deepcopy({name: value for name, value in state.items() if not name.startswith(experience)})

    def _log_point(self) -> dict[str, float]:
        """The check's result, and means over the training since the last point."""
        counts = self.counts[[STEPS, TRIALS, DECISIONS, GOALS, BUMPS]].tolist()
        totals = counts + self.loop.rewards.tolist() + [*self.agent.noted().values()]
        steps, trials, decisions, goals, bumps, reward, returns, updates, td, noise = np.subtract(totals, self.totals)
        self.totals = totals
        with np.errstate(all="ignore"):  # a mean over nothing is NaN, and is left out of the curves
            episodic = self.plant.horizon or not self.plant.resumable
            mean_return = returns / trials if episodic else reward / steps * self.plant.test_steps
            return {
                "steps": self.counts[STEPS],
                "score": self.verdict["score"],
                "solved": self.verdict["solved"],
                "training_score": self.plant.training_score(steps, trials, goals, mean_return),
                "return": mean_return,
                "td_error": td / updates,
                "noise": noise / updates,
                "interval": steps * self.plant.dt / decisions,
                "bumps": bumps,
            } | {f"units/{name}": net.num_units for name, net in self.agent.networks().items()}

    def _require_finite(self) -> None:
        """Limits may be infinite, so buffers are only checked for NaN."""
        weights, buffers = ([t.detach().numpy() for t in ts] for ts in (self.agent.parameters(), self.agent.buffers()))
        if not all(np.isfinite(w).all() for w in weights) or any(np.isnan(b).any() for b in buffers):
            raise FloatingPointError("learning has diverged: a weight is not finite; try a lower learning rate")

    def _save_if_due(self) -> None:
        due = time.monotonic() - self.saved_at >= self.settings.checkpoint_seconds
        if self.finished or (due and self.at_rest):
            self.save()

    def save(self, abandon_episode: bool = False) -> None:
        if self.path is None:
            return
        self._require_finite()
        if abandon_episode:
            self.counts[AGE] = 0
        state = {name: getattr(self, name) for name in _PLAIN_STATE}
        modules = {"agent": self.agent.state_dict(), "plant": self.plant.state_dict()}
        counters = {"counts": self.loop.counts, "rewards": self.loop.rewards, "rng": self.rng.bit_generator.state}
        checkpoint.save(self.path, {"seed": self.seed, "recipe": self._recipe()} | modules | counters | state)
        self.saved_at = time.monotonic()

    def restore(self, state: dict[str, Any]) -> None:
        if state["seed"] != self.seed or conflict(state["recipe"], self._recipe()):
            raise FolderError(f"{self.path} is from another run: its seed, agent or env differs from config.yaml")
        with checkpoint.fitting(self.path):
            self.agent.load_state_dict(state["agent"])
            self.plant.load_state_dict(state["plant"])
            self.loop.counts.copy_(state["counts"].view(self.loop.counts.shape))
            self.loop.rewards.copy_(state["rewards"].view(self.loop.rewards.shape))
            if self.counts.min() < 0 or len({*map(len, state["history"].values())}) > 1:
                raise ValueError("its counters or its curves disagree")
            self.rng.bit_generator.state = state["rng"]
        for name in _PLAIN_STATE:
            setattr(self, name, state.get(name))
        if not self.best and "score" in self.verdict:
            self.best, self.verdict["best_score"] = self._policy(), self.verdict["score"]
        self.saved_at = time.monotonic()

    def _recipe(self) -> dict[str, Any]:
        return {"agent": self.settings.agent, "env": self.settings.env}


def rank(verdict: dict[str, Any]) -> tuple[float, bool]:
    """The best run is the one with the best final score."""
    return -math.inf if verdict.get("score") is None else verdict["score"], verdict.get("solved", False)


def with_best(state: dict[str, Any], best: dict[str, Any]) -> dict[str, Any]:
    """An agent's state dict, with its best policy in place of its last."""
    state = copy.copy(state)  # with its metadata
    state.update(best)
    return state


def _smoothness(episodes: list[Episode], plant: Plant) -> dict[str, float]:
    """The RMS change of the action a sample, over half its range; and the samples a decision."""
    half_range = np.subtract(plant.spec.action_high, plant.spec.action_low) / 2
    changes = np.concatenate([np.diff(episode.actions, axis=0) for episode in episodes]) / half_range
    decided = np.concatenate([episode.decided for episode in episodes])
    return {
        "action_change": math.sqrt(np.square(changes).sum() / max(changes.size, 1)),
        "interval": len(decided) / max(int(decided.sum()), 1),
    }


_PLAIN_STATE = ("best", "history", "totals", "checked_at", "verdict", "cpu_seconds", "seconds")
