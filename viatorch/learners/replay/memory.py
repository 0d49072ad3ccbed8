"""A memory of the latest decisions, to learn from again."""

import math

import torch
from torch import nn

from viatorch.checks import Count, Finite, checked
from viatorch.jit import Compilable, Scalar, rule

GOLDEN = (math.sqrt(5) - 1) / 2


class ReplayMemory(Compilable):
    """A ring of decisions. Write the next one into row `head()`, and then `keep` it.

    - `codes`, `next_codes`: (capacity, code_size), the states before and after the decision.
    - `actions`, `lows`, `highs`: (capacity, actions), what was done, and the limits that held.
    - `rewards`, `discounts`: (capacity,), what it earned, and the weight of the value after it.
    """

    @checked
    def __init__(self, capacity: Count, code_size: Count, actions: Count) -> None:
        super().__init__()

        def zeros(*shape: int) -> torch.Tensor:
            return nn.Buffer(torch.zeros(capacity, *shape, dtype=torch.float64))

        self.codes, self.next_codes = zeros(code_size), zeros(code_size)
        self.actions, self.lows, self.highs = zeros(actions), zeros(actions), zeros(actions)
        self.rewards, self.discounts = zeros(), zeros()
        self.stored, self.drawn = Scalar(0, below=2**62), Scalar(0, below=2**62)  # how many, ever

    @rule
    def head(self) -> int:
        return self.stored % len(self.rewards)

    @rule
    def keep(self, reward: Finite, discount: Finite) -> None:
        self.rewards[self.head()], self.discounts[self.head()] = reward, discount
        self.stored += 1

    @rule
    def draw(self) -> int:
        """A kept row. Steps of the golden ratio visit them all evenly, and need no random numbers."""
        self.drawn += 1
        return int(self.drawn * GOLDEN % 1 * min(self.stored, len(self.rewards)))
