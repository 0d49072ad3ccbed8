"""An actor-critic on local models: each Gaussian unit holds a linear actor and a quadratic critic."""

import math

import torch
from numpy.random import Generator
from torch import Tensor

from viatorch.checks import Count, Finite, NonNegative, Positive, checked
from viatorch.jit import clip, largest, rule, uniform_
from viatorch.kernels.quadratic import quadratic
from viatorch.learners.replay.actor_critic import (
    Action,
    Capacity,
    Discount,
    Limit,
    Rate,
    ReplayActorCritic,
    Replays,
    State,
)
from viatorch.learners.replay.local_features import LocalFeatures
from viatorch.learners.replay.local_models import LocalModels


class LocalActorCritic(ReplayActorCritic):
    """A `ReplayActorCritic`, which explains the other arguments. A value is a discounted mean of rewards.

    Args:
        retreat: how much larger the actor's step is away from a bad action than towards a good one.
        noise, noise_halves_after: the uniform noise is at most noise / (1 + decisions / this), unless None.
        reward_range: the least and the greatest reward of a sample, if known. Values then run from -1 to 0, and the
            noise shrinks with the cube root of the value. With a goal, the greatest reward should be the goal's.
        reach: a replayed action with a negative TD error counts only within this share of the noise from the actor's
            present choice.
        max_units: the network stops growing here.

    Shape:
        (..., features) -> the actions before any limits, (..., actions), and the values, (...)
    """

    @checked
    def __init__(
        self,
        features: LocalFeatures,
        actions: Count = 1,
        *,
        gamma: Discount = 0.96,
        critic_lr: Rate = 0.7,
        actor_lr: Rate = 0.11,
        retreat: NonNegative = 1.6,
        noise: NonNegative = 1.5,
        lr_halves_after: Positive | None = 4000,
        noise_halves_after: Positive | None = 12_000,
        reward_range: tuple[Finite, Finite] | None = None,
        replays: Replays = 4,
        memory: Capacity = 5000,
        reach: NonNegative = 0.85,
        max_units: Count = 400,
    ) -> None:
        if reward_range and reward_range[0] >= reward_range[1]:
            raise ValueError(f"reward_range should be the least reward and then a greater one, not {reward_range}")
        least, greatest = reward_range or (-1.0, 0.0)
        super().__init__(
            features,
            actions,
            gamma=gamma,
            critic_lr=critic_lr,
            actor_lr=actor_lr,
            replays=replays,
            memory=memory,
            lr_halves_after=lr_halves_after or math.inf,
            goal_reward=greatest,
            reward_scale=(1 - gamma) / (greatest - least),
        )
        self.retreat, self.reach, self.bounded = retreat, reach, bool(reward_range)
        self.noise, self.noise_halves_after = noise, noise_halves_after or math.inf
        if reward_range:
            self.least_value, self.greatest_value = -1.0, 0.0
        self.critic_row = actions * features.inputs  # the actors' coefficients come first
        self.net = LocalModels(
            features.places,
            self.critic_row + len(self.products),
            radius=1.0,
            a_min=0.7,
            period=[*features.place_period()],
            max_units=max_units,
            negligible=1e-4,
            dtype=torch.float64,
        )

    def forward(self, state: Tensor) -> tuple[Tensor, Tensor]:
        code, side = self.features(state)
        place, inputs = code.split([self.features.places, self.features.inputs], -1)
        gains, curvature = self.net(place).split([self.critic_row, len(self.products)], -1)
        actions = (gains.unflatten(-1, (self.actions, -1)) * inputs.unsqueeze(-2)).sum(-1)
        return side.unsqueeze(-1) * actions, quadratic(curvature, inputs)

    @rule(learns=False)
    def choose(self, state: State, low: Limit, high: Limit, rng: Generator | None, action: Action) -> float:
        """Start a decision: fill `action`, within the limits. Returns the size of the noise."""
        return self._choose(state, self.allowed.copy_(low), self.change.copy_(high), rng, action)

    @rule
    def _value(self, code: Tensor, products: Tensor) -> float:
        return self.net.predict(code[: self.features.places], self.critic_row, products)

    @rule
    def _policy(self, code: Tensor, out: Tensor) -> Tensor:
        place, inputs = code[: self.features.places], code[self.features.places :]
        for i in range(self.actions):
            out[i] = self.net.predict(place, i * len(inputs), inputs)
        return out

    @rule
    def _correct(self, code: Tensor, products: Tensor, value_change: float, action_change: Tensor) -> None:
        place, inputs = code[: self.features.places], code[self.features.places :]
        self.net.correct(place, self.critic_row, products, value_change)
        for i in range(self.actions):
            self.net.correct(place, i * len(inputs), inputs, action_change[i])

    @rule
    def _admit(self, code: Tensor) -> None:
        self.net.cover(code[: self.features.places])

    @rule
    def _explore(self, code: Tensor, action: Tensor, rng: Generator) -> float:
        size = self._noise_size(self._value(code, self._products(code)))
        action.add_(uniform_(self.change, rng), alpha=size)
        return size

    @rule
    def _weigh_bad(self, noise: Tensor, value: float, replayed: bool) -> tuple[float, float]:
        counts = not replayed or largest(noise) <= self.reach * self._noise_size(value)
        return 1.0 * counts, self.retreat

    @rule
    def _noise_size(self, value: float) -> float:
        """Eq. 21, with a cube root that keeps some noise close to the goal."""
        taper = clip(-value, 0.0, 1.0) ** (1 / 3) if self.bounded else 1.0
        return self.noise * taper / (1 + self.memory.stored / self.noise_halves_after)
