"""How local models see a state: where it lies among the units, and the inputs of their models."""

import math
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor

from viatorch.checks import Finite, Period, Whole, checked, per_item
from viatorch.jit import Constant, gather, rule
from viatorch.layers.agsbf import Radius
from viatorch.learners.replay.state_frame import Code, State, StateFrame


class LocalFeatures(StateFrame):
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
        mirror, mirror_by: as in `StateFrame`.

    Shape:
        (..., features) -> (..., places + inputs), and the side, (...): -1 where the state was mirrored, or else 1.
    """

    @checked
    def __init__(
        self,
        low: list[Finite],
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
        super().__init__(low, high, period, goal, mirror, mirror_by)
        count, span = self.in_features, self.span
        chosen = unit_features or list(range(count))
        if max(chosen) >= count:
            raise ValueError(f"unit_features should be among 0 to {count - 1}, not {chosen}")

        def given(name: str, value: float | list[float] | None, default: Tensor) -> Tensor:
            return Constant(default if value is None else span.new_tensor(per_item(name, value, len(default))))

        self.places, self.inputs = len(chosen), count + (goal is None)
        self.code_size = self.places + self.inputs
        self.unit_features = Constant(torch.tensor(chosen), below=count)
        self.radius = given("radius", radius, 0.045 * self.places * span[chosen])
        self.scale = given("scale", scale, span / 4)

    def place_period(self) -> list[float]:
        """The period of each coordinate of the place."""
        return (self.period[self.unit_features] / self.radius).tolist()

    def forward(self, state: Tensor) -> tuple[Tensor, Tensor]:
        offset, side = self.fold(state)
        constant = offset.new_ones(*offset.shape[:-1], self.inputs - self.in_features)
        parts = offset[..., self.unit_features] / self.radius, offset / torch.hypot(offset, self.scale), constant
        return torch.cat(parts, -1), side

    @rule
    def encode(self, state: State, code: Code) -> float:
        """`forward` for one state: fill `code`, and return the side."""
        side, inputs = self._fold(state), code[self.places :]
        gather(self.offsets, self.unit_features, code[: self.places]).div_(self.radius)
        inputs[-1] = 1.0  # the constant, if there is one
        for i in range(self.in_features):
            inputs[i] = self.offsets[i] / math.hypot(self.offsets[i], self.scale[i])
        return side
