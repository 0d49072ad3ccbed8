"""The learning that the via-point agent and its fixed-interval baseline share (Miyamoto et al. 2004, section 2.3)."""

import torch
from numpy.random import Generator
from torch import Tensor, nn

from viatorch.agents.agent import Agent
from viatorch.jit import rule
from viatorch.learners import PerturbedActor, TDCritic
from viatorch.plants import Outcome, PlantSpec

VALUE, RETURN, DISCOUNT = range(3)


class ActorCriticAgent(Agent):
    """Decides now and then, and judges each decision when it has played out. A subclass says when that is."""

    def __init__(
        self,
        plant: PlantSpec,
        critic: TDCritic,
        actor: PerturbedActor,
        velocity_features: list[int] | None,
        critic_each_sample: bool,
        reward_scale: float,
    ) -> None:
        super().__init__(plant)
        features = plant.features
        self.require_sizes(critic=(critic.net.in_features, features), actor=(actor.net.in_features, features))
        if velocity_features and (len(velocity_features) != plant.actions or max(velocity_features) >= features):
            raise ValueError(f"velocity_features should be {plant.actions} of 0 to {features - 1}, or null")
        self.critic, self.actor = critic, actor
        self.critic_each_sample, self.reward_scale = critic_each_sample, reward_scale
        self.velocity_features = nn.Buffer(torch.tensor(velocity_features or [], dtype=torch.long), persistent=False)
        self.decided_at = nn.Buffer(self.action.new_zeros(features))
        self.previous = nn.Buffer(self.action.new_zeros(features))  # where the critic last learned
        self.follows = nn.Buffer(
            torch.zeros(1, dtype=torch.bool)
        )  # whether the actors have just learned their way here
        self.sums = nn.Buffer(self.action.new_zeros(3))  # the terms of eq. 12

    @rule
    def forget_episode(self) -> None:
        self.critic.reset()
        self.follows[0] = False

    @rule
    def due(self) -> bool:
        """Whether the last decision has played out."""
        raise NotImplementedError

    @rule
    def decide(self, state: Tensor, rng: Generator | None) -> None:
        """Fill `self.actor.choice`."""
        self.decided_at.copy_(state)
        self.previous.copy_(state)
        if rng is None:
            self.actor.act(state, None, 0.0, False)
        else:
            self.actor.act(state, rng, self.critic.shortfall(state), bool(self.follows[0]))  # eq. 21
            self.follows[0] = False
            if self.critic_each_sample:
                self.sums[VALUE], self.sums[RETURN], self.sums[DISCOUNT] = self.critic.value(state), 0.0, 1.0

    @rule
    def learn(self, state: Tensor, outcome: Outcome, over: bool) -> None:
        ended = over or self.due()
        if not (ended or self.critic_each_sample):
            return
        reward = outcome.reward if outcome.terminated else self.reward_scale * outcome.reward
        td = self.critic.update(self.previous, reward, state, outcome.terminated)  # eq. 14, or eq. 3 each sample
        if self.critic_each_sample:
            self.previous.copy_(state)
            self.sums[RETURN] += float(self.sums[DISCOUNT]) * reward
            self.sums[DISCOUNT] *= 0.0 if outcome.terminated else self.critic.gamma
            if not ended:
                return
            ahead = float(self.sums[DISCOUNT]) * self.critic.value(state)
            td = float(self.sums[RETURN]) + ahead - float(self.sums[VALUE])  # eq. 12
        self.actor.update(self.decided_at, td, state, over)
        self.follows[0] = not over
        self.note(td, float(self.actor.perturbation[0]))

    @rule
    def needs_upkeep(self) -> bool:
        return self.critic.net.is_full() or self.actor.net.is_full()
