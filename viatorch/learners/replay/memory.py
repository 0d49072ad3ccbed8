"""A memory of the latest decisions, to learn from again."""

import math

import torch
from torch import nn

from viatorch.checks import Count, checked
from viatorch.jit import Compilable, rule

GOLDEN = (math.sqrt(5) - 1) / 2
STORED, DRAWN = range(2)


class ReplayMemory(Compilable):
    """A ring of decisions. Write the next one into row `head()` of each buffer, and then call `keep()`.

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
        self.counts = nn.Buffer(torch.zeros(2, dtype=torch.long))

    @rule
    def stored(self) -> int:
        """How many decisions were ever kept."""
        return int(self.counts[STORED])

    @rule
    def head(self) -> int:
        return self.stored() % len(self.rewards)

    @rule
    def keep(self) -> None:
        self.counts[STORED] += 1

    @rule
    def draw(self) -> int:
        """A kept row. Steps of the golden ratio visit them all evenly, and need no random numbers."""
        self.counts[DRAWN] += 1
        return int(int(self.counts[DRAWN]) * GOLDEN % 1 * min(self.stored(), len(self.rewards)))
