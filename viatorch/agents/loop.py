"""The one loop that joins an agent to a plant: for training, and for noise-free episodes."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.random import Generator

from viatorch.agents.agent import Agent
from viatorch.agents.controller import Engine
from viatorch.jit import Compilable, Scalar, borrowed, is_finite, rule
from viatorch.plants import Episode, Outcome, Plant, PlantError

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
        self.steps, self.trials, self.decisions, self.goals, self.bumps = (Scalar(0, below=NEVER) for _ in range(5))
        self.reward, self.returns = Scalar(0.0), Scalar(0.0)  # of all samples, and of the episodes that have ended
        self.age, self.earned = Scalar(0, below=NEVER), Scalar(0.0)  # the samples and the reward of this episode

    def call(self, name: str) -> Callable[..., Any]:
        """Rule `name` in this loop's engine."""
        return self.compiled(name) if self.engine == "compiled" else getattr(self, name)

    def totals(self) -> dict[str, Any]:
        return {name: tensor.item() for name, tensor in self.named_buffers(recurse=False)}

    @rule
    def train_until(self, steps: int, trials: int, rng: Generator) -> bool:
        """Train until either total is reached. Returns early, and true, if the agent needs its upkeep."""
        rng = borrowed(rng)
        while not self.agent.needs_upkeep():
            if self.steps >= steps or self.trials >= trials:
                return False
            if self.age == 0:
                self._begin(rng)
            self.decisions += self._act(rng)
            self._learn(self.plant.step(self.agent.action, rng))
        return True

    @rule
    def _begin(self, rng: Generator) -> None:
        self.earned = 0.0
        self.plant.reset(rng)
        self.agent.reset()
        self._observe(0.0)

    @rule
    def _act(self, noise: Generator | None) -> bool:
        decided = self.agent.act(self.plant.state, noise)
        if not is_finite(self.agent.action):
            raise FloatingPointError("learning has diverged: the action is not finite; try a lower learning rate")
        return decided

    @rule
    def _observe(self, reward: float) -> None:
        if not is_finite(self.plant.state):
            raise PlantError("the plant's state is not finite")
        if not math.isfinite(reward):
            raise PlantError("the plant's reward is not finite")
        self.agent.observe(self.plant.state)

    @rule
    def _learn(self, outcome: Outcome) -> None:
        reward, terminated, truncated, goal, bump = outcome
        terminated = terminated or (bump and self.restart_at_bump)
        over = bool(terminated or truncated or self.age + 1 >= self.horizon)
        self._observe(reward)
        self.agent.learn(self.plant.state, Outcome(reward, terminated, truncated, goal, bump), over)
        self.steps += 1
        self.goals += goal
        self.bumps += bump
        self.reward += reward
        self.earned += reward
        self.age = 0 if over else self.age + 1
        if over:
            self.trials += 1
            self.returns += self.earned

    @rule
    def record(self, tape: Episode, first: int, last: int, rng: Generator, noise: Generator | None) -> int:
        """Play samples `first` to `last` of an episode without learning. Returns its length, or 0 if it goes on."""
        for t in range(first, last):
            if t == 0:
                self._begin(rng)
                tape.states[0].copy_(self.plant.state)
            tape.decided[t] = self._act(noise)
            self.agent.mark(tape.marks[t])
            tape.actions[t].copy_(self.agent.action)
            outcome = self.plant.step(self.agent.action, rng)
            self.steps += 1
            self._observe(outcome.reward)
            tape.states[t + 1].copy_(self.plant.state)
            tape.rewards[t], tape.goal[t], tape.bump[t] = outcome.reward, outcome.goal, outcome.bump
            if outcome.terminated or outcome.truncated:
                return t + 1
        return 0

    def play(
        self,
        rng: Generator,
        noisy: bool = False,
        most: int = NEVER,
        stop: Callable[[], Any] = lambda: False,
        stride: int | None = None,
    ) -> Episode:
        """One episode without learning. It disturbs the episode under way, so call it on a copy of a training loop.

        It is cut short after `most` samples, or if `stop` says so, which is asked after each `stride` of them.
        """
        steps, spec, compiled = min(most, self.plant.test_steps), self.plant.spec, self.engine == "compiled"
        states, actions = np.zeros((steps + 1, spec.features)), np.zeros((steps, spec.actions))
        arrays = [states, actions, np.zeros(steps), *np.zeros((3, steps), bool), np.zeros((steps, 2))]
        tape = Episode._make(arrays if compiled else map(torch.from_numpy, arrays))
        stride = stride or (NEVER if compiled and self.plant.resumable else 16)  # the others would be slow to stop
        for first in range(0, max(steps, 1), stride):
            ended = self.call("record")(tape, first, last := min(first + stride, steps), rng, rng if noisy else None)
            if stop() or ended:
                break
        return Episode(states[: (ended or last) + 1], *(array[: ended or last] for array in arrays[1:]))
