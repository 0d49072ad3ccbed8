"""The timing of given via-points that has the least jerk.

The unknowns are the logarithms of the durations, scaled to a mean duration of 1. Closely spaced via-points make the
problem too stiff for gradient descent, so this is Newton's method with Levenberg-Marquardt damping. With each
via-point's velocity and acceleration as further unknowns the Hessian is block tridiagonal: a step takes linear time.
Where the dimensions are many and the points few, a dense Hessian in the durations alone is smaller.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from viatorch.kernels import quintic
from viatorch.layers import spline, spline_cpu
from viatorch.layers.arguments import Values, as_tensors, between_graphs, broadcast, require_points, require_positive
from viatorch.layers.tridiagonal import solve_tridiagonal

# The objective is log(jerk cost) + _BARRIER * mean(1 / duration). A repeated point, whose best duration can be zero,
# then gets about a millionth of the mean.
_BARRIER = 5e-12
_MAX_STEPS = 300


def optimize_timing(points: Values, duration: Values) -> Tensor:
    """Split a total duration between the segments so that the path from rest to rest has the least jerk.

    The result is differentiable, to second order, in both arguments. Batch shapes broadcast.

    Shape:
        - points: (..., N, D)
        - duration: a number or (...)
        - output: (..., N - 1)
    """
    return between_graphs(_optimize_timing)(points, duration)


def _optimize_timing(points: Values, duration: Values) -> Tensor:
    points, duration = as_tensors(points=points, duration=duration)
    require_points(points)
    require_positive("duration", duration)
    broadcast("duration", duration.shape, points.shape[:-2])
    count, dims = points.shape[-2:]
    shapes = points.double().reshape(-1, count, dims)
    shapes = shapes - shapes[:, :1]
    size = shapes.detach().abs().amax((1, 2), keepdim=True)
    moving, stand_in = size > 0, torch.eye(count, dims, device=points.device).cumsum(0).cumsum(0)
    shapes = torch.where(moving, shapes / torch.where(moving, size, 1.0), stand_in)
    logs = _Search.apply(shapes.detach())
    shapes = spline.tie_repeats(shapes, logs.exp())
    # At a minimum a Newton step does not move, but its derivative is the minimum's. Two give the second as well.
    for _ in range(2):
        logs = _normalize(logs + _newton_step(shapes, logs, 0.0).nan_to_num(0.0).clamp(-1e-3, 1e-3))
    shares = torch.where(moving[:, 0], logs, 0.0).softmax(-1)  # an even split for a path that does not move
    return (duration[..., None] * shares.reshape(*points.shape[:-2], count - 1)).to(points.dtype)


class _Search(torch.autograd.Function):
    """`_minimize`, which branches on values, in a form that `torch.vmap` can batch."""

    @staticmethod
    def forward(points: Tensor) -> Tensor:
        return _minimize(points)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Tensor) -> None:
        ctx.mark_non_differentiable(output)

    @staticmethod
    def vmap(info: Any, in_dims: tuple[int], points: Tensor) -> tuple[Tensor, int]:
        points = points.movedim(in_dims[0], 0)
        return _Search.apply(points.flatten(0, 1)).unflatten(0, points.shape[:2]), 0


def _minimize(points: Tensor) -> Tensor:
    """The best log durations for (B, N, D) points. Each batch item stops when it has converged."""
    lengths = points.diff(dim=1).norm(dim=-1)
    logs = _normalize((lengths + 1e-9).log() / 2)
    cost, damping = _objective(points, logs), torch.full_like(lengths[:, 0], 0.1)
    active = torch.arange(len(points), device=points.device)
    for _ in range(_MAX_STEPS):
        step = _newton_step(points[active], logs[active], damping[active, None])
        trial = _normalize(logs[active] + step)
        trial_cost = _objective(points[active], trial)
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


def _solve(points: Tensor, durations: Tensor) -> Tensor:
    return spline_cpu.solve(points, durations, points.new_zeros(len(points), 4, points.shape[-1]))


def _objective(points: Tensor, logs: Tensor) -> Tensor:
    durations = logs.exp()
    cost = spline.jerk_terms(_solve(points, durations), durations).square().sum((1, 2, 3))
    return cost.log() + _BARRIER * (1 / durations).mean(-1)


def _newton_step(points: Tensor, logs: Tensor, damping: Tensor | float) -> Tensor:
    """The change in `logs` (B, S), or NaN where the damped Hessian is not positive definite.

    Scaling all durations by k scales the cost by k ** -5. So a price on total time can stand in for the constraint on
    it, and normalising the result meets the constraint.
    """
    h, (count, dims) = logs.exp(), points.shape[1:]
    coefficients = _solve(points, h)
    terms = spline.jerk_terms(coefficients, h)  # (B, S, 3, D)

    # terms = slopes @ state, where state is (d, v0, a0, v1, a1), and each slope is a constant times a power of h.
    d, v0, a0, v1, a1 = torch.eye(5, dtype=h.dtype, device=h.device)
    unit_curves = torch.stack([0 * d, v0, a0, *quintic.coefficients(d, v0, a0, v1, a1, 1.0)])
    constants = spline.jerk_terms(unit_curves, h.new_ones(()))
    powers = h.new_tensor(quintic.POWERS)[:, None]
    slopes = constants * h[..., None, None] ** powers.T  # (B, S, 3, 5)
    motion = pad(coefficients[:, :, 1:3], (0, 0, 0, 0, 0, 1))
    state = torch.cat([points.diff(dim=1)[:, :, None], motion[:, :-1], motion[:, 1:]], 2)  # (B, S, 5, D)
    first, second = slopes @ (powers * state), slopes @ (powers**2 * state)  # derivatives of terms in log h

    # Half the gradient and Hessian of each segment's cost, in its log h and in the (v, a) of its two ends.
    costs = terms.square().sum((2, 3))
    scale = costs.mean(-1, keepdim=True) / 2
    barrier = _BARRIER * scale / h
    price = (5 * scale + barrier.mean(-1, keepdim=True)) * h
    gradient = (terms * first).sum((2, 3)) + price - barrier
    curvature = (first**2 + terms * second).sum((2, 3)) + price + barrier + damping * (price + costs + barrier)
    mixed = (slopes.mT @ first + powers * (slopes.mT @ terms))[:, :, 1:]  # (B, S, 4, D)
    solve = _solve_dense if count < 4 * dims**2 else _solve_banded  # whichever holds fewer numbers
    return solve(curvature, mixed, (slopes.mT @ slopes)[..., 1:, 1:], -gradient)


def _solve_dense(curvature: Tensor, mixed: Tensor, stiffness: Tensor, right: Tensor) -> Tensor:
    """Eliminate the velocities and accelerations, whose stiffness all dimensions share. S^2 numbers are left."""
    count = right.shape[1]
    index = (2 * torch.arange(count, device=right.device)[:, None] + torch.arange(4, device=right.device)).flatten()
    rows, columns = index.view(count, 4, 1), index.view(count, 1, 4)
    size = 2 * count + 2
    whole = stiffness.new_zeros(len(right), size * size).index_add(
        1, (rows * size + columns).flatten(), stiffness.flatten(1)
    )
    compliance = pad(_invert_definite(whole.unflatten(1, (size, size))[:, 2:-2, 2:-2]), (2, 2, 2, 2))
    mixed = mixed.flatten(1, 2)
    relief = (compliance[:, index][:, :, index] * (mixed @ mixed.mT)).view(len(right), count, 4, count, 4).sum((2, 4))
    return (_invert_definite(curvature.diag_embed() - relief) @ right[..., None])[..., 0]


def _solve_banded(curvature: Tensor, mixed: Tensor, stiffness: Tensor, right: Tensor) -> Tensor:
    """Keep them as unknowns, in S blocks of (2 D + 1)^2 numbers."""
    dims, mixed = mixed.shape[-1], mixed.flatten(2)
    stiffness = torch.kron(stiffness.contiguous(), torch.eye(dims, device=right.device))
    # Block k is segment k's log h and the (v, a) of its start. The first start is fixed, so it is coupled to nothing.
    free = (torch.arange(right.shape[1], device=right.device) > 0)[:, None]
    start, end = slice(None, 2 * dims), slice(2 * dims, None)
    edge = mixed[..., start] * free
    own = stiffness[..., start, start] + pad(stiffness[:, :-1, end, end], (0, 0, 0, 0, 1, 0))
    top = torch.cat([curvature[..., None], edge], -1)
    diagonal = torch.cat([top[..., None, :], torch.cat([edge[..., None], own], -1)], -2)
    upper = pad(torch.cat([mixed[..., None, end], stiffness[..., start, end] * free[..., None]], -2)[:, :-1], (1, 0))
    right = pad(right[..., None, None], (0, 0, 0, 2 * dims))
    return solve_tridiagonal(diagonal, upper, right, _invert_definite)[..., 0, 0]


def _invert_definite(blocks: Tensor) -> Tensor:
    failed = torch.linalg.cholesky_ex(blocks.detach()).info != 0
    return torch.linalg.inv_ex(blocks).inverse.masked_fill(failed[..., None, None], math.nan)
