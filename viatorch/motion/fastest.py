"""The quickest path through points, inside limits on position, velocity, acceleration, jerk and speed."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from viatorch.kernels import quintic
from viatorch.layers.arguments import Values, as_points, as_tensor, between_graphs, broadcast, per_dimension, require
from viatorch.layers.conditions import in_order, read_conditions
from viatorch.layers.path import MinimumJerkPath
from viatorch.motion.limits import NAMES, Array, Request, admit
from viatorch.motion.route import Route, quickest_route

_MAX_SIZE = 4 * 10**6  # points times dimensions squared: the search then holds 2 to 4 GB


def fastest(
    points: Values,
    *,
    position: tuple[Values, Values] | None = None,
    velocity: Values = None,
    acceleration: Values = None,
    jerk: Values = None,
    speed: Values = None,
    **conditions: Any,
) -> MinimumJerkPath:
    """The quickest path through `points` (..., N, D), in order, that is inside the limits everywhere.

    Its acceleration is continuous. An impossible request is a `ValueError` that names the limit and the dimension.
    Batch shapes broadcast. No gradient reaches the arguments.

    Args:
        position: the lowest and the highest, each of which broadcasts to (..., D).
        velocity, acceleration, jerk: the largest size in each dimension, (..., D). None or inf is no limit.
        speed: the largest norm of the velocity, (...).
        conditions: those of `MinimumJerk.plan`, such as `start_velocity`. What is free is chosen for the least time.
    """
    if position is not None and not (hasattr(position, "__len__") and len(position) == 2):
        raise ValueError("position should be a pair: the lowest and the highest")
    low, high = (None, None) if position is None else position
    with torch.no_grad():
        return between_graphs(_fastest)(points, (low, high, velocity, acceleration, jerk, speed), conditions)


def _fastest(points: Values, limits: tuple[Values, ...], asked: dict[str, Any]) -> MinimumJerkPath:
    points = as_points(points, limits, asked)
    count, dims = points.shape[-2:]
    if count * dims**2 > _MAX_SIZE:
        raise ValueError(f"points has {count:,} points in {dims:,} dimensions: N * D * D may be at most {_MAX_SIZE:,}")
    low, high, speed = _read_limits(points, *limits)
    knots, conditions = read_conditions(points, speed.shape, *in_order("fastest", asked))
    batch, count = tuple(knots.shape[:-2]), knots.shape[-2]
    states, given = np.zeros((*batch, 2 * count, dims)), np.zeros((2 * count, dims), bool)
    states[..., conditions.places, :], given[conditions.places] = conditions.given.numpy(force=True), True
    places, rounding = knots.numpy(force=True), 2.0**-22 if points.dtype == torch.float32 else 1e-9
    if batch != speed.shape:
        low, high, speed = (np.broadcast_to(x, batch + x.shape[speed.ndim :]) for x in (low, high, speed))
    routes = []
    for item in np.ndindex(batch):
        moving = states[item].reshape(count, 2, dims), given.reshape(count, 2, dims)
        request = Request(places[item], *moving, low[item], high[item], float(speed[item]), conditions.closed)
        try:
            routes.append(quickest_route(admit(request, rounding)))
        except ValueError as error:
            raise ValueError(f"{error}, in batch item {list(item)}" if item else str(error)) from None
    *arrays, starts = _stack(routes, count - 1, dims)
    curve, spans = (torch.from_numpy(x.reshape(batch + x.shape[1:])).to(points.device) for x in arrays)
    return MinimumJerkPath(curve, spans, knots, conditions, points.dtype, starts)


def _read_limits(points: Tensor, *limits: Values) -> tuple[Array, Array, Array]:
    """The lowest and the highest values (..., 4, D) by order, and the speed (...), with the batch shape of all."""
    batch, dims, arrays = tuple(points.shape[:-2]), points.shape[-1], []
    for i, (name, value) in enumerate(zip(("position", *NAMES, "speed"), limits, strict=True)):
        if value is None:
            arrays.append(np.array(math.inf if i else -math.inf))
            continue
        limit = as_tensor(name, value, points, "points")
        batch = broadcast(name, limit.shape, batch) if name == "speed" else per_dimension(name, limit, batch, dims)
        arrays.append(limit.numpy(force=True))
        if name != "position" and not (arrays[-1] > 0).all():
            require(name, "positive", limit > 0, "entry" if name == "speed" else "dimension")
    high, speed = np.empty((*batch, 4, dims)), np.full(batch, arrays[5], float)
    for order in range(4):
        high[..., order, :] = arrays[order + 1]
    low = -high
    low[..., 0, :] = arrays[0]
    if not (ordered := low[..., 0, :] <= high[..., 0, :]).all():
        require("position", "a lowest value and then a highest", torch.from_numpy(ordered), "dimension")
    return low, high, speed


def _stack(routes: list[Route], segments: int, dims: int) -> tuple[Array, Array, list[int]]:
    """The routes as one batch, and the number of pieces before each knot. Pieces of no duration fill the gaps."""
    counts = np.max([np.ones(segments, int), *(own for _, _, own in routes)], 0)
    starts = [0, *counts.cumsum().tolist()]
    curves, spans = np.empty((len(routes), starts[-1], 6, dims)), np.zeros((len(routes), starts[-1]))
    for i, (curve, durations, own) in enumerate(routes):
        if len(curve) == starts[-1]:
            curves[i], spans[i] = curve, durations
            continue
        end = curve[-1].copy()
        end[:3] = [quintic.derivative(order, durations[-1], *curve[-1]) for order in range(3)]
        rank, own_count = np.arange(starts[-1]) - np.repeat(starts[:-1], counts), own.repeat(counts)
        curves[i] = np.concatenate([curve, end[None]])[
            (own.cumsum() - own).repeat(counts) + np.minimum(rank, own_count)
        ]
        spans[i, rank < own_count] = durations
    return curves, spans, starts
