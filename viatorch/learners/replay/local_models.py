"""A Gaussian network whose units hold linear models, as the boxes of Kimura & Kobayashi 1999 do."""

from typing import Any

import torch
from torch import Tensor, nn

from viatorch.jit import rule
from viatorch.kernels.gaussian import sparse_add_, sparse_dot
from viatorch.layers.agsbf import AGSBF

DAMPING = 1e-4  # bounds a normalised step where all the inputs vanish


class LocalModels(AGSBF):
    """An AGSBF whose outputs are coefficients. A model is a run of them from row `first` on, one for each input.

    Several models can share the units, and so the work of finding the basis.
    """

    def __init__(self, in_features: int, out_features: int, **options: Any) -> None:
        super().__init__(in_features, out_features, **options)
        self.inherited = nn.Buffer(self.radius.new_zeros(out_features), persistent=False)

    @rule
    def cover(self, place: Tensor) -> None:
        """Add a unit if none is near, with the coefficients that held there. Growth just stops at `max_units`."""
        if int(self.size[0]) < self.max_units and self.is_novel(place):
            for row in range(self.out_features):
                self.inherited[row] = self.output(place, row)
            unit = self.allocate(place)
            for row in range(self.out_features):
                self.weight[row, unit] = float(self.inherited[row])

    @rule
    def predict(self, place: Tensor, first: int, inputs: Tensor) -> float:
        """The units' models of `inputs`, blended by the basis at `place` (Miyamoto et al. 2004, eq. 17)."""
        slot, total = self.activate(place), 0.0
        blocks, basis = self.blocks[slot][: int(self.live[slot])], self.values[slot]
        for i in range(len(inputs)):
            total += float(inputs[i]) * sparse_dot(self.weight[first + i], blocks, basis)
        return total

    @rule
    def correct(self, place: Tensor, first: int, inputs: Tensor, change: float) -> None:
        """Normalised LMS: the least step of the weights that moves `predict` by `change`, damped near zero inputs."""
        step = change / (self.basis_norm(place) * float(torch.dot(inputs, inputs)) + DAMPING)
        slot = self.activate(place)
        blocks, basis = self.blocks[slot][: int(self.live[slot])], self.values[slot]
        for i in range(len(inputs)):
            sparse_add_(self.weight[first + i], blocks, basis, step * float(inputs[i]))
