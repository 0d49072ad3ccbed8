"""The smoothest path through via-points, as a differentiable layer."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from viatorch.checks import require_finite
from viatorch.layers import pace, spline, spline_cpu
from viatorch.layers.arguments import (
    Values,
    as_tensor,
    as_tensors,
    between_graphs,
    broadcast,
    expand,
    require,
    require_points,
    require_positive,
    same_shape,
)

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
        if not isinstance(points, Tensor):  # then the device may be that of t
            points = as_tensors(points=points, durations=durations, t=t)[0]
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
        share = require_positive("durations", durations, "segment", _SHORTEST)
        batch = broadcast("durations", durations.shape[:-1], points.shape[:-2])
        for name, value in given.items():
            batch = _per_dimension(name, value, batch, dims)
            require_finite(name, value)
        ends = points.new_zeros((*batch, 4, dims), dtype=torch.float64)
        if given:
            zero = ends[..., 0, :]
            ends = torch.stack([zero + given[name] if name in given else zero for name in _ENDS], -2)
        dtype, points = points.dtype, expand(points.to(torch.float64, copy=True), (*batch, count, dims))
        durations = expand(durations.to(torch.float64, copy=True), (*batch, count - 1))
        tied = spline.tie_repeats(points, durations) if share < spline.BRIEF and points.requires_grad else points
        coefficients = spline_cpu.solve(tied, durations, ends)
        return MinimumJerkPath(coefficients, points, durations, ends if given else None, dtype)


class MinimumJerkPath:
    """A batch of solved paths, from `MinimumJerk.plan` or `fit_via_points`.

    It never changes: it shares no memory with what it was planned from, or with what it returns.
    """

    def __init__(
        self, coefficients: Tensor, points: Tensor, durations: Tensor, ends: Tensor | None, dtype: torch.dtype
    ) -> None:
        self._coefficients, self._points, self._durations, self._ends = coefficients, points, durations, ends
        self._times, self._like = nn.functional.pad(durations.cumsum(-1), (1, 0)), points.new_empty(0, dtype=dtype)

    @property
    def points(self) -> Tensor:
        """The start, the via-points and the goal, (..., N, D)."""
        return self._points.to(self._like.dtype, copy=True)

    @property
    def durations(self) -> Tensor:
        """The time from each point to the next, (..., N - 1)."""
        return self._durations.to(self._like.dtype, copy=True)

    @property
    def times(self) -> Tensor:
        """When the path passes each point, (..., N)."""
        return self._times.to(self._like.dtype, copy=True)

    @property
    def duration(self) -> Tensor:
        """The total time, (...)."""
        return self._times[..., -1].to(self._like.dtype, copy=True)

    def __call__(self, t: Values, order: int = 0) -> Tensor:
        """Position (order 0), velocity, acceleration or jerk (3) at times (..., M), as (..., M, D).

        One number gives (..., D). Before the start and after the end, the path stands still at that end.
        """
        order = _order(order)
        t = as_tensor("t", t, self._like, "the path")
        require_finite("t", t)
        settings = order, max(spline.GRACE[t.dtype], spline.GRACE[self._like.dtype]), self._like.dtype
        if t.ndim == 0:
            return self._evaluate(t.double()[None], *settings)[..., 0, :]
        return self._evaluate(t.double(), *settings)

    def _evaluate(self, t: Tensor, *settings: Any) -> Tensor:
        own = self._times.shape[:-1]
        batch = broadcast("t", t.shape[:-1], own)
        t = expand(t, (*batch, t.shape[-1]))
        if same_shape(batch, own):
            return spline_cpu.evaluate(self._coefficients, self._times, t, *settings)
        # Batch dimensions that only `t` has are more times for the same path, so the path is not copied.
        extra = [i - len(batch) for i, size in enumerate((1,) * (len(batch) - len(own)) + own) if size != batch[i]]
        source, target = [i - 1 for i in extra], list(range(-len(extra) - 1, -1))
        t = t.movedim(source, target)
        folded = t.reshape(*own, math.prod(t.shape[-len(extra) - 1 :]))
        values = spline_cpu.evaluate(self._coefficients, self._times, folded, *settings)
        values = values.reshape(*t.shape, values.shape[-1])
        return values.movedim([i - 1 for i in target], [i - 1 for i in source]).contiguous()

    def jerk_cost(self) -> Tensor:
        """The integral of squared jerk, summed over the dimensions: (...)."""
        return spline.jerk_terms(self._coefficients, self._durations).square().sum((-3, -2, -1)).to(self._like.dtype)

    def peak(self, order: int) -> Tensor:
        """The exact largest absolute position (order 0), velocity, acceleration or jerk (3): (..., D)."""
        place = spline_cpu.locate_peak(self._coefficients, self._durations, order := _order(order))
        return spline.peak(self._coefficients, self._durations, order, *place).to(self._like.dtype)

    def within(self, velocity: Values = None, acceleration: Values = None, jerk: Values = None) -> "MinimumJerkPath":
        """The path at the fastest uniform pace that keeps every dimension inside these limits.

        Each limit broadcasts to (..., D), and inf is none. The pace may be faster than now. Given velocities and
        accelerations are kept, or a `ValueError` says that no pace can. If nothing limits the pace, it stays.
        """
        batch, (count, dims), limits = tuple(self._points.shape[:-2]), self._points.shape[-2:], {}
        for (order, name), value in zip(pace.NAMES.items(), (velocity, acceleration, jerk), strict=True):
            if value is not None:
                limit = as_tensor(name, value, self._like, "the path").double()
                batch = _per_dimension(name, limit, batch, dims)
                require(name, "positive", limit > 0, "dimension")
                # A float32 path that starts at 0.8 is on a limit of 0.8, and not over it.
                limits[order] = limit + (limit.to(self._like.dtype) - limit).nan_to_num(0, 0).relu().detach()
        if not limits:
            raise ValueError("within needs at least one limit: velocity, acceleration or jerk")
        points, durations = expand(self._points, (*batch, count, dims)), expand(self._durations, (*batch, count - 1))
        curve, ends = expand(self._coefficients, (*batch, count - 1, 6, dims)), self._ends
        if ends is None:
            stretch = pace.stretch_of_one_curve(curve, durations, limits)
        else:
            ends, is_velocity = expand(ends, (*batch, 4, dims)), ends.new_tensor([1, 0, 1, 0])[:, None]
            by_velocity = spline_cpu.solve(torch.zeros_like(points), durations, ends * is_velocity)
            by_acceleration = spline_cpu.solve(torch.zeros_like(points), durations, ends * (1 - is_velocity))
            parts = spline_cpu.solve(points, durations, torch.zeros_like(ends)), by_velocity, by_acceleration
            stretch = between_graphs(pace.stretch_of_parts)(parts, durations, limits)
            curve = pace.mix(parts, stretch)
        curve = curve / stretch[..., None, None, None] ** torch.arange(6, device=curve.device)[:, None]
        return MinimumJerkPath(curve, points, durations * stretch[..., None], ends, self._like.dtype)

    def __repr__(self) -> str:
        return f"MinimumJerkPath(points={tuple(self._points.shape)}, dtype={self._like.dtype})"


def _order(order: int) -> int:
    if not isinstance(order, (int, np.integer)) or not 0 <= order <= 3:
        raise ValueError(f"order should be 0 (position), 1 (velocity), 2 (acceleration) or 3 (jerk), not {order!r}")
    return int(order)


def _per_dimension(name: str, value: Tensor, batch: tuple[int, ...], dims: int) -> tuple[int, ...]:
    """The batch shape once `value`, one number or one for each dimension, has joined it."""
    if value.ndim > 0 and value.shape[-1] not in (1, dims):
        raise ValueError(f"{name} should be a number or have shape (..., {dims}), not {tuple(value.shape)}")
    return broadcast(name, value.shape[:-1], batch)
