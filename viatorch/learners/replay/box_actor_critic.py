"""An actor-critic on coarse boxes: each holds a linear Gaussian controller and a quadratic critic."""

import math

import torch
from numpy.random import Generator
from torch import Tensor, nn

from viatorch.checks import Count, Finite, Fraction, NonNegative, Positive, checked
from viatorch.jit import Constant, normal_, rule
from viatorch.kernels.quadratic import quadratic
from viatorch.learners.replay.actor_critic import Action, Capacity, Discount, Rate, ReplayActorCritic, Replays, State
from viatorch.learners.replay.box_features import BoxFeatures
from viatorch.learners.replay.local_models import DAMPING

MAX_WEIGHTS = 2**24


class BoxActorCritic(ReplayActorCritic):
    """The boxes and controllers of Kimura & Kobayashi 1999, in a `ReplayActorCritic`, which has the other keys.

    Learning explores around `gains`, which never come to rest. The noise-free policy has their running average,
    `mean_gains`. With a goal, `goal_reward` should be what a sample earns there, as its value is 0.

    Args:
        sigma: the standard deviation of the noise on each action.
        retreat: the weight of a decision with a negative TD error, against 1 for any other...
        reach: ...halved where its action is this far from the controller's present one, and falling further beyond.
        averaging: a box's average covers about the last 1 / averaging of its updates. None keeps only the last gains.

    Shape:
        (..., features) -> the noise-free actions, (..., actions), and the values, (...)
    """

    @checked
    def __init__(
        self,
        features: BoxFeatures,
        actions: Count = 1,
        *,
        gamma: Discount = 0.98,
        sigma: NonNegative = 0.65,
        critic_lr: Rate = 0.6,
        actor_lr: Rate = 0.2,
        retreat: NonNegative = 1.5,
        reach: Positive = 0.6,
        pull: Fraction = 0.1,
        averaging: Positive | None = 5.0,
        goal_reward: Finite = 0.0,
        end_reward: Finite = 0.0,
        replays: Replays = 32,
        memory: Capacity = 20_000,
    ) -> None:
        boxes, inputs = features.grid.num_boxes, features.inputs
        pairs = inputs * (inputs + 1) // 2
        if (weights := boxes * (pairs + 2 * actions * inputs)) > MAX_WEIGHTS:
            raise ValueError(f"features has boxes for {weights:,} weights, and the limit is {MAX_WEIGHTS:,}")
        super().__init__(
            features,
            actions,
            gamma=gamma,
            critic_lr=critic_lr,
            actor_lr=actor_lr,
            replays=replays,
            memory=memory,
            pull=pull,
            goal_reward=goal_reward,
            end_reward=end_reward,
        )
        self.sigma, self.retreat, self.reach, self.averaging = sigma, retreat, reach, averaging or math.inf
        self.least_value, self.greatest_value = math.inf, -math.inf  # no decision has shown them yet
        like = features.origin
        self.critic = nn.Parameter(like.new_zeros(boxes, pairs))
        self.gains = nn.Parameter(like.new_zeros(boxes, actions, inputs))
        self.mean_gains = nn.Parameter(like.new_zeros(boxes, actions, inputs))
        self.updates = nn.Buffer(torch.zeros(boxes, dtype=torch.long))
        self.code = nn.Buffer(like.new_zeros(features.code_size), persistent=False)
        self.low, self.high = (Constant(like.new_full((actions,), end), persistent=False) for end in (-1, 1))

    def forward(self, state: Tensor) -> tuple[Tensor, Tensor]:
        box, inputs, side = self.features(state)
        actions = (self.mean_gains[box] * inputs.unsqueeze(-2)).sum(-1).clamp(-1, 1)  # eq. 8
        return side.unsqueeze(-1) * actions, quadratic(self.critic[box], inputs)

    @rule(learns=False)
    def control(self, state: State, action: Action) -> None:
        """Fill `action` with the noise-free one."""
        side = self.features.encode(state, self.code)
        wanted = self.wanted.zero_().addmv_(self.mean_gains[self._box(self.code)], self.code[1:])  # eq. 8
        action.copy_(wanted).clamp_(-1.0, 1.0).mul_(side)

    @rule(learns=False)
    def choose(self, state: State, rng: Generator, action: Action) -> None:
        """Start a decision: fill `action` with a noisy one."""
        self._choose(state, self.low, self.high, rng, action)

    @rule
    def _box(self, code: Tensor) -> int:
        if not 0 <= code[0] < len(self.critic):
            raise ValueError("the memory holds a box that the grid does not have")
        return int(code[0])

    @rule
    def _value(self, code: Tensor, products: Tensor) -> float:
        return float(torch.dot(self.critic[self._box(code)], products))

    @rule
    def _policy(self, code: Tensor, out: Tensor) -> Tensor:
        return out.zero_().addmv_(self.gains[self._box(code)], code[1:])  # eq. 8

    @rule
    def _correct(self, code: Tensor, products: Tensor, value_change: float, action_change: Tensor) -> None:
        box, inputs = self._box(code), code[1:]
        self.critic[box].add_(products, alpha=value_change / (float(torch.dot(products, products)) + DAMPING))
        norm, share = torch.dot(inputs, inputs) + DAMPING, 1 / (1 + int(self.updates[box]) / self.averaging)
        for i in range(self.actions):
            self.mean_gains[box, i].lerp_(self.gains[box, i].add_(inputs, alpha=float(action_change[i] / norm)), share)
        self.updates[box] += 1

    @rule
    def _admit(self, code: Tensor) -> None:
        """No return is better than that of repeating the best decision for ever, or worse than that of the worst."""
        for_ever = self.earned.total / (1 - self.earned.discount) if self.earned.discount < 1 else 0.0
        self.least_value, self.greatest_value = min(self.least_value, for_ever), max(self.greatest_value, for_ever)

    @rule
    def _explore(self, code: Tensor, action: Tensor, rng: Generator) -> float:
        action.add_(normal_(self.change, rng), alpha=self.sigma)
        return self.sigma

    @rule
    def _weigh_bad(self, noise: Tensor, value: float, replayed: bool) -> tuple[float, float]:
        weight = self.retreat / (1 + float(torch.dot(noise, noise)) / (self.actions * self.reach**2))
        return weight, weight
