"""The compiled half of `ViaPointAction`: from one normalised action to a whole segment of samples."""

import torch
from torch import Tensor, nn

from viatorch.jit import clip, rule
from viatorch.motion.planner import Drives, Planner

ROUNDING = 1e-9  # a curve that ends on a bound may pass it by this much, and not count as clipped


class SegmentPlanner(Planner):
    """A planner whose via-points are values of the action that it drives, scaled to [-1, 1].

    `play` fills one row a sample of `samples` (the scaled action), `states` (the driven quantity and, if they can
    be other than zero at a via-point, its derivatives) and `clipped` (whether anything has been so far).
    """

    def __init__(
        self, dimensions: int, dt: float, drives: Drives, shortest: float, longest: float, tentative: bool
    ) -> None:
        super().__init__(dimensions, dt, drives=drives, low=-1 - ROUNDING, high=1 + ROUNDING)
        self.shortest, self.longest, self.looks_ahead = shortest, longest, tentative
        self.shown = 3 - self.order if tentative else 1
        rows = round(longest / dt) + 1
        self.samples = nn.Buffer(self.low.new_zeros(rows, dimensions))
        self.states = nn.Buffer(self.low.new_zeros(rows, self.shown * dimensions))
        self.clipped = nn.Buffer(torch.zeros(rows, dtype=torch.bool))

    @rule
    def rest_at(self, start: Tensor) -> None:
        """Hold this scaled action, and show that in the first row of `states`."""
        self.reset()
        for i in range(self.dimensions):
            self.motion[self.order, i] = float(start[i])
        self.show(self.states[0])

    @rule
    def play(self, action: Tensor) -> int:
        """`action` is (via-point..., duration), and then the same of the tentative one. Returns the samples played."""
        size, clipped = self.dimensions + 1, False
        for i in range(len(action)):
            clipped |= abs(float(action[i])) > 1
            action[i] = clip(float(action[i]), -1.0, 1.0)
        last = len(action) - size  # without a tentative via-point, this one stands in and is not used
        self.begin(self.duration(float(action[size - 1])))
        t2 = self.duration(float(action[last + size - 1])) if self.looks_ahead else 0.0
        for i in range(self.dimensions):
            self.head_for(i, float(action[i]), float(action[last + i]), t2)
        count = int(self.clock[1])
        for k in range(count):
            clipped |= self.advance(self.samples[k])
            self.clipped[k] = clipped
            self.show(self.states[k])
        return count

    @rule
    def duration(self, scaled: float) -> float:
        return min(self.shortest + (scaled + 1) / 2 * (self.longest - self.shortest), self.longest)

    @rule
    def show(self, state: Tensor) -> None:
        """Derivatives are taken per mean duration, which brings them near the size of the action."""
        unit = 1.0
        for k in range(self.shown):
            for i in range(self.dimensions):
                value = unit * float(self.motion[self.order + k, i])
                state[k * self.dimensions + i] = value if self.looks_ahead else clip(value, -1.0, 1.0)
            unit *= (self.shortest + self.longest) / 2
