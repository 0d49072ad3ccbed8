"""The minimum-jerk spline in plain torch: for any device, any order of derivative, and any transform.

A path is its `coefficients` (..., N - 1, 6, D), which are each segment's (x0, v0, a0, c3, c4, c5) of `quintic`, and
the `times` (..., N) of its via-points. Both are float64: a short segment among long ones is too stiff for float32.
The arguments of one call have the same batch shape, and are taken as valid.
"""

import torch
from torch import Tensor

from viatorch.kernels import quintic
from viatorch.kernels.spline import BISECTIONS
from viatorch.layers.tridiagonal import solve_tridiagonal

# A time this share past the end is the end, rounded: the sum of the durations depends on who adds them up.
GRACE = {torch.float32: 2.0**-22, torch.float64: 2.0**-44}
BRIEF = 1e-3  # of the longest segment


def tie_repeats(points: Tensor, durations: Tensor) -> Tensor:
    """The same points, where one that is repeated after almost no time, as padding is, counts as the one before it.

    Moved apart, the two would fling the curve far away. So their own gradients are huge, and only the sum has meaning.
    """
    brief = durations < BRIEF * durations.amax(-1, keepdim=True)
    repeated = brief & (points[..., 1:, :] == points[..., :-1, :]).all(-1)
    own = torch.where(repeated, 0, torch.arange(1, points.shape[-2], device=points.device))
    first = torch.nn.functional.pad(own.cummax(-1).values, (1, 0))
    return points.gather(-2, first[..., None].expand(points.shape))


def solve(points: Tensor, durations: Tensor, ends: Tensor) -> Tensor:
    """The coefficients through `points`. `ends` (..., 4, D) is velocity and acceleration at the start, then the end.

    The curve is found as a correction to a guess, and each segment is seen from a frame that moves at its mean
    velocity. A very short segment then never subtracts large numbers that nearly cancel.
    """
    h = durations[..., None]
    slopes = (points[..., 1:, :] - points[..., :-1, :]) / h
    before, after = h[..., :-1, :], h[..., 1:, :]
    guess = torch.where(before < after, slopes[..., :-1, :], slopes[..., 1:, :]).detach()
    v = torch.cat([ends[..., 0:1, :], guess, ends[..., 2:3, :]], -2)
    a = torch.cat([ends[..., 1:2, :], torch.zeros_like(guess), ends[..., 3:4, :]], -2)
    v0, v1 = v[..., :-1, :] - slopes, v[..., 1:, :] - slopes
    if guess.shape[-2] > 0:
        segments = 0.0, v0, a[..., :-1, :], v1, a[..., 1:, :], h
        arriving, leaving = torch.stack(quintic.arriving(*segments), -2), torch.stack(quintic.leaving(*segments), -2)
        vv, va, aa = quintic.stiffness(durations[..., :-1], durations[..., 1:])
        v_on_v, v_on_a = quintic.leaving(0.0, 0.0, 0.0, 1.0, 0.0, durations[..., 1:-1])
        a_on_v, a_on_a = quintic.leaving(0.0, 0.0, 0.0, 0.0, 1.0, durations[..., 1:-1])
        jumps = arriving[..., :-1, :, :] + leaving[..., 1:, :, :]
        errors = solve_tridiagonal(_blocks(vv, va, va, aa), _blocks(v_on_v, a_on_v, v_on_a, a_on_a), jumps, _invert)
        dv, da = torch.nn.functional.pad(errors, (0, 0, 0, 0, 1, 1)).unbind(-2)
        v, a, v0, v1 = v - dv, a - da, v0 - dv[..., :-1, :], v1 - dv[..., 1:, :]
    higher = quintic.coefficients(0.0, v0, a[..., :-1, :], v1, a[..., 1:, :], h)
    return torch.stack([points[..., :-1, :], v[..., :-1, :], a[..., :-1, :], *higher], -2)


def _blocks(a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> Tensor:
    return torch.stack([torch.stack([a, b], -1), torch.stack([c, d], -1)], -2)


def _invert(blocks: Tensor) -> Tensor:
    a, b, c, d = blocks[..., 0, 0], blocks[..., 0, 1], blocks[..., 1, 0], blocks[..., 1, 1]
    return _blocks(d, -b, -c, a) / (a * d - b * c)[..., None, None]


def evaluate(coefficients: Tensor, times: Tensor, t: Tensor, order: int, grace: float, dtype: torch.dtype) -> Tensor:
    """The derivative of that order at `t` (..., M), as (..., M, D) in `dtype`."""
    end = times[..., -1:]
    held = torch.where(t > end, end, torch.where(t < 0, 0.0, t))
    segment = torch.searchsorted(times[..., 1:-1].clone(), held.contiguous(), right=True)
    local = held - times.gather(-1, segment)
    index = segment[..., None].expand(*segment.shape, coefficients.shape[-1])
    values = quintic.derivative(order, local[..., None], *(c.gather(-2, index) for c in coefficients.unbind(-2)))
    if order > 0:
        outside = (t < 0) | (t > end * (1 + grace))
        values = torch.where(outside[..., None], 0.0, values)
    return values.to(dtype)


def jerk_terms(coefficients: Tensor, durations: Tensor) -> Tensor:
    """(..., N - 1, 3, D) numbers whose squares add up to the integral of squared jerk."""
    h, (nodes, weights) = durations[..., None, None], durations.new_tensor(quintic.GAUSS)[..., None]
    return (weights * h).sqrt() * quintic.derivative(3, nodes * h, *coefficients.chunk(6, -2))


def peak(coefficients: Tensor, durations: Tensor, order: int, segment: Tensor, time: Tensor) -> Tensor:
    """The size (..., D) of the derivative of that order at the place that `locate_peak` found."""
    row, length = _row(coefficients, segment), durations.gather(-1, segment)
    # A peak moves as the path changes: with the segment's end, or with the root, by one step of Newton's method.
    slope, bend = quintic.derivative(order + 1, time, *row), quintic.derivative(order + 2, time, *row)
    at_root = slope.abs() < 1e-6 * length * bend.abs()
    step = torch.where(at_root, slope, 0.0) / torch.where(at_root, bend, 1.0)
    time = torch.where(time >= length, length, torch.where(time > 0, time - step, 0.0))
    return quintic.derivative(order, time, *row).abs()


def value_at(coefficients: Tensor, order: int, segment: Tensor, time: Tensor) -> Tensor:
    """The derivative of that order (..., D), at a place of its own for each dimension."""
    return quintic.derivative(order, time, *_row(coefficients, segment))


def _row(coefficients: Tensor, segment: Tensor) -> tuple[Tensor, ...]:
    index = segment[..., None, None, :].expand(*segment.shape[:-1], 1, 6, -1)
    return coefficients.gather(-3, index)[..., 0, :, :].unbind(-2)


def locate_peak(coefficients: Tensor, durations: Tensor, order: int) -> tuple[Tensor, Tensor]:
    """The segment and the time into it, both (..., D), at which the derivative of that order is largest in size.

    That is at a via-point, or at a root of the next derivative. A polynomial has at most one root between two roots
    of its own derivative, so each derivative's roots, from the fourth down, bracket the next ones.
    """
    h = durations[..., None, None].expand(*durations.shape, 1, coefficients.shape[-1])
    columns = coefficients.chunk(6, -2)
    edges = torch.cat([torch.zeros_like(h), h], -2)
    for degree in range(4, order, -1):
        roots = _bisect(degree, edges[..., :-1, :], edges[..., 1:, :], columns)
        edges = torch.cat([edges[..., :1, :], roots, h], -2)
    best = quintic.derivative(order, edges, *columns).abs().flatten(-3, -2).argmax(-2)
    return best // edges.shape[-2], edges.flatten(-3, -2).gather(-2, best[..., None, :])[..., 0, :]


def _bisect(order: int, low: Tensor, high: Tensor, columns: tuple[Tensor, ...]) -> Tensor:
    """A root of a derivative that is monotonic from `low` to `high`; where it has none, `high`."""
    sign = quintic.derivative(order, low, *columns).sign()
    width = high - low
    for _ in range(BISECTIONS):
        width = width / 2
        middle = high - width
        high = torch.where(sign * quintic.derivative(order, middle, *columns) > 0, high, middle)
    return high
