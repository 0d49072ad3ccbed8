"""The conventional actor-critic that Miyamoto et al. 2004 compare with, in section 3.3."""

import torch
from numpy.random import Generator
from torch import Tensor, nn

from viatorch.agents.actor_critic import ActorCriticAgent
from viatorch.checks import Count, Positive, Whole, checked
from viatorch.jit import rule
from viatorch.learners import PerturbedActor, TDCritic
from viatorch.plants import PlantSpec


class FixedIntervalAgent(ActorCriticAgent):
    """Decides every `interval` samples, and holds its choice.

    Args:
        velocity_features: if set, the choice is a desired value of these features, and the action is the acceleration
            that reaches it in one sample. Otherwise the choice is the action.
        reward_scale: multiplies each reward but a terminal one, which stands for a whole value.
    """

    @checked
    def __init__(
        self,
        plant: PlantSpec,
        critic: TDCritic,
        actor: PerturbedActor,
        *,
        interval: Count = 10,
        velocity_features: list[Whole] | None = None,
        reward_scale: Positive = 1.0,
    ) -> None:
        super().__init__(plant, critic, actor, velocity_features, False, reward_scale)
        self.require_sizes(actor=(len(actor.choice), plant.actions))
        self.interval, self.dt = interval, plant.dt
        self.remaining = nn.Buffer(torch.zeros(1, dtype=torch.long))

    @rule
    def reset(self) -> None:
        self.forget_episode()
        self.remaining[0] = 0

    @rule
    def due(self) -> bool:
        return int(self.remaining[0]) == 0

    @rule
    def act(self, state: Tensor, rng: Generator | None) -> bool:
        due = self.due()
        if due:
            self.decide(state, rng)
            self.remaining[0] = self.interval
        self.remaining[0] -= 1
        self.action.copy_(self.actor.choice)
        for i in range(len(self.velocity_features)):
            self.action[i] = (float(self.action[i]) - float(state[int(self.velocity_features[i])])) / self.dt
        return due
