"""The conventional Q-learning that Kimura & Kobayashi 1999 compare with, in section 4.2."""

import itertools

import torch
from numpy.random import Generator
from torch import Tensor, nn

from viatorch.agents.box_agent import DECIDED, NOW, BoxAgent
from viatorch.checks import Count, Fraction, NonNegative, checked
from viatorch.jit import rule
from viatorch.layers.box_grid import MAX_BOXES, BoxGrid
from viatorch.plants import Outcome, PlantSpec

RETURN, DISCOUNT = range(2)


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
        self.gamma, self.lr, self.epsilon = gamma, lr, epsilon
        corners = itertools.product(*zip(plant.action_low, plant.action_high, strict=True))
        self.corners = nn.Buffer(self.action.new_tensor(list(corners)))
        self.q = nn.Parameter(self.action.new_zeros(grid.num_boxes, len(self.corners)))
        self.choice = nn.Buffer(torch.zeros(1, dtype=torch.long))
        self.sums = nn.Buffer(self.action.new_zeros(2))

    @rule
    def reset(self) -> None:
        self.remaining[0] = 0

    @rule
    def best(self, box: int) -> tuple[int, bool]:
        """The greedy action, and whether all are equal."""
        q, best, tied = self.q[box], 0, True
        for i in range(1, len(q)):
            tied &= float(q[i]) == float(q[0])
            if q[i] > q[best]:
                best = i
        return best, tied

    @rule
    def act(self, state: Tensor, rng: Generator | None) -> bool:
        due = self.tick()
        if due:
            choice, tied = self.best(int(self.box[NOW]))
            if rng is not None:  # noqa: SIM102 (alone, so that Numba can prune it)
                if rng.random() < self.epsilon or tied:
                    choice = int(rng.random() * len(self.corners))
            self.choice[0], self.sums[RETURN], self.sums[DISCOUNT] = choice, 0.0, 1.0
            self.action.copy_(self.corners[choice])
        return due

    @rule
    def learn(self, state: Tensor, outcome: Outcome, over: bool) -> None:
        self.sums[RETURN] += float(self.sums[DISCOUNT]) * outcome.reward
        self.sums[DISCOUNT] *= 0.0 if outcome.terminated else self.gamma
        if over or self.due():
            box, choice, now = int(self.box[DECIDED]), int(self.choice[0]), int(self.box[NOW])
            ahead = float(self.sums[DISCOUNT]) * float(self.q[now, self.best(now)[0]])
            td = float(self.sums[RETURN]) + ahead - float(self.q[box, choice])
            self.q[box, choice] += self.lr * td
            self.note(td, self.epsilon)
