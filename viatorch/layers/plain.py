"""The usual calls on paths, by arrays and kernels alone. A small call is mostly torch's overhead, which this skips.

Each gives None for any other call, and for a bad one: the general way then takes it, and names the fault.
"""

import math
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from viatorch.kernels import spline as kernels
from viatorch.layers import spline, spline_cpu

Array = np.ndarray

_DTYPES = {torch.float32: np.float32, torch.float64: np.float64}
_AT_REST = None, None, None, None


class PlainPath:
    """A path's coefficients, spans and times, with one batch dimension. `batch` and `dtype` are those of results."""

    def __init__(self, batch: tuple[int, ...], dtype: torch.dtype, curve: Array, spans: Array, times: Array) -> None:
        self.batch, self.dtype, self.curve, self.spans, self.times = batch, dtype, curve, spans, times

    def tensor(self, array: Array) -> Tensor:
        return torch.from_numpy(array if len(self.batch) == 1 else array.reshape(self.batch + array.shape[1:]))

    def evaluate(self, t: Tensor | float, order: int, grace: float) -> Tensor | None:
        """For one number, one row of times, or one row a path."""
        times = np.asarray(t if isinstance(t, float) else t.numpy(), np.float64, order="C")
        shape = times.shape
        if len(shape) > 1 and shape[:-1] != self.batch:
            return None
        times = times.reshape(len(self.times) if len(shape) > 1 else 1, shape[-1] if shape else 1)
        dims = self.curve.shape[3]
        out = np.empty((len(self.times), times.shape[1], dims), _DTYPES[self.dtype])
        finite = kernels.evaluate(order, grace, np.empty(times.shape[1]), self.curve, self.times, times, out)
        return torch.from_numpy(out.reshape(*self.batch, *shape[-1:], dims)) if finite else None

    def jerk_cost(self) -> Tensor:
        out = np.empty(len(self.spans))
        kernels.jerk_cost(self.curve, self.spans, out)
        return torch.from_numpy(out.reshape(self.batch).astype(_DTYPES[self.dtype], copy=False))

    def moved(self, knots: Tensor, start: Any, goal: Any) -> tuple[Tensor, Tensor] | None:
        """The coefficients and the knots after one reach between new ends. Each segment must be one piece."""
        dims = self.curve.shape[3]
        old = knots.numpy().reshape(len(self.curve), knots.shape[-2], dims)
        curve, new = self.curve.copy(), old.copy()
        for row, value in (0, start), (-1, goal):
            if value is not None:
                if (rows := _rows(value, self.batch, dims, self.dtype)) is None:
                    return None
                new[:, row] = rows
        finite = kernels.move(self.times, np.ascontiguousarray(old), new, curve)
        return (self.tensor(curve), self.tensor(new)) if finite else None


def _rows(value: Any, batch: tuple[int, ...], dims: int, dtype: torch.dtype) -> Array | None:
    """One vector for all paths or one for each, as (..., dims)."""
    if type(value) is Tensor and value.dtype is dtype and value.is_cpu and not value.requires_grad:
        value = value.numpy()
    elif type(value) is not np.ndarray or value.dtype != np.float64:
        return None
    return value if value.shape == (dims,) else value.reshape(-1, dims) if value.shape == (*batch, dims) else None


def plan(
    points: Tensor, durations: Tensor, ends: tuple[Any, ...], least_share: float
) -> tuple[PlainPath, Array, Array, list[int], bool] | None:
    """The path, its knots, the given values, their places, and whether an end moves. No gradient may be tracked."""
    shape, known = tuple(points.shape), points.dtype == durations.dtype and points.dtype in _DTYPES
    if not (known and type(points) is type(durations) is Tensor and durations.is_cpu and len(shape) > 1):
        return None
    batch, (count, dims) = shape[:-2], shape[-2:]
    if durations.shape != (*batch, count - 1) or not durations.numel() * dims:
        return None
    size, places, values = math.prod(batch), list[int](), list[tuple[int, Array]]()
    for place, end in zip((0, 1, 2 * count - 2, 2 * count - 1), ends, strict=True):
        if end is not None:
            if count > 2 and isinstance(end, str) and end == "free":
                continue
            if (value := _rows(end, batch, dims, points.dtype)) is None:
                return None
            values.append((len(places), value))
        places.append(place)
    knots, spans, times = np.empty((size, count, dims)), np.empty((size, count - 1)), np.empty((size, count))
    flat, rows = np.asarray(points.numpy(), float).ravel(), np.asarray(durations.numpy(), float, "C").reshape(size, -1)
    if not kernels.take(least_share, flat, rows, knots.ravel(), spans, times):
        return None
    curve, given = np.empty((size, count - 1, 6, dims)), np.zeros((size, len(places), dims))
    for row, value in values:
        given[:, row] = value
    if values and not np.isfinite(given).all():
        return None
    kernels.solve(*spline_cpu.system(count, dims, places), knots, spans, given, curve)
    return PlainPath(batch, points.dtype, curve, spans, times), knots, given, places, bool(values)


def sample(points: Tensor, durations: Any, t: Any, order: int) -> Tensor | None:
    """The path from rest to rest at `t`, as one step for autograd."""
    if not (type(t) is type(durations) is Tensor and t.dtype is points.dtype and t.is_cpu):
        return None
    if spline_cpu.is_plain(points, durations, t):
        planned = plan(points, durations, _AT_REST, spline.SHORTEST)
        return planned[0].evaluate(t, order, spline.GRACE[t.dtype]) if planned else None
    if torch.compiler.is_compiling() or not spline_cpu.kernels_apply(points):
        return None
    if not t.ndim or points.is_inference() or durations.is_inference():
        return None
    try:
        return _Sample.apply(points, durations, t, order)
    except _Unusual:
        return None


class _Unusual(Exception):
    """The call is one for the general way."""


class _Sample(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, points: Tensor, durations: Tensor, t: Tensor, order: int) -> Tensor:
        planned = plan(points, durations, _AT_REST, spline.BRIEF)  # a briefer segment may need `tie_repeats`
        if not planned or (values := planned[0].evaluate(t, order, spline.GRACE[t.dtype])) is None:
            raise _Unusual
        times = np.empty(values.shape[:-1])
        times[:] = t.numpy()
        ctx.save_for_backward(points, durations, t)
        ctx.state = planned[0], planned[3], times, order
        return values

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        path, places, t, order = ctx.state
        if not spline_cpu.backward_kernels_apply(grad):
            return *spline_cpu.backward_by_definition(
                partial(_definition, places, order), grad, *ctx.saved_tensors
            ), None
        (size, count), dims, samples = path.times.shape, grad.shape[-1], t.shape[-1]
        by_curve, by_times, by_t = np.zeros(path.curve.shape), np.zeros((size, count)), np.zeros((size, samples))
        arrays = (
            path.curve,
            path.times,
            t.reshape(by_t.shape),
            np.ascontiguousarray(grad.numpy()).reshape(size, samples, dims),
        )
        work = np.empty((2, samples))
        kernels.evaluate_backward(order, spline.GRACE[path.dtype], work, *arrays, by_curve, by_times, by_t)
        by_points, by_spans, by_given = (
            np.zeros((size, count, dims)),
            np.empty((size, count - 1)),
            np.empty((size, 4, dims)),
        )
        system = spline_cpu.system(count, dims, places)
        kernels.solve_backward(*system, path.spans, path.curve, by_curve, by_points, by_spans, by_given)
        by_spans[:, ::-1] += by_times[:, :0:-1].cumsum(1)
        return path.tensor(by_points), path.tensor(by_spans), path.tensor(by_t), None  # torch casts and sums them


def _definition(places: list[int], order: int, points: Tensor, durations: Tensor, t: Tensor) -> Tensor:
    spans, batch = durations.double(), durations.shape[:-1]
    curve = spline.solve(points.double(), spans, spans.new_zeros(*batch, 4, points.shape[-1]), places)
    times = pad(spans.cumsum(-1), (1, 0))
    return spline.evaluate(curve, times, t.double().expand(*batch, -1), order, spline.GRACE[t.dtype], t.dtype)
