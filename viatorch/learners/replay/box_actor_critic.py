"""An actor-critic on coarse boxes: each holds a linear Gaussian controller and a quadratic critic."""

import math
from typing import Annotated

import torch
from numpy.random import Generator
from pydantic import Field
from torch import Tensor, nn

from viatorch.checks import Count, Finite, Fraction, NonNegative, Positive, Whole, checked
from viatorch.jit import Compilable, clip, rule
from viatorch.kernels.quadratic import pair_products
from viatorch.learners.replay.box_features import BoxFeatures
from viatorch.learners.replay.local_actor_critic import Rate
from viatorch.learners.replay.local_models import DAMPING
from viatorch.learners.replay.memory import ReplayMemory

MAX_WEIGHTS = 2**24
LEAST, GREATEST = range(2)


class BoxActorCritic(Compilable):
    """The boxes and controllers of Kimura & Kobayashi 1999, learning from replayed decisions in place of traces.

    A decision is `choose`, then `earn` for each sample, then `update`. Actions lie in [-1, 1]. Only the sign of the TD
    error reaches the controllers, so the scale of the rewards does not matter. Learning explores around `gains`, which
    never settle. The noise-free policy has their running average, `mean_gains`.

    Args:
        gamma: the discount a sample.
        sigma: the standard deviation of the noise on each action.
        critic_lr, actor_lr: the share of an error that one step removes.
        retreat: the weight of a decision with a negative TD error, against 1 for any other...
        reach: ...halved where its action is this far from the controller's present one, and falling further beyond.
        pull: how hard a controller that asks for more than the limits is drawn back to them.
        averaging: a box's average covers about the last 1 / averaging of its updates. None keeps only the last gains.
        goal_reward: what a sample earns at the features' goal. Rewards are measured from it, as the value there is 0.
        end_reward: what each sample after a termination is taken to earn.
        replays, memory: after each decision, learn again from this many of the latest `memory` decisions.

    Shape:
        (..., features) -> the noise-free actions, (..., actions), and the values, (...)
    """

    @checked
    def __init__(
        self,
        features: BoxFeatures,
        actions: Count = 1,
        *,
        gamma: Annotated[float, Field(ge=0, lt=1)] = 0.98,
        sigma: NonNegative = 0.65,
        critic_lr: Rate = 0.6,
        actor_lr: Rate = 0.2,
        retreat: NonNegative = 1.5,
        reach: Positive = 0.6,
        pull: Fraction = 0.1,
        averaging: Positive | None = 5.0,
        goal_reward: Finite = 0.0,
        end_reward: Finite = 0.0,
        replays: Annotated[Whole, Field(le=10_000)] = 32,
        memory: Annotated[int, Field(gt=0, le=1_000_000)] = 20_000,
    ) -> None:
        super().__init__()
        boxes, inputs = features.grid.num_boxes, features.inputs
        pairs = inputs * (inputs + 1) // 2
        if (weights := boxes * (pairs + 2 * actions * inputs)) > MAX_WEIGHTS:
            raise ValueError(f"features has boxes for {weights:,} weights, and the limit is {MAX_WEIGHTS:,}")
        self.features, self.actions, self.replays = features, actions, replays
        self.gamma, self.sigma, self.critic_lr, self.actor_lr = gamma, sigma, critic_lr, actor_lr
        self.retreat, self.reach, self.pull, self.averaging = retreat, reach, pull, averaging or math.inf
        self.goal_reward, self.end_reward = goal_reward, end_reward

        like = features.origin
        self.critic = nn.Parameter(like.new_zeros(boxes, pairs))
        self.gains = nn.Parameter(like.new_zeros(boxes, actions, inputs))
        self.mean_gains = nn.Parameter(like.new_zeros(boxes, actions, inputs))
        self.updates = nn.Buffer(torch.zeros(boxes, dtype=torch.long))
        self.bounds = nn.Buffer(like.new_tensor([math.inf, -math.inf]))  # of any value, from the decisions so far
        self.memory = ReplayMemory(memory, 1 + inputs, actions)
        self.code = nn.Buffer(like.new_zeros(1 + inputs), persistent=False)
        self.products = nn.Buffer(like.new_zeros(pairs), persistent=False)
        self.wanted = nn.Buffer(like.new_zeros(actions), persistent=False)

    def forward(self, state: Tensor) -> tuple[Tensor, Tensor]:
        box, inputs, side = self.features(state)
        actions = (self.mean_gains[box] * inputs.unsqueeze(-2)).sum(-1).clamp(-1, 1)  # eq. 8
        i, j = torch.tril_indices(self.features.inputs, self.features.inputs)
        return side.unsqueeze(-1) * actions, (self.critic[box] * inputs[..., i] * inputs[..., j]).sum(-1)

    @rule
    def control(self, state: Tensor, action: Tensor) -> None:
        """Fill `action` with the noise-free one."""
        side = self.features.encode(state, self.code)
        for i in range(self.actions):
            action[i] = side * clip(float(torch.dot(self.mean_gains[int(self.code[0]), i], self.code[1:])), -1.0, 1.0)

    @rule
    def choose(self, state: Tensor, rng: Generator, action: Tensor) -> None:
        """Start a decision: fill `action` with a noisy one."""
        memory, row = self.memory, self.memory.head()
        code = memory.codes[row]
        side = self.features.encode(state, code)
        for i in range(self.actions):
            mean = clip(float(torch.dot(self.gains[int(code[0]), i], code[1:])), -1.0, 1.0)  # eq. 8
            chosen = clip(mean + self.sigma * rng.standard_normal(), -1.0, 1.0)
            memory.actions[row, i], action[i] = chosen, side * chosen
        memory.rewards[row], memory.discounts[row] = 0.0, 1.0

    @rule
    def earn(self, reward: float) -> None:
        """One sample of the decision has passed."""
        memory, row = self.memory, self.memory.head()
        memory.rewards[row] += float(memory.discounts[row]) * (reward - self.goal_reward)
        memory.discounts[row] *= self.gamma

    @rule
    def update(self, next_state: Tensor, terminal: bool) -> float:
        """The decision has led to `next_state`. Learn from it and from some older ones, and return its TD error."""
        memory, row = self.memory, self.memory.head()
        self.features.encode(next_state, memory.next_codes[row])
        if terminal:
            rest = (self.end_reward - self.goal_reward) / (1 - self.gamma)
            memory.rewards[row] += float(memory.discounts[row]) * rest
            memory.discounts[row] = 0.0
        memory.keep()
        # No return is better than that of repeating the best decision for ever, or worse than that of the worst.
        for_ever = float(memory.rewards[row]) / (1 - float(memory.discounts[row]))
        self.bounds[LEAST] = min(float(self.bounds[LEAST]), for_ever)
        self.bounds[GREATEST] = max(float(self.bounds[GREATEST]), for_ever)
        td = self.learn(row)
        for _ in range(self.replays):
            self.learn(memory.draw())
        return td

    @rule
    def learn(self, row: int) -> float:
        """One normalised LMS step of a box's critic and controller, on a decision in memory. Returns its TD error."""
        memory = self.memory
        ahead = clip(self.value(memory.next_codes[row]), float(self.bounds[LEAST]), float(self.bounds[GREATEST]))
        td = float(memory.rewards[row]) + float(memory.discounts[row]) * ahead - self.value(memory.codes[row])
        box, inputs, taken = int(memory.codes[row, 0]), memory.codes[row][1:], memory.actions[row]

        strayed = 0.0
        for i in range(self.actions):
            self.wanted[i] = wanted = float(torch.dot(self.gains[box, i], inputs))
            strayed += (float(taken[i]) - clip(wanted, -1.0, 1.0)) ** 2
        # A bad action that the controller would no longer take says little about the present policy.
        weight = 1.0 if td > 0 else self.retreat / (1 + strayed / (self.actions * self.reach**2))

        step = self.critic_lr * weight * td / (float(torch.dot(self.products, self.products)) + DAMPING)
        self.critic[box].add_(self.products, alpha=step)

        rate = self.actor_lr / (float(torch.dot(inputs, inputs)) + DAMPING)
        credit = weight if td > 0 else -weight if td < 0 else 0.0
        share = 1 / (1 + int(self.updates[box]) / self.averaging)
        self.updates[box] += 1
        for i in range(self.actions):
            wanted = float(self.wanted[i])
            allowed = clip(wanted, -1.0, 1.0)
            change = credit * (float(taken[i]) - allowed) + self.pull * (allowed - wanted)
            self.gains[box, i].add_(inputs, alpha=rate * change)
            self.mean_gains[box, i].mul_(1 - share)
            self.mean_gains[box, i].add_(self.gains[box, i], alpha=share)
        return td

    @rule
    def value(self, code: Tensor) -> float:
        """The critic's estimate. It leaves the critic's inputs, the products of all pairs of inputs, in `products`."""
        pair_products(code[1:], self.products)
        return float(torch.dot(self.critic[int(code[0])], self.products))
