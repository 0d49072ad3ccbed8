"""How local models see a state: where it lies among the units, and the inputs of their models."""

import math
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from viatorch.checks import Finite, Period, Whole, checked, per_item, require_features
from viatorch.jit import Compilable, rule, wrap
from viatorch.layers.agsbf import Radius

MAX_FEATURES = 100  # a quadratic model has half their square in weights, in every unit


class LocalFeatures(Compilable):
    """Turns a state into a code: its place among the units, in radii, and then the inputs of the units' models.

    An input is a feature's offset u from the origin, in units of `scale`, squashed to u / sqrt(1 + u^2). The origin is
    `goal`, or else the middle of the range.

    Args:
        low, high, period: the usual range of each feature, and its period, as in a `PlantSpec`.
        unit_features: the features that the units spread over. By default, all.
        radius: the units' radius in each of those. By default 4.5% of its range for each feature that they spread over,
            so that more features do not need ever more units.
        scale: by default, a quarter of each feature's range.
        goal: a state at which every model gives zero. Without one, a constant 1 is the last input.
        mirror: the sign, 1 or -1, that each feature's offset takes in the task's mirror image...
        mirror_by: ...which stands in for each state that has a negative offset in this feature.

    Shape:
        (..., features) -> (..., places + inputs), and the side, (...): -1 where the state was mirrored, or else 1.
    """

    @checked
    def __init__(
        self,
        low: Annotated[list[Finite], Field(min_length=1, max_length=MAX_FEATURES)],
        high: list[Finite],
        period: Period = None,
        *,
        unit_features: Annotated[list[Whole], Field(min_length=1)] | None = None,
        radius: Radius | None = None,
        scale: Radius | None = None,
        goal: list[Finite] | None = None,
        mirror: list[Literal[1, -1]] | None = None,
        mirror_by: Whole = 0,
    ) -> None:
        super().__init__()
        self.in_features = count = len(low)
        lows, highs = (torch.tensor(v, dtype=torch.float64) for v in (low, per_item("high", high, count)))
        span, chosen = highs - lows, unit_features or list(range(count))
        if not (span > 0).all():
            raise ValueError(f"high should be above low, not {high} against {low}")
        if max(chosen) >= count:
            raise ValueError(f"unit_features should be among 0 to {count - 1}, not {chosen}")
        signs = per_item("mirror", mirror or 1, count)
        if mirror and (mirror_by >= count or signs[mirror_by] > 0):
            raise ValueError(f"mirror_by should be a feature whose sign in mirror is -1, not {mirror_by}")

        def given(name: str, value: float | list[float] | None, default: Tensor) -> Tensor:
            return nn.Buffer(default if value is None else span.new_tensor(per_item(name, value, len(default))))

        self.places, self.inputs = len(chosen), count + (goal is None)
        self.mirrored, self.mirror_by = bool(mirror), mirror_by if mirror else 0
        self.unit_features, self.signs = nn.Buffer(torch.tensor(chosen)), nn.Buffer(span.new_tensor(signs))
        self.period = nn.Buffer(span.new_tensor([p or 0.0 for p in per_item("period", period, count)]))
        self.origin = given("goal", goal, (lows + highs) / 2)
        self.radius = given("radius", radius, 0.045 * self.places * span[chosen])
        self.scale = given("scale", scale, span / 4)

    def place_period(self) -> list[float]:
        """The period of each coordinate of the place."""
        return (self.period[self.unit_features] / self.radius).tolist()

    def forward(self, state: Tensor) -> tuple[Tensor, Tensor]:
        require_features("state", state, self.in_features, self.origin)
        offset = state - self.origin
        turns = (offset.detach() * torch.where(self.period > 0, 1 / self.period, 0) + 0.5).floor()
        offset = offset - turns * self.period
        flipped = (offset[..., self.mirror_by, None] < 0) & self.mirrored
        offset = torch.where(flipped, offset * self.signs, offset)
        constant = state.new_ones(*state.shape[:-1], self.inputs - self.in_features)
        parts = offset[..., self.unit_features] / self.radius, offset / torch.hypot(offset, self.scale), constant
        return torch.cat(parts, -1), 1 - 2 * flipped[..., 0].to(state)

    @rule
    def encode(self, state: Tensor, code: Tensor) -> float:
        """`forward` for one state: fill `code`, and return the side."""
        flipped = self.mirrored and self.offset(state, self.mirror_by, False) < 0
        for k in range(self.places):
            code[k] = self.offset(state, int(self.unit_features[k]), flipped) / float(self.radius[k])
        for i in range(self.in_features):
            offset = self.offset(state, i, flipped)
            code[self.places + i] = offset / math.hypot(offset, float(self.scale[i]))
        if self.inputs > self.in_features:
            code[self.places + self.in_features] = 1.0
        return -1.0 if flipped else 1.0

    @rule
    def offset(self, state: Tensor, i: int, flipped: bool) -> float:
        offset, period = float(state[i]) - float(self.origin[i]), float(self.period[i])
        if period > 0:
            offset = wrap(offset, period)
        return offset * float(self.signs[i]) if flipped else offset
