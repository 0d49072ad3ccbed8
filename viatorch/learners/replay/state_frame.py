"""What local models may be told of a task's geometry: where its goal is, and what its mirror image is."""

from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from viatorch.checks import Finite, Period, Whole, checked, each_period, per_item
from viatorch.jit import OUT, Compilable, Constant, rule, wrap_
from viatorch.layers.arguments import read_features

State = Annotated[Tensor, "in_features"]
Code = Annotated[Tensor, "code_size", OUT]
MAX_FEATURES = 100  # a quadratic model has half their square in weights, in every unit or box


class StateFrame(Compilable):
    """Measures a state from an origin, and folds it onto one side of the task's mirror.

    Args:
        low, high, period: the usual range of each feature, and its period, as in a `PlantSpec`.
        goal: the origin. By default that is the middle of the range.
        mirror: the sign, 1 or -1, that each feature's offset takes in the task's mirror image...
        mirror_by: ...which stands in for each state that has a negative offset in this feature.
    """

    inputs: int  # of the models, at the end of a code
    code_size: int

    @checked
    def __init__(
        self,
        low: Annotated[list[Finite], Field(min_length=1, max_length=MAX_FEATURES)],
        high: list[Finite],
        period: Period,
        goal: list[Finite] | None,
        mirror: list[Literal[1, -1]] | None,
        mirror_by: Whole,
    ) -> None:
        super().__init__()
        self.in_features = count = len(low)
        lows, highs = (torch.tensor(v, dtype=torch.float64) for v in (low, per_item("high", high, count)))
        if not (highs > lows).all():
            raise ValueError(f"high should be above low, not {high} against {low}")
        signs = per_item("mirror", mirror or 1, count)
        if mirror and (mirror_by >= count or signs[mirror_by] > 0):
            raise ValueError(f"mirror_by should be a feature whose sign in mirror is -1, not {mirror_by}")
        self.mirrored, self.mirror_by = bool(mirror), mirror_by if mirror else 0
        self.span, self.signs = Constant(highs - lows, persistent=False), Constant(lows.new_tensor(signs))
        self.period = Constant(lows.new_tensor(each_period(period, count)))
        self.origin = Constant((lows + highs) / 2 if goal is None else lows.new_tensor(per_item("goal", goal, count)))
        self.offsets = nn.Buffer(torch.zeros_like(lows), persistent=False)

    def fold(self, state: Tensor) -> tuple[Tensor, Tensor]:
        """The offsets, (..., features), and the side, (...): -1 where the state was mirrored, or else 1."""
        offset = read_features("state", state, self.in_features, self.origin) - self.origin
        turns = (offset.detach() * torch.where(self.period > 0, 1 / self.period, 0) + 0.5).floor()
        offset = offset - turns * self.period
        flipped = (offset[..., self.mirror_by, None] < 0) & self.mirrored
        return torch.where(flipped, offset * self.signs, offset), 1 - 2 * flipped[..., 0].to(offset)

    @rule
    def _fold(self, state: Tensor) -> float:
        """`fold` for one state: fill `offsets`, and return the side."""
        offsets = wrap_(self.offsets.copy_(state).sub_(self.origin), self.period)
        if self.mirrored and offsets[self.mirror_by] < 0:
            offsets.mul_(self.signs)
            return -1.0
        return 1.0
