"""The smoothest path through via-points, as a differentiable layer."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from viatorch.checks import require_finite
from viatorch.layers import spline, spline_cpu
from viatorch.layers.arguments import Values, as_tensor, as_tensors, broadcast, expand, require_points, require_positive

_ENDS = ("start_velocity", "start_acceleration", "end_velocity", "end_acceleration")
_SHORTEST = 1e-13  # of the longest segment: below this share the solve has no correct digits left


class MinimumJerk(nn.Module):
    """The path through `points` that has the least integral of squared jerk (Miyamoto et al. 2004, appendix A).

    It has no parameters. Gradients of any order reach every argument, and batch shapes broadcast.

    Shape:
        - points: (..., N, D), the start, the via-points and the goal
        - durations: (..., N - 1), the time from each point to the next
        - t: (..., M), times since the start
        - output: (..., M, D)
    """

    def forward(self, points: Values, durations: Values, t: Values, order: int = 0) -> Tensor:
        """Position (order 0), velocity, acceleration or jerk (3) of the path that starts and ends at rest."""
        if not isinstance(points, Tensor):  # then the dtype may be that of t
            points, durations, t = as_tensors(points=points, durations=durations, t=t)
        return self.plan(points, durations)(t, order)

    def plan(
        self,
        points: Values,
        durations: Values,
        start_velocity: Values = None,
        start_acceleration: Values = None,
        end_velocity: Values = None,
        end_acceleration: Values = None,
    ) -> "MinimumJerkPath":
        """Solve once, to evaluate often. Each end condition broadcasts to (..., D); None is zero."""
        conditions = (start_velocity, start_acceleration, end_velocity, end_acceleration)
        given = {name: value for name, value in zip(_ENDS, conditions, strict=True) if value is not None}
        points, durations, *values = as_tensors(points=points, durations=durations, **given)
        given = dict(zip(given, values, strict=True))
        require_points(points)
        count, dims = points.shape[-2:]
        if durations.shape[-1:] != (count - 1,):
            raise ValueError(
                f"durations should have shape (..., {count - 1}) for {count} points, not {tuple(durations.shape)}"
            )
        require_positive("durations", durations, "segment", _SHORTEST)
        batch = broadcast("durations", durations.shape[:-1], points.shape[:-2])
        for name, value in given.items():
            batch = _per_dimension(name, value, batch, dims)
            require_finite(name, value)
        ends = points.new_zeros((*batch, 4, dims), dtype=torch.float64)
        if given:
            zero = ends[..., 0, :]
            ends = torch.stack([zero + given[name] if name in given else zero for name in _ENDS], -2)
        return MinimumJerkPath(expand(points, (*batch, count, dims)), expand(durations, (*batch, count - 1)), ends)


class MinimumJerkPath:
    """A batch of solved paths, from `MinimumJerk.plan` or `fit_via_points`.

    `points` (..., N, D) and `durations` (..., N - 1) are what it was planned from, with the whole batch shape.
    """

    def __init__(self, points: Tensor, durations: Tensor, ends: Tensor) -> None:
        self.points, self.durations, self._ends = points, durations, ends
        self._durations = durations.double()
        self._coefficients = spline_cpu.solve(points.double(), self._durations, ends)
        self._times = nn.functional.pad(self._durations.cumsum(-1), (1, 0))

    @property
    def times(self) -> Tensor:
        """When the path passes each point, (..., N)."""
        return self._times.to(self.points.dtype, copy=True)

    @property
    def duration(self) -> Tensor:
        """The total time, (...)."""
        return self._times[..., -1].to(self.points.dtype, copy=True)

    def __call__(self, t: Values, order: int = 0) -> Tensor:
        """Position (order 0), velocity, acceleration or jerk (3) at times (..., M), as (..., M, D).

        One number gives (..., D). Before the start and after the end, the path stands still at that end.
        """
        order = _order(order)
        t = as_tensor("t", t, self.points, "the path")
        require_finite("t", t)
        if t.ndim == 0:
            return self._evaluate(t[None], order)[..., 0, :]
        return self._evaluate(t, order)

    def _evaluate(self, t: Tensor, order: int) -> Tensor:
        own = self.durations.shape[:-1]
        batch = broadcast("t", t.shape[:-1], own)
        t = expand(t, (*batch, t.shape[-1]))
        if batch == own:
            return spline_cpu.evaluate(self._coefficients, self._times, t, order)
        # Batch dimensions that only `t` has are more times for the same path, so the path is not copied.
        extra = [i - len(batch) for i, size in enumerate((1,) * (len(batch) - len(own)) + own) if size != batch[i]]
        source, target = [i - 1 for i in extra], list(range(-len(extra) - 1, -1))
        t = t.movedim(source, target)
        folded = t.reshape(*own, math.prod(t.shape[-len(extra) - 1 :]))
        values = spline_cpu.evaluate(self._coefficients, self._times, folded, order)
        values = values.reshape(*t.shape, values.shape[-1])
        return values.movedim([i - 1 for i in target], [i - 1 for i in source]).contiguous()

    def jerk_cost(self) -> Tensor:
        """The integral of squared jerk, summed over the dimensions: (...)."""
        return spline.jerk_terms(self._coefficients, self._durations).square().sum((-3, -2, -1)).to(self.points.dtype)

    def peak(self, order: int) -> Tensor:
        """The exact largest absolute position (order 0), velocity, acceleration or jerk (3): (..., D)."""
        return self._peak(_order(order)).to(self.points.dtype)

    def _peak(self, order: int) -> Tensor:
        place = spline_cpu.locate_peak(self._coefficients, self._durations, order)
        return spline.peak(self._coefficients, self._durations, order, *place)

    def within(self, velocity: Values = None, acceleration: Values = None, jerk: Values = None) -> "MinimumJerkPath":
        """The same curve at the fastest uniform pace that keeps every dimension inside these limits.

        Each limit broadcasts to (..., D). The pace may be faster than now, and end velocities and accelerations scale
        with it. A path that does not move keeps its timing.
        """
        batch, (count, dims) = tuple(self.points.shape[:-2]), self.points.shape[-2:]
        stretches = []
        for order, (name, value) in enumerate([("velocity", velocity), ("acceleration", acceleration), ("jerk", jerk)]):
            if value is not None:
                limit = as_tensor(name, value, self.points, "the path")
                batch = _per_dimension(name, limit, batch, dims)
                require_positive(name, limit, "dimension")
                ratio = (self._peak(order + 1) / limit).amax(-1)
                stretches.append(torch.where(ratio > 0, ratio, 1.0) ** (1 / (order + 1)))
        if not stretches:
            raise ValueError("within needs at least one limit: velocity, acceleration or jerk")
        stretch = torch.stack([each.expand(batch) for each in stretches]).amax(0)[..., None]
        ends = self._ends / torch.stack([stretch, stretch**2, stretch, stretch**2], -2)
        durations = (self._durations * stretch).to(self.points.dtype)
        return MinimumJerkPath(expand(self.points, (*batch, count, dims)), durations, ends)

    def __repr__(self) -> str:
        return f"MinimumJerkPath(points={tuple(self.points.shape)}, dtype={self.points.dtype})"


def _order(order: int) -> int:
    if not isinstance(order, (int, np.integer)) or not 0 <= order <= 3:
        raise ValueError(f"order should be 0 (position), 1 (velocity), 2 (acceleration) or 3 (jerk), not {order!r}")
    return int(order)


def _per_dimension(name: str, value: Tensor, batch: tuple[int, ...], dims: int) -> tuple[int, ...]:
    """The batch shape once `value`, one number or one for each dimension, has joined it."""
    if value.ndim > 0 and value.shape[-1] not in (1, dims):
        raise ValueError(f"{name} should be a number or have shape (..., {dims}), not {tuple(value.shape)}")
    return broadcast(name, value.shape[:-1], batch)
