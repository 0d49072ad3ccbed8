"""The high-level learner of Kimura & Kobayashi 1999, section 3.3."""

import math

from torch import Tensor, nn

from viatorch.checks import Finite, Fraction, NonNegative, checked
from viatorch.jit import Compilable, rule
from viatorch.layers.box_grid import BoxGrid

SAMPLES, SERIES, RETURN = range(3)


class BoxCritic(Compilable):
    """One value a box, learned from events: stays in a box that last any number of samples.

    Args:
        gamma: the discount a sample.
        lr: alpha_v of eq. 7.

    Shape:
        (..., in_features) -> (...)
    """

    @checked
    def __init__(
        self, grid: BoxGrid, *, gamma: Fraction = 0.98, lr: NonNegative = 0.1, initial_value: Finite = 0.0
    ) -> None:
        super().__init__()
        self.grid, self.gamma, self.lr = grid, gamma, lr
        self.values = nn.Parameter(grid.low.new_full((grid.num_boxes,), initial_value))
        self.event = nn.Buffer(grid.low.new_zeros(3))  # its samples, and the sums of eq. 6
        self.local = nn.Buffer(grid.low.new_zeros(grid.in_features), persistent=False)

    def forward(self, state: Tensor) -> Tensor:
        return self.values[self.grid(state)[0]]

    @rule
    def update(self, state: Tensor, rewards: Tensor, next_state: Tensor, terminal: bool = False) -> tuple[float, float]:
        """Learn from a whole event, with one reward a sample. Returns what `LocalLinearGaussian.update` takes."""
        box, next_box = self.grid.locate(state, self.local), self.grid.locate(next_state, self.local)
        self.reset()
        for i in range(len(rewards)):
            self.collect(float(rewards[i]))
        if len(rewards) == 0 or not math.isfinite(self.event[RETURN]):
            raise ValueError("rewards should be finite, and there should be at least one")
        return self.finish(box, next_box, terminal)

    @rule
    def reset(self) -> None:
        """Start an event."""
        self.event[SAMPLES] = self.event[SERIES] = self.event[RETURN] = 0.0

    @rule
    def collect(self, reward: float) -> None:
        """Add one sample's reward to the event."""
        series = 1 + self.gamma * float(self.event[SERIES])  # the inner sum of eq. 6
        self.event[SAMPLES] += 1
        self.event[SERIES] = series
        self.event[RETURN] += reward * series

    @rule
    def finish(self, box: int, next_box: int, terminal: bool) -> tuple[float, float]:
        """End the event. Returns its TD error and its mean discount."""
        samples = float(self.event[SAMPLES])
        discount = self.gamma * float(self.event[SERIES]) / samples
        ahead = 0.0 if terminal else float(self.values[next_box])
        td = float(self.event[RETURN]) / samples + discount * ahead - float(self.values[box])  # eq. 6
        self.values[box] += self.lr * td  # eq. 7
        self.reset()
        return td, discount
