"""An actor-critic on local models: each Gaussian unit holds a linear actor and a quadratic critic."""

import math
from typing import Annotated

import torch
from numpy.random import Generator
from pydantic import Field
from torch import Tensor, nn

from viatorch.checks import Count, Finite, NonNegative, Positive, Whole, checked
from viatorch.jit import Compilable, clip, rule
from viatorch.kernels.quadratic import pair_products
from viatorch.learners.replay.local_features import LocalFeatures
from viatorch.learners.replay.local_models import LocalModels
from viatorch.learners.replay.memory import ReplayMemory

Rate = Annotated[float, Field(ge=0, le=2)]  # where normalised LMS is stable


class LocalActorCritic(Compilable):
    """TD(0) and the actor's rule of Miyamoto et al. 2004 (eqs 14, 21 and 22), on local models, with replay.

    A decision is `choose`, then `earn` for each sample, then `update`. Actions lie in [-1, 1]. A value is a discounted
    mean of rewards. Only the sign of the TD error reaches the actor, so the scale of the rewards does not matter.

    Args:
        gamma: the discount a sample.
        critic_lr, actor_lr: the share of an error that one step removes.
        retreat: how much larger the actor's step is away from a bad action than towards a good one.
        noise: the largest size of the uniform noise.
        lr_halves_after, noise_halves_after: each falls as 1 / (1 + decisions / this). None keeps it as it is.
        reward_range: the least and the greatest reward of a sample, if known. Values then run from -1 to 0, and the
            noise shrinks with the cube root of the value. With a goal, the greatest reward should be the goal's.
        replays, memory: after each decision, learn again from this many of the latest `memory` decisions.
        reach: a replayed action with a negative TD error counts only within this share of the noise from the actor's
            present choice. Further off, it says nothing about the present policy.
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
        gamma: Annotated[float, Field(ge=0, lt=1)] = 0.96,
        critic_lr: Rate = 0.7,
        actor_lr: Rate = 0.11,
        retreat: NonNegative = 1.6,
        noise: NonNegative = 1.5,
        lr_halves_after: Positive | None = 4000,
        noise_halves_after: Positive | None = 12_000,
        reward_range: tuple[Finite, Finite] | None = None,
        replays: Whole = 4,
        memory: Annotated[int, Field(gt=0, le=1_000_000)] = 5000,
        reach: NonNegative = 0.85,
        max_units: Count = 400,
    ) -> None:
        super().__init__()
        if reward_range and reward_range[0] >= reward_range[1]:
            raise ValueError(f"reward_range should be the least reward and then a greater one, not {reward_range}")
        self.features, self.actions, self.replays = features, actions, replays
        self.gamma, self.critic_lr, self.actor_lr, self.retreat = gamma, critic_lr, actor_lr, retreat
        self.noise, self.reach = noise, reach
        self.lr_halves_after, self.noise_halves_after = lr_halves_after or math.inf, noise_halves_after or math.inf
        self.bounded, (self.least, self.greatest) = bool(reward_range), reward_range or (-1.0, 0.0)

        inputs, size = features.inputs, features.places + features.inputs
        self.products = nn.Buffer(torch.zeros(inputs * (inputs + 1) // 2, dtype=torch.float64), persistent=False)
        self.wanted = nn.Buffer(self.products.new_zeros(actions), persistent=False)
        self.critic_row = actions * inputs  # the actors' coefficients come first
        self.net = LocalModels(
            features.places,
            self.critic_row + len(self.products),
            radius=1.0,
            a_min=0.7,
            period=features.place_period(),
            max_units=max_units,
            negligible=1e-4,
            dtype=torch.float64,
        )
        self.memory = ReplayMemory(memory, size, actions)

    def forward(self, state: Tensor) -> tuple[Tensor, Tensor]:
        code, side = self.features(state)
        place, inputs = code.split([self.features.places, self.features.inputs], -1)
        gains, curvature = self.net(place).split([self.critic_row, len(self.products)], -1)
        i, j = torch.tril_indices(self.features.inputs, self.features.inputs)
        actions = (gains.unflatten(-1, (self.actions, -1)) * inputs.unsqueeze(-2)).sum(-1)
        return side.unsqueeze(-1) * actions, (curvature * inputs[..., i] * inputs[..., j]).sum(-1)

    @rule
    def choose(self, state: Tensor, low: Tensor, high: Tensor, rng: Generator | None, action: Tensor) -> float:
        """Start a decision: fill `action`, within the limits. Returns the size of the noise."""
        memory, row = self.memory, self.memory.head()
        code = memory.codes[row]
        side = self.features.encode(state, code)
        size = 0.0 if rng is None else self.noise_size(self.value(code))
        for i in range(self.actions):
            ends = side * float(low[i]), side * float(high[i])
            memory.lows[row, i], memory.highs[row, i] = min(ends), max(ends)
            chosen = self.limit(row, i, self.policy(code, i))
            if rng is not None:
                chosen = self.limit(row, i, chosen + size * (2 * rng.random() - 1))
            memory.actions[row, i], action[i] = chosen, side * chosen
        memory.rewards[row], memory.discounts[row] = 0.0, 1.0
        return size

    @rule
    def earn(self, reward: float) -> None:
        """One sample of the decision has passed."""
        memory, row = self.memory, self.memory.head()
        memory.rewards[row] += float(memory.discounts[row]) * (1 - self.gamma) * self.rescale(reward)
        memory.discounts[row] *= self.gamma

    @rule
    def update(self, next_state: Tensor, terminal: bool) -> float:
        """The decision has led to `next_state`. Learn from it and from some older ones, and return its TD error."""
        memory, row = self.memory, self.memory.head()
        self.features.encode(next_state, memory.next_codes[row])
        if terminal:
            memory.rewards[row] += float(memory.discounts[row]) * self.rescale(0.0)  # nothing more is earned
            memory.discounts[row] = 0.0
        memory.keep()
        self.net.cover(memory.codes[row][: self.features.places])
        td = self.learn(row, False)
        for _ in range(self.replays):
            self.learn(memory.draw(), True)
        return td

    @rule
    def learn(self, row: int, replayed: bool) -> float:
        """One step of the critic and the actors on a decision in memory. Returns its TD error."""
        memory, places = self.memory, self.features.places
        code, taken = memory.codes[row], memory.actions[row]
        ahead = self.value(memory.next_codes[row])
        ahead = clip(ahead, -1.0, 0.0) if self.bounded else ahead
        value = self.value(code)
        td = float(memory.rewards[row]) + float(memory.discounts[row]) * ahead - value  # eq. 14
        strayed = 0.0
        for i in range(self.actions):
            self.wanted[i] = wanted = self.policy(code, i)
            strayed = max(strayed, abs(float(taken[i]) - self.limit(row, i, wanted)))
        if replayed and td < 0 and strayed > self.reach * self.noise_size(value):
            return td
        rate = 1 / (1 + memory.stored() / self.lr_halves_after)
        self.net.correct(code[:places], self.critic_row, self.products, rate * self.critic_lr * td)
        for i in range(self.actions):
            wanted = float(self.wanted[i])
            allowed = self.limit(row, i, wanted)
            change = (1.0 if td >= 0 else -self.retreat) * (float(taken[i]) - allowed)  # eq. 22
            change += allowed - wanted  # an actor beyond its limits is drawn back to them
            self.net.correct(code[:places], i * self.features.inputs, code[places:], rate * self.actor_lr * change)
        return td

    @rule
    def value(self, code: Tensor) -> float:
        """The critic's estimate. It leaves the critic's inputs, the products of all pairs of inputs, in `products`."""
        places = self.features.places
        pair_products(code[places:], self.products)
        return self.net.predict(code[:places], self.critic_row, self.products)

    @rule
    def policy(self, code: Tensor, i: int) -> float:
        places = self.features.places
        return self.net.predict(code[:places], i * self.features.inputs, code[places:])

    @rule
    def noise_size(self, value: float) -> float:
        """Eq. 21, with a cube root that keeps some noise close to the goal."""
        taper = clip(-value, 0.0, 1.0) ** (1 / 3) if self.bounded else 1.0
        return self.noise * taper / (1 + self.memory.stored() / self.noise_halves_after)

    @rule
    def limit(self, row: int, i: int, action: float) -> float:
        return clip(action, float(self.memory.lows[row, i]), float(self.memory.highs[row, i]))

    @rule
    def rescale(self, reward: float) -> float:
        return (reward - self.greatest) / (self.greatest - self.least)
