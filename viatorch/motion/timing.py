"""The timing of given via-points that has the least jerk.

The unknowns are the logarithms of the durations, scaled to a mean duration of 1. Closely spaced via-points make the
problem too stiff for gradient descent, so this is Newton's method with Levenberg-Marquardt damping. With each
via-point's velocity and acceleration as further unknowns the Hessian is block tridiagonal: a step takes linear time.
Where the dimensions are many and the points few, a dense Hessian in the durations alone is smaller.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from viatorch.kernels import quintic
from viatorch.layers import spline
from viatorch.layers.arguments import Values, as_points, as_tensor, between_graphs, broadcast, require_positive
from viatorch.layers.conditions import Conditions, in_order, read_conditions
from viatorch.layers.tridiagonal import solve_tridiagonal

Invert = Callable[[Tensor], Tensor]

# The objective is log(jerk cost) + _BARRIER * mean(1 / duration). A repeated point, whose best duration can be zero,
# then gets about a millionth of the mean.
_BARRIER = 5e-12
_FLOOR = 1e-18  # is added to the cost, which free ends can bring to zero
_MAX_STEPS = 300
_UNIT_CURVES = quintic.coefficients(*[*np.eye(5), 1.0])  # one for each of (d, v0, a0, v1, a1), with a duration of 1
_UNIT_TERMS = [
    (weight**0.5 * quintic.derivative(3, node, 0, 0, 0, *_UNIT_CURVES)).tolist()
    for node, weight in zip(*quintic.GAUSS, strict=True)
]


def optimize_timing(points: Values, duration: Values, **conditions: Any) -> Tensor:
    """Split a total duration between the segments so that the path has the least jerk.

    It takes the conditions of `MinimumJerk.plan`, and pauses come on top of `duration`. The result is differentiable,
    to second order, in every argument. Batch shapes broadcast.

    Shape:
        - points: (..., N, D)
        - duration: a number or (...)
        - output: (..., N - 1), or (..., N) for a loop
    """
    return between_graphs(_optimize_timing)(points, duration, conditions)


def _optimize_timing(points: Values, duration: Values, asked: dict[str, Any]) -> Tensor:
    points = as_points(points, duration, asked)
    duration = as_tensor("duration", duration, points, "points")
    require_positive("duration", duration)
    knots, conditions = read_conditions(points, points.shape[:-2], *in_order("optimize_timing", asked))
    batch, (count, dims) = broadcast("duration", duration.shape, knots.shape[:-2]), knots.shape[-2:]
    # A problem is the knots and then the given values, in units of its own size and of the mean duration.
    knots, given = knots - knots[..., :1, :], conditions.given
    if conditions.moving:
        orders = given.new_tensor([1 + place % 2 for place in conditions.places])[:, None]
        knots = knots.expand(*batch, count, dims)
        given = given * (duration.double()[..., None, None] / (count - 1)) ** orders
    problems = torch.cat([knots, given], -2).reshape(-1, count + len(conditions.places), dims)
    size = problems.detach().abs().amax((1, 2), keepdim=True)
    matters = (size > 0) & (problems.shape[1] > 3)  # a parabola meets any three conditions, with no jerk at any timing
    stand_in = pad(torch.eye(count, dims, device=size.device).cumsum(0).cumsum(0), (0, 0, 0, len(conditions.places)))
    problems = torch.where(matters, problems / torch.where(matters, size, 1.0), stand_in)
    conditions = conditions._replace(given=torch.empty(0), pauses={}, period=None)
    logs = _Search.apply(problems.detach(), partial(_minimize, conditions=conditions))
    problems = torch.cat([spline.tie_repeats(problems[:, :count], logs.exp()), problems[:, count:]], 1)
    # At a minimum a Newton step does not move, but its derivative is the minimum's. Two give the second as well.
    for _ in range(2):
        logs = _normalize(logs + _newton_step(problems, conditions, logs, None).nan_to_num(0.0).clamp(-1e-3, 1e-3))
    shares = torch.where(matters[:, 0], logs, 0.0).softmax(-1)  # an even split where the timing does not matter
    return (duration[..., None] * shares.reshape(*knots.shape[:-2], count - 1)).to(points.dtype)


class _Search(torch.autograd.Function):
    """A search, which branches on values, in a form that `torch.vmap` can batch."""

    @staticmethod
    def forward(problems: Tensor, search: Callable[[Tensor], Tensor]) -> Tensor:
        return search(problems)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Tensor) -> None:
        ctx.mark_non_differentiable(output)

    @staticmethod
    def vmap(info: Any, in_dims: tuple[int, None], problems: Tensor, search: Any) -> tuple[Tensor, int]:
        problems = problems.movedim(in_dims[0], 0)
        return _Search.apply(problems.flatten(0, 1), search).unflatten(0, problems.shape[:2]), 0


def _minimize(problems: Tensor, conditions: Conditions) -> Tensor:
    """The best log durations for a batch of problems. Each stops when it has converged."""
    count = problems.shape[1] - len(conditions.places)
    lengths = problems[:, :count].diff(dim=1).norm(dim=-1)
    logs = _normalize((lengths + 1e-9 + problems[:, count:].norm(dim=(1, 2))[:, None] / count).log() / 2)
    cost, damping = _objective(problems, conditions, logs), torch.full_like(lengths[:, 0], 0.1)
    active = torch.arange(len(problems), device=problems.device)
    for _ in range(_MAX_STEPS):
        step = _newton_step(problems[active], conditions, logs[active], damping[active, None])
        trial = _normalize(logs[active] + step)
        trial_cost = _objective(problems[active], conditions, trial)
        better = trial_cost < cost[active]
        settled = (step.abs().amax(-1) < 1e-4) & (damping[active] < 1e-2)
        logs[active[better]], cost[active[better]] = trial[better], trial_cost[better]
        damping[active] *= torch.where(better, 0.2, 4.0)
        active = active[~settled & (damping[active] < 1e6)]
        if len(active) == 0:
            break
    return logs


def _normalize(logs: Tensor) -> Tensor:
    return logs.log_softmax(-1) + math.log(logs.shape[-1])


def _solve(problems: Tensor, conditions: Conditions, durations: Tensor) -> Tensor:
    count = durations.shape[-1] + 1
    return conditions.solve(problems[:, :count], durations, problems[:, count:])


def _objective(problems: Tensor, conditions: Conditions, logs: Tensor) -> Tensor:
    durations = logs.exp()
    cost = spline.jerk_cost(_solve(problems, conditions, durations), durations)
    return (cost + _FLOOR).log() + _BARRIER * (1 / durations).mean(-1)


def _newton_step(problems: Tensor, conditions: Conditions, logs: Tensor, damping: Tensor | None) -> Tensor:
    """The change in `logs` (B, S) that keeps the total time, or NaN where a damped Hessian is not definite."""
    h, count, dims = logs.exp(), logs.shape[1] + 1, problems.shape[2]
    coefficients = _solve(problems, conditions, h)
    terms = spline.jerk_terms(coefficients, h)  # (B, S, 3, D)

    # terms = slopes @ state, where state is (d, v0, a0, v1, a1), and each slope is a constant times a power of h.
    constants, powers = h.new_tensor(_UNIT_TERMS), h.new_tensor(quintic.POWERS)[:, None]
    slopes = constants * h[..., None, None] ** powers.T  # (B, S, 3, 5)
    ends = [quintic.derivative(order, h[..., None], *coefficients.unbind(2)) for order in (1, 2)]
    state = torch.stack([problems[:, :count].diff(dim=1), *coefficients.unbind(2)[1:3], *ends], 2)  # (B, S, 5, D)
    first, second = slopes @ (powers * state), slopes @ (powers**2 * state)  # derivatives of terms in log h

    # Half the gradient and Hessian of each segment's cost, in its log h and in the (v, a) of its two ends.
    costs = terms.square().sum((2, 3))
    barrier = _BARRIER * (costs.mean(-1, keepdim=True) + _FLOOR) / (2 * h)
    gradient = (terms * first).sum((2, 3)) - barrier
    price = -gradient.mean(-1, keepdim=True) * h  # on time, at which the total is as it should be
    curvature = (first**2 + terms * second).sum((2, 3)) + price + barrier
    if damping is not None:
        curvature = curvature + damping * (price.abs() + costs + barrier)
    mixed = (slopes.mT @ first + powers * (slopes.mT @ terms))[:, :, 1:]  # (B, S, 4, D)
    free = torch.ones(2 * count, dtype=torch.bool, device=h.device)
    free[conditions.places] = False
    free, stiffness = free.unfold(0, 4, 2), (slopes.mT @ slopes)[..., 1:, 1:]
    stiffness = torch.where(free[:, None] & free[..., None], stiffness, torch.eye(4, dtype=h.dtype, device=h.device))
    system = curvature, mixed * free[..., None], stiffness, torch.stack([-gradient - price, h], -1)
    invert = _invert if damping is None else _invert_definite
    solve = _solve_dense if count < 4 * dims**2 else _solve_banded  # whichever holds fewer numbers
    step, by_price = solve(*system, invert, conditions.closed).unbind(-1)
    return step - by_price * ((h * step).sum(-1) / (h * by_price).sum(-1))[:, None]


def _solve_dense(
    curvature: Tensor, mixed: Tensor, stiffness: Tensor, right: Tensor, invert: Invert, closed: bool
) -> Tensor:
    """Eliminate the velocities and accelerations, whose stiffness all dimensions share. S^2 numbers are left."""
    batch, count = curvature.shape
    size = 2 * count if closed else 2 * count + 2
    places = torch.arange(2 * count + 2, device=right.device).unfold(0, 4, 2) % size
    cells, places = (places[..., None] * size + places[:, None]).flatten(), places.flatten()
    whole = stiffness.new_zeros(batch, size * size).index_add(1, cells, stiffness.flatten(1))
    compliance, mixed = invert(whole.unflatten(1, (size, size))), mixed.flatten(1, 2)
    relief = (compliance[:, places][:, :, places] * (mixed @ mixed.mT)).view(batch, count, 4, count, 4).sum((2, 4))
    return invert(curvature.diag_embed() - relief) @ right


def _solve_banded(
    curvature: Tensor, mixed: Tensor, stiffness: Tensor, right: Tensor, invert: Invert, closed: bool
) -> Tensor:
    """Keep them as unknowns. Block k is knot k's (v, a), after the log h of the segment that leaves it, if one does."""
    dims, mixed = mixed.shape[-1], mixed.flatten(2)
    stiffness = torch.kron(stiffness.contiguous(), torch.eye(dims, device=right.device))
    start, end = slice(None, 2 * dims), slice(2 * dims, None)
    edge = pad(mixed[..., start], (0, 0, 0, 1))
    own = pad(stiffness[..., start, start], (0, 0, 0, 0, 0, 1)) + pad(stiffness[..., end, end], (0, 0, 0, 0, 1, 0))
    top = torch.cat([pad(curvature, (0, 1), value=float(not closed))[..., None], edge], -1)
    diagonal = torch.cat([top[..., None, :], torch.cat([edge[..., None], own], -1)], -2)
    upper = pad(torch.cat([mixed[..., None, end], stiffness[..., start, end]], -2), (1, 0))
    right = pad(right[:, :, None], (0, 0, 0, 2 * dims, 0, 1))
    if not closed:
        return solve_tridiagonal(diagonal, upper, right, invert)[:, :-1, 0]
    # A loop's last block is its first. Solve the chain between them for each of that block's unknowns too.
    more = upper.shape[1] - 2
    ties = pad(upper[:, :1].mT, (0, 0, 0, 0, 0, more)) + pad(upper[:, -1:], (0, 0, 0, 0, more, 0))
    chain = solve_tridiagonal(diagonal[:, 1:-1], upper[:, 1:-1], torch.cat([right[:, 1:-1], ties], -1), invert)
    seen = (ties.mT @ chain).sum(1)
    first = invert(diagonal[:, 0] + diagonal[:, -1] - seen[..., 2:]) @ (right[:, 0] - seen[..., :2])
    return torch.cat([first[:, :1], chain[:, :, 0, :2] - chain[:, :, 0, 2:] @ first], 1)


def _invert(blocks: Tensor) -> Tensor:
    return torch.linalg.inv_ex(blocks).inverse


def _invert_definite(blocks: Tensor) -> Tensor:
    failed = torch.linalg.cholesky_ex(blocks).info != 0
    return _invert(blocks).masked_fill(failed[..., None, None], math.nan)
