"""A via-point agent on local linear actors: it joins the methods of the two papers."""

import torch
from numpy.random import Generator
from torch import Tensor, nn

from viatorch.agents.agent import Agent
from viatorch.checks import Count, Positive, Whole, checked
from viatorch.jit import Constant, Scalar, gather, rule
from viatorch.learners import LocalActorCritic
from viatorch.motion.planner import Planner
from viatorch.plants import Outcome, PlantSpec


class FastViaPointAgent(Agent):
    """Sets a via-point every few samples, by the acceleration there. The plant's action is the curve's acceleration.

    Args:
        interval: the samples from one via-point to the next.
        action_limit: keeps each action within this much of zero. By default it has the plant's whole range.
        speed_limit, velocity_features: where the actions are the accelerations of these features of the state, no
            via-point asks for more than would bring them to this speed in one interval.
    """

    @checked
    def __init__(
        self,
        plant: PlantSpec,
        learner: LocalActorCritic,
        *,
        interval: Count = 4,
        action_limit: Positive | None = None,
        speed_limit: Positive | None = None,
        velocity_features: list[Whole] | None = None,
    ) -> None:
        super().__init__(plant)
        self.require_sizes(features=(learner.features.in_features, plant.features))
        self.require_sizes(learner=(learner.actions, plant.actions))
        limited = (velocity_features or []) if speed_limit else []
        if speed_limit and (len(limited) != plant.actions or max(limited) >= plant.features):
            raise ValueError(f"velocity_features should be {plant.actions} of 0 to {plant.features - 1}")
        low, high = self.action.new_tensor([plant.action_low, plant.action_high])
        if action_limit:
            low, high = low.clamp(min=-action_limit), high.clamp(max=action_limit)
            if (low >= high).any():
                raise ValueError(f"action_limit should leave some of the plant's range, but is {action_limit}")
        self.learner, self.duration, self.speed_limit = learner, interval * plant.dt, speed_limit or 0.0
        self.planner = Planner(plant.actions, plant.dt, drives="acceleration", low=low, high=high)
        self.velocity_features = Constant(torch.tensor(limited).long(), below=plant.features, persistent=False)
        self.middle, self.half_range = Constant((low + high) / 2), Constant((high - low) / 2)
        # The last decision and its limits, on the learner's scale from -1 to 1
        self.choice, self.low, self.high = (nn.Buffer(torch.full_like(low, value)) for value in (0.0, -1.0, 1.0))
        self.noise = Scalar(0.0)

    @rule
    def reset(self) -> None:
        self.planner.reset()

    @rule
    def act(self, state: Tensor, rng: Generator | None) -> bool:
        due = self.planner.arrived()
        if due:
            if self.speed_limit:
                self._reaching(-self.speed_limit, state, self.low)
                self._reaching(self.speed_limit, state, self.high)
            self.noise = self.learner.choose(state, self.low, self.high, rng, self.choice)
            via = self.action.copy_(self.middle).addcmul_(self.half_range, self.choice)
            self.planner.begin(self.duration)
            for i in range(len(via)):
                self.planner.glide(i, float(via[i]))
        self.planner.advance(self.action)
        return due

    @rule
    def _reaching(self, speed: float, state: Tensor, choice: Tensor) -> None:
        """Fill `choice` with the one whose acceleration, (speed - velocity) / duration, just reaches `speed`."""
        acceleration = gather(state, self.velocity_features, choice).sub_(speed).div_(-self.duration)
        acceleration.sub_(self.middle).div_(self.half_range).clamp_(-1.0, 1.0)

    @rule
    def learn(self, state: Tensor, outcome: Outcome, over: bool) -> None:
        self.learner.earn(outcome.reward)
        if over or self.planner.arrived():
            self.note(self.learner.update(state, outcome.terminated), self.noise)

    @rule
    def needs_upkeep(self) -> bool:
        return self.learner.net.is_full()
