"""The compiled half of `ViaPointAction`: from one normalised action to a whole segment of samples."""

from typing import Annotated

import torch
from torch import Tensor, nn

from viatorch.jit import largest, rule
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
        self.action_size = self.via_size * (1 + tentative)
        self.action = nn.Buffer(self.low.new_zeros(self.action_size))
        rows = round(longest / dt) + 1
        self.samples = nn.Buffer(self.low.new_zeros(rows, dimensions))
        self.states = nn.Buffer(self.low.new_zeros(rows, self.shown * dimensions))
        self.clipped = nn.Buffer(torch.zeros(rows, dtype=torch.bool))

    @rule
    def rest_at(self, start: Annotated[Tensor, "dimensions"]) -> None:
        """Hold this scaled action, and show that in the first row of `states`."""
        self.reset()
        self.motion[self.order].copy_(start)
        self._show(self.states[0])

    @rule
    def play(self, action: Annotated[Tensor, "action_size"]) -> int:
        """`action` is (via-point..., duration), and then the same of the tentative one. Returns the samples played."""
        clipped, action = largest(action) > 1, self.action.copy_(action).clamp_(-1.0, 1.0)
        via, beyond = action[: self.via_size], action[-self.via_size :]
        self.begin(self._duration(via))
        for i in range(self.dimensions):
            self.head_for(i, float(via[i]), float(beyond[i]), self._duration(beyond) if self.looks_ahead else 0.0)
        count = self.length
        for k in range(count):
            clipped |= self.advance(self.samples[k])
            self.clipped[k] = clipped
            self._show(self.states[k])
        return count

    @rule
    def _duration(self, via: Tensor) -> float:
        return min(self.shortest + (float(via[-1]) + 1) / 2 * (self.longest - self.shortest), self.longest)

    @rule
    def _show(self, state: Tensor) -> None:
        """Derivatives are taken per mean duration, which brings them near the size of the action."""
        unit, n = 1.0, self.dimensions
        for k in range(self.shown):
            state[k * n : (k + 1) * n].copy_(self.motion[self.order + k]).mul_(unit)
            unit *= (self.shortest + self.longest) / 2
        if not self.looks_ahead:
            state.clamp_(-1.0, 1.0)
