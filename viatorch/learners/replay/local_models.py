"""A Gaussian network whose units hold linear models, as the boxes of Kimura & Kobayashi 1999 do."""

from typing import Annotated

import torch
from torch import Tensor

from viatorch.checks import Finite
from viatorch.jit import rule
from viatorch.layers.agsbf import AGSBF
from viatorch.layers.gaussian_units import Input

Inputs = Annotated[Tensor, "*inputs"]
DAMPING = 1e-4  # bounds a normalised step where all the inputs vanish


class LocalModels(AGSBF):
    """An AGSBF whose outputs are coefficients. A model is a run of them from row `first` on, one for each input.

    Several models can share the units, and so the work of finding the basis.
    """

    @rule
    def cover(self, place: Input) -> None:
        """Add a unit if none is near, with the coefficients that held there. Growth just stops at `max_units`."""
        if self.size[0] < self.max_units and self.is_novel(place):
            self.allocate(place, self.evaluate(place, self.scratch))

    @rule(learns=False)
    def predict(self, place: Input, first: int, inputs: Inputs) -> float:
        """The units' models of `inputs`, blended by the basis at `place` (Miyamoto et al. 2004, eq. 17)."""
        return float(torch.dot(self.evaluate(place, self.scratch[: len(inputs)], first), inputs))

    @rule
    def correct(self, place: Input, first: int, inputs: Inputs, change: Finite) -> None:
        """Normalised LMS: the least step of the weights that moves `predict` by `change`, damped near zero inputs."""
        step = change / (self.index.norm(place) * float(torch.dot(inputs, inputs)) + DAMPING)
        self.add_basis(place, inputs, alpha=step, first=first)
