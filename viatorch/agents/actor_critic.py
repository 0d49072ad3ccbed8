"""The learning that the via-point agent and its fixed-interval baseline share (Miyamoto et al. 2004, section 2.3)."""

import torch
from numpy.random import Generator
from torch import Tensor, nn

from viatorch.agents.agent import Agent, State
from viatorch.jit import Constant, Scalar, rule
from viatorch.learners import PerturbedActor, TDCritic
from viatorch.learners.counters import DiscountedSum
from viatorch.plants import Outcome, PlantSpec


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
        measured = torch.tensor(velocity_features or [], dtype=torch.long)
        self.velocity_features = Constant(measured, below=features, persistent=False)
        self.decided_at = nn.Buffer(self.action.new_zeros(features))
        self.previous = nn.Buffer(self.action.new_zeros(features))  # where the critic last learned
        self.just_updated = Scalar(False)  # whether the actors have just learned their way here
        self.start_value, self.earned = Scalar(0.0), DiscountedSum(critic.gamma)  # the terms of eq. 12

    @rule
    def forget_episode(self) -> None:
        self.critic.reset()
        self.just_updated = False

    @rule
    def due(self) -> bool:
        """Whether the last decision has played out."""
        raise NotImplementedError

    @rule
    def decide(self, state: State, rng: Generator | None) -> None:
        """Fill `self.actor.choice`."""
        self.previous.copy_(self.decided_at.copy_(state))
        if rng is None:
            self.actor.act(state, None, 0.0, False)
        else:
            self.actor.act(state, rng, self.critic.shortfall(state), self.just_updated)  # eq. 21
            self.just_updated = False
            if self.critic_each_sample:
                self.start_value = self.critic.value(state)
                self.earned.reset()

    @rule
    def learn(self, state: Tensor, outcome: Outcome, over: bool) -> None:
        ended = over or self.due()
        if not (ended or self.critic_each_sample):
            return
        reward = outcome.reward if outcome.terminated else self.reward_scale * outcome.reward
        td = self.critic.update(self.previous, reward, state, outcome.terminated)  # eq. 14, or eq. 3 each sample
        if self.critic_each_sample:
            self.previous.copy_(state)
            self.earned.add(reward, outcome.terminated)
            if not ended:
                return
            td = self.earned.total + self.earned.discount * self.critic.value(state) - self.start_value  # eq. 12
        self.actor.update(self.decided_at, td, state, over)
        self.just_updated = not over
        self.note(td, float(self.actor.perturbation[0]))

    @rule
    def needs_upkeep(self) -> bool:
        return self.critic.net.is_full() or self.actor.net.is_full()
