"""A coarse grid of boxes over the state (Kimura & Kobayashi 1999, section 3.1)."""

import math
from typing import Annotated, Any, Literal

import torch
from torch import Tensor

from viatorch.checks import Count, Finite, Period, checked, each_period, per_item
from viatorch.jit import OUT, Compilable, Constant, StateError, rule, wrap
from viatorch.layers.arguments import read_features, require_digits

MAX_BOXES = 2**22


class BoxGrid(Compilable):
    """Finds the box that a state is in, and the state's place relative to that box's centre (eq. 4).

    A state outside the grid belongs to the nearest box.

    Args:
        boxes: how many along each feature: one number, or one a feature. There may be `MAX_BOXES` in all.
        low, high: the grid's corners.
        units: of the local coordinates: shares of the whole range (`normalised`, the paper's), `box` widths, or `si`,
            the state's own.
        period: one number, or one a feature. None or 0 means that the feature does not wrap.

    Shape:
        (..., in_features) -> the box's number (...), and the local coordinates (..., in_features).
    """

    @checked
    def __init__(
        self,
        boxes: Count | list[Count],
        low: list[Finite],
        high: list[Finite],
        *,
        units: Literal["normalised", "box", "si"] = "normalised",
        period: Period = None,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        counts, high = per_item("boxes", boxes, len(low)), per_item("high", high, len(low))
        self.in_features, self.num_boxes = len(low), math.prod(counts)
        if not low or any(a >= b for a, b in zip(low, high, strict=True)):
            raise ValueError(f"high should be above low in each feature, not {high} against {low}")
        if self.num_boxes > MAX_BOXES:
            raise ValueError(f"boxes makes {self.num_boxes:,} boxes, and the limit is {MAX_BOXES:,}")
        self.boxes = counts
        self.counts = Constant(torch.tensor(counts, device=device))
        self.low = Constant(torch.tensor(low, device=device, dtype=dtype))
        self.span = Constant(self.low.new_tensor(high) - self.low)
        corners = torch.tensor([low, high], dtype=torch.float64, device="cpu")
        require_digits("low or high", corners, self.low.dtype, corners.diff(dim=0) / corners.new_tensor(counts))
        self.period = Constant(self.low.new_tensor(each_period(period, len(low))))
        box_width = {"normalised": 1 / self.counts.to(self.low), "box": self.span**0, "si": self.span / self.counts}
        self.box_width = Constant(box_width[units])  # in local coordinates

    def extra_repr(self) -> str:
        return f"boxes={self.boxes}"

    def forward(self, state: Tensor) -> tuple[Tensor, Tensor]:
        offset = read_features("state", state, self.in_features, self.low, self.span / self.counts) - self.low
        turns = (offset.detach() - (self.span - self.period) / 2) * torch.where(self.period > 0, 1 / self.period, 0)
        place = (offset - turns.floor() * self.period) * (self.counts / self.span)
        cell = place.detach().clamp(min=0).minimum(self.counts - 1).long()
        strides = self.counts.flip(0).cumprod(0).flip(0) // self.counts
        return (cell * strides).sum(-1), (place - cell - 0.5) * self.box_width

    @rule(learns=False)
    def locate(self, state: Annotated[Tensor, "in_features"], local: Annotated[Tensor, "in_features", OUT]) -> int:
        """`forward` for one state: fills `local`, and returns the box's number."""
        box = 0
        for i in range(len(local)):
            count, span, offset = int(self.counts[i]), float(self.span[i]), float(state[i]) - float(self.low[i])
            if 0 < self.period[i] <= abs(2 * offset - span):
                offset = wrap(offset - span / 2, float(self.period[i])) + span / 2
            place = offset * (count / span)
            cell = int(min(place, count - 1.0)) if place > 0 else 0  # also if it is NaN
            local[i] = (place - (cell + 0.5)) * self.box_width[i]
            box = box * count + cell
        return box

    def check_state(self, tensors: dict[str, Any]) -> None:
        super().check_state(tensors)
        if tensors["counts"].tolist() != self.boxes:
            raise StateError(f"counts is {tensors['counts'].tolist()}, but the grid has {self.boxes} boxes")
