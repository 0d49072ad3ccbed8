"""Kimura & Kobayashi's boxes and local linear controllers, tuned to need few plant steps."""

import torch
from numpy.random import Generator
from torch import Tensor, nn

from viatorch.agents.agent import Agent
from viatorch.checks import Count, checked
from viatorch.jit import rule
from viatorch.learners import BoxActorCritic
from viatorch.plants import Outcome, PlantSpec


class FastKimuraAgent(Agent):
    """While it explores, it holds each noisy action for `hold` samples. Without noise it acts afresh at each sample."""

    @checked
    def __init__(self, plant: PlantSpec, learner: BoxActorCritic, *, hold: Count = 2) -> None:
        super().__init__(plant)
        self.require_sizes(features=(learner.features.in_features, plant.features))
        self.require_sizes(learner=(learner.actions, plant.actions))
        self.learner, self.hold = learner, hold
        low, high = self.action.new_tensor([plant.action_low, plant.action_high])
        self.middle, self.half_range = nn.Buffer((low + high) / 2), nn.Buffer((high - low) / 2)
        self.choice = nn.Buffer(torch.zeros_like(low))  # on the learner's scale, from -1 to 1
        self.remaining = nn.Buffer(torch.zeros(1, dtype=torch.long))

    @rule
    def reset(self) -> None:
        self.remaining[0] = 0

    @rule
    def act(self, state: Tensor, rng: Generator | None) -> bool:
        due = rng is None or int(self.remaining[0]) == 0
        if rng is None:
            self.learner.control(state, self.choice)
        else:
            if due:
                self.learner.choose(state, rng, self.choice)
                self.remaining[0] = self.hold
            self.remaining[0] -= 1
        for i in range(len(self.action)):
            self.action[i] = float(self.middle[i]) + float(self.half_range[i]) * float(self.choice[i])
        return due

    @rule
    def learn(self, state: Tensor, outcome: Outcome, over: bool) -> None:
        self.learner.earn(outcome.reward)
        if over or int(self.remaining[0]) == 0:
            self.note(self.learner.update(state, outcome.terminated), self.learner.sigma)
