"""Kimura & Kobayashi's boxes and local linear controllers, tuned to need few plant steps."""

import torch
from numpy.random import Generator
from torch import Tensor, nn

from viatorch.agents.agent import Agent
from viatorch.checks import Count, checked
from viatorch.jit import Constant, rule
from viatorch.learners import BoxActorCritic
from viatorch.learners.counters import Countdown
from viatorch.plants import Outcome, PlantSpec


class FastKimuraAgent(Agent):
    """While it explores, it holds each noisy action for `hold` samples. Without noise it acts afresh at each sample."""

    @checked
    def __init__(self, plant: PlantSpec, learner: BoxActorCritic, *, hold: Count = 2) -> None:
        super().__init__(plant)
        self.require_sizes(features=(learner.features.in_features, plant.features))
        self.require_sizes(learner=(learner.actions, plant.actions))
        self.learner, self.clock = learner, Countdown(hold)
        low, high = self.action.new_tensor([plant.action_low, plant.action_high])
        self.middle, self.half_range = Constant((low + high) / 2), Constant((high - low) / 2)
        self.choice = nn.Buffer(torch.zeros_like(low))  # on the learner's scale, from -1 to 1

    @rule
    def reset(self) -> None:
        self.clock.expire()

    @rule
    def act(self, state: Tensor, rng: Generator | None) -> bool:
        due = rng is None or self.clock.tick()
        if rng is None:
            self.learner.control(state, self.choice)
        elif due:
            self.learner.choose(state, rng, self.choice)
        self.action.copy_(self.middle).addcmul_(self.half_range, self.choice)
        return due

    @rule
    def learn(self, state: Tensor, outcome: Outcome, over: bool) -> None:
        self.learner.earn(outcome.reward)
        if over or self.clock.due():
            self.note(self.learner.update(state, outcome.terminated), self.learner.sigma)
