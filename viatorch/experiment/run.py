"""One seed's training: its chunks and its noise-free checks, as its schedule has them."""

import contextlib
import math
import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from viatorch.agents.loop import NEVER
from viatorch.experiment.curves import History
from viatorch.experiment.errors import FolderError
from viatorch.experiment.run_state import NO_VERDICT, RunState
from viatorch.experiment.workers import Worker
from viatorch.plants import Episode, PlantError

CHUNK_SECONDS = 0.05  # the loop returns to Python this often. It does not affect the result.


class Run(RunState):
    """All that steps its plant is done on its `worker`, one job at a time."""

    worker, chunk = Worker(0), 16
    started = 0.0  # when `seconds` was zero
    episode: Episode | None = None  # the first of the last check
    error: BaseException | None = None

    @property
    def history(self) -> History:
        return self.curves.history

    @property
    def progress(self) -> int:
        return getattr(self.loop, self.settings.unit)

    @property
    def finished(self) -> bool:
        return self.schedule.logged_at >= self.settings.length

    @property
    def at_rest(self) -> bool:
        """Whether a checkpoint of this moment would hold everything."""
        return self.plant.resumable or self.loop.age == 0

    def summary(self) -> dict[str, Any]:
        totals = {"steps": self.loop.steps, "check_steps": self.tester.steps, "decisions": self.loop.decisions}
        return {"seed": self.seed} | totals | self.verdict

    def explain_error(self) -> str:
        stands_alone = isinstance(self.error, ValueError | RuntimeError | FloatingPointError) and str(self.error)
        cause = f": {self.plant.failure!r}" if self.plant.failure else ""
        return f"{stands_alone or repr(self.error)}{cause}, after {self.loop.steps:,} steps"

    def compile(self) -> None:
        self.loop.call("train_until")(0, 0, self.rng)
        self.agent.warm_up()
        if self.settings.checks:
            self.tester.play(self.rng, most=0)

    def advance(self, stop: threading.Event, moved: Callable[[], Any] = lambda: None) -> None:
        """Train to the next log point, unless told to stop. A failure ends up in `error`."""
        try:
            self._save_if_due()
            logged_at = self.schedule.logged_at
            while self.schedule.logged_at == logged_at and not stop.is_set():
                seeking = self.plant.threshold is not None and self.verdict["first_success_steps"] is None
                mark, logged = self.schedule.next_mark(self.settings, seeking)
                # A plant that cannot be copied is checked between episodes, or at the very end.
                if self.progress >= mark and (self.at_rest or self.progress >= self.settings.length):
                    self._check(mark, logged, stop)
                else:
                    self._train(mark, to_episode_end=self.progress >= mark)
                    moved()
                self._save_if_due()
        except BaseException as error:
            self.error = error
            with contextlib.suppress(FolderError, OSError):
                self._rescue_best()
            if isinstance(error, PlantError):
                self.plant.state.zero_()
                self.loop.age = 0
                with contextlib.suppress(FolderError, FloatingPointError):
                    self.save()
            if not isinstance(cause := self.plant.failure or error, Exception):  # such as Ctrl-C
                raise cause from None

    def _train(self, mark: int, to_episode_end: bool) -> None:
        """One chunk."""
        limit = self.settings.length if to_episode_end else mark
        steps, trials = (NEVER, limit) if self.settings.trials else (limit, NEVER)
        if not self.plant.resumable:
            trials = min(trials, self.loop.trials + 1)
        before, cpu, wall = self.loop.steps, time.thread_time(), time.perf_counter()
        if self.loop.call("train_until")(min(steps, before + self.chunk), trials, self.rng):
            self.agent.upkeep()
        self.cpu_seconds += time.thread_time() - cpu
        self.seconds = time.perf_counter() - self.started
        if done := self.loop.steps - before:
            self.chunk = min(math.ceil(done * CHUNK_SECONDS / (time.perf_counter() - wall)), 8 * self.chunk)

    def suspend(self, deadline: float) -> None:
        """Save, once `advance` has been told to stop. An episode that cannot be saved gets until `deadline` to end."""
        if self.error:
            return
        while not self.at_rest and self.progress < self.settings.length and time.perf_counter() < deadline:
            self._train(0, to_episode_end=True)
        self._abandon_episode()
        self.save()

    def start_test(self) -> np.random.Generator:
        """Give the tester the policy as it is now. With this generator, its episodes start alike at each check."""
        self.tester.agent.load_state_dict(self.agent.state_dict())
        self.tester.plant.load_state_dict(self.plant.state_dict())
        return np.random.default_rng([self.seed, 1])

    def test(self, stop: Callable[[], bool] = lambda: False, most: int = NEVER) -> list[Episode]:
        """The noise-free episodes of a check. There are none if it is stopped, or needs more than `most` steps."""
        rng, limit, episodes = self.start_test(), self.tester.steps + most, []
        for _ in range(self.plant.test_episodes):
            episodes.append(self.tester.play(rng, most=(left := limit - self.tester.steps), stop=stop))
            if stop() or len(episodes[-1].actions) == left < self.plant.test_steps:
                return []
        return episodes

    def _check(self, mark: int, logged: bool, stop: threading.Event) -> None:
        self._require_finite()
        self._abandon_episode()
        report, spent = None, self.tester.steps
        if self.settings.checks and (most := self.schedule.allowance(self.settings, self.loop, spent, mark, logged)):
            episodes = self.test(stop.is_set, most)
            if stop.is_set():
                self.tester.steps = spent  # as if killed: the check is made anew
                return
            self.schedule.check_cost = (self.tester.steps - spent) * (1 if episodes else 2)
            self.schedule.checks_begun += 1
            if episodes:
                self.episode, report = episodes[0], self.plant.report(episodes)
                self._judge(report)
        self.schedule.checked_at = mark
        if logged:
            self.log(mark, report)

    def log(self, mark: int, report: dict[str, Any] | None = None) -> None:
        """Add a point to the curves. In a run without checks, training is what is judged."""
        point, threshold = self.curves.measure(self.loop), self.plant.threshold
        if not self.settings.checks and math.isfinite(score := float(point["training_score"])):
            if self.loop.trials and not self.curves.totals.get("trials"):  # the scores so far were only estimates
                self.verdict = NO_VERDICT
            self._judge(report := {"score": score, "solved": threshold is not None and score >= threshold})
        self.curves.add(
            mark, self.loop, point | {key: report[key] if report else math.nan for key in ("score", "solved")}
        )
        self.schedule.logged_at = mark

    def _judge(self, report: dict[str, Any]) -> None:
        best = self.verdict["best_score"]
        first = self.verdict["first_success_steps"] or (self.loop.steps if report["solved"] else None)
        if rank(report)[0] >= rank({"score": best})[0]:
            best, self.best = report["score"], self._policy()
        self.verdict = NO_VERDICT | report | {"best_score": best, "first_success_steps": first}

    def _abandon_episode(self) -> None:
        if not self.at_rest:
            self.loop.age = 0

    def _save_if_due(self) -> None:
        if self.finished or (self.save_is_due and self.at_rest):
            self.save()


def rank(verdict: dict[str, Any]) -> tuple[float, bool]:
    """The best run is the one with the best final score. One that is missing, or NaN, is the worst."""
    score = verdict.get("score")
    return -math.inf if score is None or math.isnan(score) else score, verdict.get("solved", False)
