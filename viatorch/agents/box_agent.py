"""Event-driven decisions on a grid of boxes (Kimura & Kobayashi 1999, section 3.2)."""

import torch
from torch import Tensor, nn

from viatorch.agents.agent import Agent
from viatorch.jit import rule
from viatorch.layers.box_grid import BoxGrid
from viatorch.plants import PlantSpec

NOW, DECIDED = range(2)


class BoxAgent(Agent):
    """Decides when the state enters another box, or has stayed in one for `timeout` samples."""

    def __init__(self, plant: PlantSpec, grid: BoxGrid, timeout: int) -> None:
        super().__init__(plant)
        self.require_sizes(grid=(grid.in_features, plant.features))
        self.grid, self.timeout = grid, timeout
        self.box = nn.Buffer(torch.zeros(2, dtype=torch.long))  # the box now, and that of the last decision
        self.remaining = nn.Buffer(torch.zeros(1, dtype=torch.long))
        self.local = nn.Buffer(self.action.new_zeros(plant.features))

    @rule
    def observe(self, state: Tensor) -> None:
        self.box[NOW] = box = self.grid.locate(state, self.local)
        if box != self.box[DECIDED]:
            self.remaining[0] = 0

    @rule
    def due(self) -> bool:
        """Whether the event is over."""
        return int(self.remaining[0]) == 0

    @rule
    def tick(self) -> bool:
        """Count one sample. Returns whether it starts an event."""
        due = self.due()
        if due:
            self.box[DECIDED], self.remaining[0] = int(self.box[NOW]), self.timeout
        self.remaining[0] -= 1
        return due
