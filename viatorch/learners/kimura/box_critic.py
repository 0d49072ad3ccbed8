"""The high-level learner of Kimura & Kobayashi 1999, section 3.3."""

from typing import Annotated

from torch import Tensor, nn

from viatorch.checks import Finite, Fraction, NonNegative, checked
from viatorch.jit import Compilable, Scalar, rule
from viatorch.layers.box_grid import BoxGrid

State = Annotated[Tensor, "grid.in_features"]
Box = Annotated[int, "grid.num_boxes"]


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
        self.samples, self.series, self.earned = Scalar(0.0), Scalar(0.0), Scalar(0.0)  # the event's sums in eq. 6
        self.local = nn.Buffer(grid.low.new_zeros(grid.in_features), persistent=False)

    def forward(self, state: Tensor) -> Tensor:
        return self.values[self.grid(state)[0]]

    @rule
    def update(
        self, state: State, rewards: Annotated[Tensor, "*samples"], next_state: State, terminal: bool = False
    ) -> tuple[float, float]:
        """Learn from a whole event, with one reward a sample. Returns what `LocalLinearGaussian.update` takes."""
        if len(rewards) == 0:
            raise ValueError("rewards should have at least one")
        self.reset()
        for reward in rewards:
            self.collect(float(reward))
        return self.finish(self.grid.locate(state, self.local), self.grid.locate(next_state, self.local), terminal)

    @rule(learns=False)
    def reset(self) -> None:
        """Start an event."""
        self.samples = self.series = self.earned = 0.0

    @rule(learns=False)
    def collect(self, reward: Finite) -> None:
        """Add one sample's reward to the event."""
        self.samples += 1
        self.series = 1 + self.gamma * self.series  # the inner sum of eq. 6
        self.earned += reward * self.series

    @rule
    def finish(self, box: Box, next_box: Box, terminal: bool) -> tuple[float, float]:
        """End the event. Returns its TD error and its mean discount."""
        if self.samples == 0:
            raise ValueError("an event should collect at least one reward")
        discount = self.gamma * self.series / self.samples
        ahead = 0.0 if terminal else float(self.values[next_box])
        td = self.earned / self.samples + discount * ahead - float(self.values[box])  # eq. 6
        self.values[box] += self.lr * td  # eq. 7
        self.reset()
        return td, discount
