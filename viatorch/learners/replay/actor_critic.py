"""An actor-critic that learns from replayed decisions, over any local linear approximator."""

import math
from typing import Annotated

import torch
from numpy.random import Generator
from pydantic import Field
from torch import Tensor, nn

from viatorch.checks import Finite
from viatorch.jit import OUT, Compilable, Scalar, clip, rule, sign
from viatorch.kernels.quadratic import pair_products
from viatorch.learners.counters import DiscountedSum
from viatorch.learners.replay.memory import ReplayMemory
from viatorch.learners.replay.state_frame import StateFrame

Discount = Annotated[float, Field(ge=0, lt=1)]
Rate = Annotated[float, Field(ge=0, le=2)]  # where normalised LMS is stable
Replays = Annotated[int, Field(ge=0, le=10_000)]
Capacity = Annotated[int, Field(gt=0, le=1_000_000)]
State = Annotated[Tensor, "features.in_features"]
Limit = Annotated[Tensor, "actions"]
Action = Annotated[Tensor, "actions", OUT]


class ReplayActorCritic(Compilable):
    """TD(0), and the actor's rule of Miyamoto et al. 2004 (eqs 14 and 22), with replay.

    A decision is `choose`, then `earn` for each sample, then `update`. Actions lie in [-1, 1]. Only the sign of the TD
    error reaches the actor, so the scale of the rewards does not matter. A state's code is its place and then its
    inputs z. At each place, the actor is linear in z and the critic in the products of pairs of z. A subclass stores
    those models, and says how it explores: it writes the rules that are left empty here.

    Args:
        gamma: the discount a sample.
        critic_lr, actor_lr: the share of an error that one step removes...
        lr_halves_after: ...which falls as 1 / (1 + decisions / this).
        pull: how hard an actor that asks for more than the limits is drawn back to them.
        goal_reward, reward_scale: a reward r counts as reward_scale * (r - goal_reward).
        end_reward: what each sample after a termination is taken to earn.
        replays, memory: after each decision, learn again from this many of the latest `memory` decisions.
    """

    def __init__(
        self,
        features: StateFrame,
        actions: int,
        *,
        gamma: float,
        critic_lr: float,
        actor_lr: float,
        replays: int,
        memory: int,
        lr_halves_after: float = math.inf,
        pull: float = 1.0,
        goal_reward: float = 0.0,
        reward_scale: float = 1.0,
        end_reward: float = 0.0,
    ) -> None:
        super().__init__()
        self.features, self.actions, self.replays, self.pull = features, actions, replays, pull
        self.critic_lr, self.actor_lr, self.lr_halves_after = critic_lr, actor_lr, lr_halves_after
        self.goal_reward, self.reward_scale, self.end_reward = goal_reward, reward_scale, end_reward
        self.earned, self.least_value, self.greatest_value = DiscountedSum(gamma), Scalar(-math.inf), Scalar(math.inf)
        self.memory = ReplayMemory(memory, features.code_size, actions)
        sizes = features.inputs * (features.inputs + 1) // 2, actions, actions, actions
        scratch = [nn.Buffer(torch.zeros(size, dtype=torch.float64), persistent=False) for size in sizes]
        self.products, self.wanted, self.allowed, self.change = scratch

    @rule
    def _choose(self, state: Tensor, low: Tensor, high: Tensor, rng: Generator | None, action: Tensor) -> float:
        memory, row = self.memory, self.memory.head()
        code, lows, highs, size = memory.codes[row], memory.lows[row], memory.highs[row], 0.0
        side = self.features.encode(state, code)
        lows.copy_(low if side > 0 else high).mul_(side)
        highs.copy_(high if side > 0 else low).mul_(side)
        chosen = self._policy(code, memory.actions[row]).clamp_(lows, highs)
        if rng is not None:
            size = self._explore(code, chosen, rng)
        action.copy_(chosen.clamp_(lows, highs)).mul_(side)
        self.earned.reset()
        return size

    @rule(learns=False)
    def earn(self, reward: Finite) -> None:
        """One sample of the decision has passed."""
        self.earned.add(self.reward_scale * (reward - self.goal_reward))

    @rule
    def update(self, next_state: State, terminal: bool) -> float:
        """The decision has led to `next_state`. Learn from it and from some older ones, and return its TD error."""
        memory, row, earned = self.memory, self.memory.head(), self.earned
        if terminal:
            earned.add(self.reward_scale * (self.end_reward - self.goal_reward) / (1 - earned.gamma), True)
        self.features.encode(next_state, memory.next_codes[row])
        memory.keep(earned.total, earned.discount)
        self._admit(memory.codes[row])
        for replay in range(1 + self.replays):  # one call, so that it is compiled once
            error = self._learn(memory.draw() if replay else row, replay > 0)
            if not replay:
                td = error
        return td

    @rule
    def _learn(self, row: int, replayed: bool) -> float:
        """One step on a decision in memory, whose action was a. Returns its TD error.

            td = r + discount V(next) - V                               eq. 14
            V += critic_lr k td
            policy += actor_lr (k' sign(td) (a - mu) + pull (mu - policy))    eq. 22

        mu is the policy within its limits, and the weights k and k' are 1 unless td is negative.
        """
        memory, code = self.memory, self.memory.codes[row]
        next_code = memory.next_codes[row]
        ahead = clip(self._value(next_code, self._products(next_code)), self.least_value, self.greatest_value)
        products = self._products(code)
        value = self._value(code, products)
        td = float(memory.rewards[row] + memory.discounts[row] * ahead - value)
        wanted = self._policy(code, self.wanted)
        allowed = self.allowed.copy_(wanted).clamp_(memory.lows[row], memory.highs[row])
        noise = self.change.copy_(memory.actions[row]).sub_(allowed)
        critic_weight, actor_weight = self._weigh_bad(noise, value, replayed) if td < 0 else (1.0, 1.0)
        if critic_weight > 0:
            rate = 1 / (1 + memory.stored / self.lr_halves_after)
            change = noise.mul_(actor_weight * sign(td)).add_(allowed.sub_(wanted), alpha=self.pull)
            self._correct(code, products, rate * self.critic_lr * critic_weight * td, change.mul_(rate * self.actor_lr))
        return td

    @rule
    def _products(self, code: Tensor) -> Tensor:
        pair_products(code[-self.features.inputs :], self.products)
        return self.products

    @rule
    def _value(self, code: Tensor, products: Tensor) -> float:
        """The critic's estimate."""
        raise NotImplementedError

    @rule
    def _policy(self, code: Tensor, out: Tensor) -> Tensor:
        """Fill `out` with the action, before noise and limits."""
        raise NotImplementedError

    @rule
    def _correct(self, code: Tensor, products: Tensor, value_change: float, action_change: Tensor) -> None:
        """Normalised LMS: the least step of the weights that makes these changes."""

    @rule
    def _admit(self, code: Tensor) -> None:
        """Get ready to learn from the decision that has just ended."""

    @rule
    def _explore(self, code: Tensor, action: Tensor, rng: Generator) -> float:
        """Add noise to `action`, and return its size."""
        raise NotImplementedError

    @rule
    def _weigh_bad(self, noise: Tensor, value: float, replayed: bool) -> tuple[float, float]:
        """k and k' of a bad decision. One that the actor would no longer take says little about the present policy."""
        raise NotImplementedError
