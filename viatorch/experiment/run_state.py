"""All of a run that its checkpoint holds."""

import copy
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from viatorch.agents import Agent
from viatorch.agents.loop import Loop
from viatorch.experiment import checkpoint
from viatorch.experiment.config import Settings, conflict, steady
from viatorch.experiment.curves import Curves
from viatorch.experiment.errors import ConfigError, FolderError
from viatorch.experiment.schedule import Schedule
from viatorch.plants import Plant
from viatorch.plants.plant import REPORTED

NO_VERDICT = dict.fromkeys(["score", "best_score", "first_success_steps", *REPORTED]) | {"solved": False}


class RunState:
    """What to do next follows from this alone, so a run may be stopped or killed at any moment."""

    def __init__(self, settings: Settings, seed: int, agent: Agent, plant: Plant, path: Path | None) -> None:
        self.settings, self.seed, self.agent, self.plant, self.path = settings, seed, agent, plant, path
        self.loop = Loop(agent, plant, settings.engine, settings.restart_after, settings.restart_at_bump)
        twin = copy.deepcopy if settings.checks else lambda module: module
        self.tester = Loop(twin(agent), twin(plant) if plant.resumable else plant, settings.engine)
        self.rng, self.schedule, self.curves = np.random.default_rng(seed), Schedule(), Curves()
        self.verdict: dict[str, Any] = NO_VERDICT  # of the last check
        self.cpu_seconds = self.seconds = 0.0  # in this run's learning; on the wall, for all runs together
        self.saved_at, self.env = -math.inf, settings.env
        self.best: dict[str, Any] = {}  # what acting needs of the policy with the best score at any check

    def _policy(self) -> dict[str, Any]:
        state, experience = self.agent.state_dict(), self.agent.experience
        return copy.deepcopy({name: value for name, value in state.items() if not name.startswith(experience)})

    def best_agent(self) -> Agent:
        best = copy.deepcopy(self.agent)
        best.load_state_dict(checkpoint.with_best(self.agent.state_dict(), self.best))
        return best

    def _rescue_best(self) -> None:
        """A run that has diverged cannot be saved, but its best policy may be newer than its last checkpoint."""
        if self.path and self.best:
            state = checkpoint.read(self.path)
            state["verdict"]["best_score"] = self.verdict["best_score"]
            checkpoint.save(self.path, state | {"best": self.best})

    def _require_finite(self) -> None:
        """Limits may be infinite, so buffers are only checked for NaN."""
        weights, buffers = ([t.detach().numpy() for t in ts] for ts in (self.agent.parameters(), self.agent.buffers()))
        if not all(np.isfinite(w).all() for w in weights) or any(np.isnan(b).any() for b in buffers):
            raise FloatingPointError("learning has diverged: a weight is not finite; try a lower learning rate")

    @property
    def save_is_due(self) -> bool:
        return self.path is not None and time.monotonic() - self.saved_at >= self.settings.checkpoint_seconds

    def save(self, write: Callable[[Path, bytes], None] = checkpoint.write_atomically) -> None:
        if self.path is None:
            return
        self._require_finite()
        modules = {"agent": self.agent.state_dict(), "plant": self.plant.state_dict(), "loop": self.loop.totals()}
        own = {"rng": self.rng.bit_generator.state, "schedule": vars(self.schedule), **vars(self.curves)}
        plain = {name: getattr(self, name) for name in ("seed", "best", "verdict", "cpu_seconds", "seconds")}
        plain["check_steps"] = self.tester.steps
        checkpoint.save(self.path, modules | own | plain | {"recipe": self._recipe()}, write)
        self.saved_at = time.monotonic()

    def restore(self, state: dict[str, Any]) -> None:
        if "object" in self.env and (change := conflict(state["recipe"].get("env"), self.env, ".env")):
            raise ConfigError(f"{change}: see {self.path}")
        if state["seed"] != self.seed or conflict(state["recipe"], self._recipe()):
            raise FolderError(f"{self.path} is from another run: its seed, agent or env differs from config.yaml")
        with checkpoint.fitting(self.path):
            self.agent.load_state_dict(state["agent"])
            self.plant.load_state_dict(state["plant"])
            for name in self.loop.totals():
                setattr(self.loop, name, state["loop"][name])
            self.loop.check_state(dict(self.loop.named_buffers()))
            self.rng.bit_generator.state, self.tester.steps = state["rng"], state["check_steps"]
            self.schedule, self.curves = Schedule(**state["schedule"]), Curves(state["history"], state["totals"])
        self.best, self.verdict = state["best"] or self._policy(), NO_VERDICT | state["verdict"]
        self.env = self.env | state["recipe"]["env"]
        self.cpu_seconds, self.seconds, self.saved_at = state["cpu_seconds"], state["seconds"], time.monotonic()

    def _recipe(self) -> dict[str, Any]:
        """A plant that was built in Python may count in plain attributes, which only the run tells from settings."""
        if "object" in self.env:
            self.env = steady(self.env, self.plant.settings())
        return {"agent": self.settings.agent, "env": self.env}
