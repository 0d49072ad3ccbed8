"""Event-driven decisions on a grid of boxes (Kimura & Kobayashi 1999, section 3.2)."""

from torch import Tensor, nn

from viatorch.agents.agent import Agent
from viatorch.jit import Scalar, rule
from viatorch.layers.box_grid import BoxGrid
from viatorch.learners.counters import Countdown
from viatorch.plants import PlantSpec


class BoxAgent(Agent):
    """Decides when the state enters another box, or has stayed in one for `timeout` samples."""

    def __init__(self, plant: PlantSpec, grid: BoxGrid, timeout: int) -> None:
        super().__init__(plant)
        self.require_sizes(grid=(grid.in_features, plant.features))
        self.grid, self.timeout, self.clock = grid, timeout, Countdown(timeout)
        self.box, self.decided_in = Scalar(0, below=grid.num_boxes), Scalar(0, below=grid.num_boxes)
        self.local = nn.Buffer(self.action.new_zeros(plant.features))

    @rule
    def observe(self, state: Tensor) -> None:
        self.box = self.grid.locate(state, self.local)
        if self.box != self.decided_in:
            self.clock.expire()

    @rule
    def tick(self) -> bool:
        """Count one sample. Returns whether it starts an event."""
        self.decided_in = self.box
        return self.clock.tick()
