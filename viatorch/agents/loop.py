"""The one loop that joins an agent to a plant: for training, and for noise-free episodes."""

import math
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from viatorch.agents.agent import Agent
from viatorch.agents.controller import Engine
from viatorch.jit import Compilable, is_vector, rule
from viatorch.plants import Episode, Outcome, Plant, PlantError

STEPS, TRIALS, DECISIONS, GOALS, BUMPS, AGE = range(6)  # totals over training; AGE is the episode's samples so far
NEVER = 2**62


class Loop(Compilable):
    """Training can stop after any sample and go on later, with the same result.

    Args:
        restart_after, restart_at_bump: end training episodes sooner than the plant does. A bump is then terminal.
    """

    def __init__(
        self,
        agent: Agent,
        plant: Plant,
        engine: Engine = "compiled",
        restart_after: int | None = None,
        restart_at_bump: bool = False,
    ) -> None:
        super().__init__()
        agent.require_sizes(state=(plant.spec.features, agent.plant.features))
        agent.require_sizes(action=(plant.spec.actions, agent.plant.actions))
        self.agent, self.plant, self.engine = agent, plant, engine if agent.compiles else "eager"
        self.horizon, self.restart_at_bump = min(plant.horizon or NEVER, restart_after or NEVER), restart_at_bump
        self.counts = nn.Buffer(torch.zeros(6, dtype=torch.long))
        self.rewards = nn.Buffer(torch.zeros(2, dtype=torch.float64))  # the sum of all, and of finished episodes'

    def call(self, name: str) -> Callable[..., Any]:
        """Rule `name` in this loop's engine."""
        return self.compiled(name) if self.engine == "compiled" else getattr(self, name)

    @rule
    def begin(self, rng: Generator) -> None:
        self.plant.reset(rng)
        self.require_finite_state()
        self.agent.reset()
        self.agent.observe(self.plant.state)

    @rule
    def require_finite_state(self) -> None:
        if not is_vector(self.plant.state, len(self.plant.state)):
            raise PlantError("the plant's state is not finite")

    @rule
    def sample(self, rng: Generator) -> Outcome:
        """Apply the agent's action, and show the agent the new state."""
        if not is_vector(self.agent.action, len(self.agent.action)):
            raise FloatingPointError("learning has diverged: the action is not finite; try a lower learning rate")
        outcome = self.plant.step(self.agent.action, rng)
        self.require_finite_state()
        if not math.isfinite(outcome.reward):
            raise PlantError("the plant's reward is not finite")
        self.agent.observe(self.plant.state)
        return outcome

    @rule
    def train_until(self, steps: int, trials: int, rng: Generator) -> bool:
        """Train until either total is reached. Returns early, and true, if the agent needs its upkeep."""
        counts, state = self.counts, self.plant.state
        while not self.agent.needs_upkeep():
            if counts[STEPS] >= steps or counts[TRIALS] >= trials:
                return False
            if counts[AGE] == 0:
                self.begin(rng)
            decided = self.agent.act(state, rng)
            reward, terminated, truncated, goal, bump = self.sample(rng)
            terminated = bool(terminated or (bump and self.restart_at_bump))
            over = bool(terminated or truncated or counts[AGE] + 1 >= self.horizon)
            self.agent.learn(state, Outcome(float(reward), terminated, truncated, goal, bump), over)
            counts[STEPS] += 1
            counts[TRIALS] += over
            counts[DECISIONS] += decided
            counts[GOALS] += goal
            counts[BUMPS] += bump
            counts[AGE] = 0 if over else counts[AGE] + 1
            self.rewards[0] += reward
            if over:
                self.rewards[1] = self.rewards[0]
        return True

    @rule
    def record(
        self, first: int, states: Tensor, actions: Tensor, events: Tensor, rng: Generator, noise: Generator | None
    ) -> int:
        """Play an episode without learning, from sample `first` to the last row of `actions`. Returns its length,
        or 0 if it goes on."""
        for t in range(first, len(actions)):
            if t == 0:
                self.begin(rng)
                states[0].copy_(self.plant.state)
            row = events[t]
            row[3] = self.agent.act(self.plant.state, noise)
            self.agent.mark(row[4:])
            actions[t].copy_(self.agent.action)
            outcome = self.sample(rng)
            states[t + 1].copy_(self.plant.state)
            row[0], row[1], row[2] = outcome.reward, outcome.goal, outcome.bump
            if outcome.terminated or outcome.truncated:
                return t + 1
        return 0

    def play(self, rng: Generator, noisy: bool = False, stop: threading.Event | None = None) -> Episode:
        """One episode without learning. It disturbs the episode under way, so call it on a copy of a training loop."""
        steps, spec = self.plant.test_steps, self.plant.spec
        states, actions, events = (
            np.zeros((steps + 1, spec.features)),
            np.zeros((steps, spec.actions)),
            np.zeros((steps, 6)),
        )
        stride = steps if self.plant.resumable and self.engine == "compiled" else 16
        for first in range(0, steps, stride):
            length = min(first + stride, steps)
            arrays: Any = states, actions[:length], events
            arrays = arrays if self.engine == "compiled" else map(torch.from_numpy, arrays)
            if (ended := self.call("record")(first, *arrays, rng, rng if noisy else None)) or (stop and stop.is_set()):
                length = ended or length
                break
        goal, bump, decided = events[:length, 1:4].T > 0
        return Episode(
            states[: length + 1], actions[:length], events[:length, 0], goal, bump, decided, events[:length, 4:]
        )
