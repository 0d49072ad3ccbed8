"""The conventional Q-learning that Kimura & Kobayashi 1999 compare with, in section 4.2."""

import itertools

from numpy.random import Generator
from torch import Tensor, nn

from viatorch.agents.box_agent import BoxAgent
from viatorch.checks import Count, Fraction, NonNegative, checked
from viatorch.jit import Constant, Scalar, rule
from viatorch.layers.box_grid import MAX_BOXES, BoxGrid
from viatorch.learners.counters import DiscountedSum
from viatorch.plants import Outcome, PlantSpec


class QLearningAgent(BoxAgent):
    """Semi-Markov Q-learning over the corners of the action's range. It decides at the same events as Kimura's agent.

    It explores with probability `epsilon`, and wherever all actions look alike.
    """

    @checked
    def __init__(
        self,
        plant: PlantSpec,
        grid: BoxGrid,
        *,
        gamma: Fraction = 0.98,
        lr: NonNegative = 0.1,
        epsilon: Fraction = 0.02,
        timeout: Count = 100,
    ) -> None:
        super().__init__(plant, grid, timeout)
        if (entries := grid.num_boxes * 2**plant.actions) > 2 * MAX_BOXES:
            raise ValueError(f"grid and actions make {entries:,} Q-values, and the limit is {2 * MAX_BOXES:,}")
        self.lr, self.epsilon, self.earned = lr, epsilon, DiscountedSum(gamma)
        corners = itertools.product(*zip(plant.action_low, plant.action_high, strict=True))
        self.corners = Constant(self.action.new_tensor(list(corners)))
        self.q = nn.Parameter(self.action.new_zeros(grid.num_boxes, len(self.corners)))
        self.choice = Scalar(0, below=len(self.corners))

    @rule
    def reset(self) -> None:
        self.clock.expire()

    @rule
    def act(self, state: Tensor, rng: Generator | None) -> bool:
        due = self.tick()
        if due:
            q = self.q[self.box]
            self.choice = int(q.argmax())
            if rng is not None:  # noqa: SIM102 (alone, so that Numba can prune it)
                if rng.random() < self.epsilon or q.min() == q[self.choice]:
                    self.choice = int(rng.random() * len(q))
            self.action.copy_(self.corners[self.choice])
            self.earned.reset()
        return due

    @rule
    def learn(self, state: Tensor, outcome: Outcome, over: bool) -> None:
        """At an event's end, Q += lr (its discounted rewards + its discount * max Q(next) - Q)."""
        self.earned.add(outcome.reward, outcome.terminated)
        if over or self.clock.due():
            q = self.q[self.decided_in]
            td = float(self.earned.total + self.earned.discount * self.q[self.box].max() - q[self.choice])
            q[self.choice] += self.lr * td
            self.note(td, self.epsilon)
