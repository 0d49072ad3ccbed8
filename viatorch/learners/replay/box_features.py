"""How the models in a grid's boxes see a state."""

from typing import Literal

import torch
from torch import Tensor, nn

from viatorch.checks import Count, Finite, Period, Positive, Whole, checked
from viatorch.jit import rule
from viatorch.layers.box_grid import BoxGrid
from viatorch.learners.replay.state_frame import StateFrame


class BoxFeatures(StateFrame):
    """Turns a state into a code: its box's number, and then the inputs of that box's models.

    The inputs are those of Kimura & Kobayashi 1999, eq. 8: the local coordinates, in box widths, and a constant.

    Args:
        boxes, low, high, period: as in `BoxGrid`.
        constant: the last input.
        goal: a state at which every model gives zero. Its box measures from there, and has no constant.
        mirror, mirror_by: as in `StateFrame`.

    Shape:
        (..., features) -> the box (...), the inputs (..., features + 1), and the side (...): -1 where the state was
        mirrored, or else 1.
    """

    @checked
    def __init__(
        self,
        boxes: Count | list[Count],
        low: list[Finite],
        high: list[Finite],
        period: Period = None,
        *,
        constant: Positive = 0.6,
        goal: list[Finite] | None = None,
        mirror: list[Literal[1, -1]] | None = None,
        mirror_by: Whole = 0,
    ) -> None:
        super().__init__(low, high, period, goal, mirror, mirror_by)
        self.grid = BoxGrid(boxes, low, high, units="box", period=period, dtype=torch.float64)
        self.inputs, self.constant = self.in_features + 1, constant
        box, local = self.grid(self.origin)
        self.goal_box, self.goal_local = -1 if goal is None else int(box), nn.Buffer(local)
        self.folded = nn.Buffer(torch.zeros_like(local), persistent=False)

    def forward(self, state: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        offset, side = self.fold(state)
        box, local = self.grid(self.origin + offset)
        at_goal = (box == self.goal_box).unsqueeze(-1).to(state)
        return box, torch.cat([local - at_goal * self.goal_local, (1 - at_goal) * self.constant], -1), side

    @rule
    def encode(self, state: Tensor, code: Tensor) -> float:
        """`forward` for one state: fill `code`, and return the side."""
        flipped = self.is_flipped(state)
        for i in range(self.in_features):
            self.folded[i] = float(self.origin[i]) + self.offset(state, i, flipped)
        local = code[1 : self.inputs]
        box = self.grid.locate(self.folded, local)
        code[0], code[self.inputs] = box, self.constant
        if box == self.goal_box:
            local.add_(self.goal_local, alpha=-1.0)
            code[self.inputs] = 0.0
        return -1.0 if flipped else 1.0
