"""How the models in a grid's boxes see a state."""

from typing import Literal

import torch
from torch import Tensor

from viatorch.checks import Count, Finite, Period, Positive, Whole, checked
from viatorch.jit import Constant, rule
from viatorch.layers.box_grid import BoxGrid
from viatorch.learners.replay.state_frame import Code, State, StateFrame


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
        self.inputs, self.code_size, self.constant = self.in_features + 1, self.in_features + 2, constant
        box, local = self.grid(self.origin)
        self.goal_box, self.goal_local = -1 if goal is None else int(box), Constant(local)

    def forward(self, state: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        offset, side = self.fold(state)
        box, local = self.grid(self.origin + offset)
        at_goal = (box == self.goal_box).unsqueeze(-1).to(offset)
        return box, torch.cat([local - at_goal * self.goal_local, (1 - at_goal) * self.constant], -1), side

    @rule
    def encode(self, state: State, code: Code) -> float:
        """`forward` for one state: fill `code`, and return the side."""
        side, local = self._fold(state), code[1:-1]
        code[0] = box = self.grid.locate(self.offsets.add_(self.origin), local)
        code[-1] = self.constant
        if box == self.goal_box:
            local.sub_(self.goal_local)
            code[-1] = 0.0
        return side
