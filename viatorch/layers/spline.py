"""The minimum-jerk spline in plain torch: for any device, any order of derivative, and any transform.

A path is its `coefficients` (..., N - 1, 6, D), which are each segment's (x0, v0, a0, c3, c4, c5) of `quintic`, and
the `times` (..., N) of its via-points. Both are float64: a short segment among long ones is too stiff for float32.
The arguments of one call have the same batch shape, and are taken as valid.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad

from viatorch.kernels import quintic
from viatorch.kernels.spline import BISECTIONS
from viatorch.layers.tridiagonal import solve_tridiagonal

# A time this share past the end is the end, rounded: the sum of the durations depends on who adds them up.
GRACE = {torch.float32: 2.0**-22, torch.float64: 2.0**-44}
BRIEF, SHORTEST = 1e-3, 1e-13  # of the longest segment; below the second, the solve has no correct digits left


def tie_repeats(points: Tensor, durations: Tensor) -> Tensor:
    """The same points, where one that is repeated after almost no time, as padding is, counts as the one before it.

    Moved apart, the two would fling the curve far away. So their own gradients are huge, and only the sum has meaning.
    """
    brief = durations < BRIEF * durations.amax(-1, keepdim=True)
    repeated = brief & (points[..., 1:, :] == points[..., :-1, :]).all(-1)
    own = torch.where(repeated, 0, torch.arange(1, points.shape[-2], device=points.device))
    first = pad(own.cummax(-1).values, (1, 0))
    return points.gather(-2, first[..., None].expand(points.shape))


def solve(points: Tensor, durations: Tensor, given: Tensor, places: list[int]) -> Tensor:
    """The coefficients through `points`, with the values `given` (..., len(places), D), and all else free.

    The velocity at point k is at place 2 k, and the acceleration at 2 k + 1.

    The curve is found as a correction to a guess, and each segment is seen from a frame that moves at its mean
    velocity. A very short segment then never subtracts large numbers that nearly cancel.
    """
    h, count = durations[..., None], points.shape[-2]
    slopes = (points[..., 1:, :] - points[..., :-1, :]) / h
    inner = torch.where(h[..., :-1, :] < h[..., 1:, :], slopes[..., :-1, :], slopes[..., 1:, :])
    guess = torch.cat([slopes[..., :1, :], inner, slopes[..., -1:, :]], -2).detach()
    rows = {place: row + 1 for row, place in enumerate(places)}
    index = torch.tensor([rows.get(place, 0) for place in range(2 * count)], device=points.device)
    free = (index == 0).view(count, 2, 1)
    values = pad(given, (0, 0, 1, 0)).index_select(-2, index).unflatten(-2, (count, 2))
    v, a = torch.where(free[:, 0], guess, values[..., 0, :]), values[..., 1, :]
    v0, v1 = v[..., :-1, :] - slopes, v[..., 1:, :] - slopes
    if len(places) < 2 * count:
        segments = 0.0, v0, a[..., :-1, :], v1, a[..., 1:, :], h
        arriving, leaving = torch.stack(quintic.arriving(*segments), -2), torch.stack(quintic.leaving(*segments), -2)
        jumps = pad(arriving, (0, 0, 0, 0, 1, 0)) + pad(leaving, (0, 0, 0, 0, 0, 1))
        rates = 1 / durations
        vv, va, aa = quintic.stiffness(pad(rates, (1, 0)), pad(rates, (0, 1)))
        v_on_v, v_on_a = quintic.leaving(0.0, 0.0, 0.0, 1.0, 0.0, durations)
        a_on_v, a_on_a = quintic.leaving(0.0, 0.0, 0.0, 0.0, 1.0, durations)
        # What is given is coupled to nothing, and has no error.
        own = torch.where(free & free.mT, _blocks(vv, va, va, aa), torch.eye(2, dtype=h.dtype, device=h.device))
        links = torch.where(free[:-1] & free[1:].mT, _blocks(v_on_v, a_on_v, v_on_a, a_on_a), 0.0)
        dv, da = solve_tridiagonal(own, links, torch.where(free, jumps, 0.0), _invert).unbind(-2)
        v, a, v0, v1 = v - dv, a - da, v0 - dv[..., :-1, :], v1 - dv[..., 1:, :]
    higher = quintic.coefficients(0.0, v0, a[..., :-1, :], v1, a[..., 1:, :], h)
    return torch.stack([points[..., :-1, :], v[..., :-1, :], a[..., :-1, :], *higher], -2)


def close(coefficients: Tensor, durations: Tensor, loose: list[int]) -> Tensor:
    """A loop with the least jerk, from one whose last two dimensions answer to a unit state where it joins.

    That is a unit velocity (0), then acceleration (1). `loose` says which of them are free.
    """
    first, last = coefficients[..., 0, :, :].unbind(-2), coefficients[..., -1, :, :].unbind(-2)
    h = durations[..., -1:]
    jumps = torch.stack([quintic.derivative(n, h, *last) - quintic.derivative(n, 0.0, *first) for n in (4, 3)], -2)
    held = torch.diag(h.new_tensor([order not in loose for order in (0, 1)]))
    jumps = (torch.eye(2, dtype=h.dtype, device=h.device) - held) @ jumps
    state = _invert(jumps[..., -2:] + held) @ jumps[..., :-2]
    return coefficients[..., :-2] - coefficients[..., -2:] @ state[..., None, :, :]


def blend(durations: Tensor) -> Tensor:
    """The least-jerk curve (..., S, 6, 1) from 0 to 1 that is at rest at every knot. A segment may take no time."""
    h = torch.where(durations > 0, durations, 1.0)
    # A reach costs distance^2 / duration^5, so the sum is least with distances that go as duration^5.
    logs = torch.where(durations > 0, 5 * h.log(), -1e4)
    steps, still = logs.softmax(-1), torch.zeros_like(h)
    done = pad(steps.cumsum(-1)[..., :-1], (1, 0))
    return torch.stack([done, still, still, *quintic.coefficients(steps, 0, 0, 0, 0, h)], -1)[..., None]


def advance(coefficients: Tensor, time: Tensor) -> Tensor:
    """The same polynomials, each as from that `time` (..., S) into it."""
    rows = [quintic.derivative(n, time[..., None], *coefficients.unbind(-2)) for n in range(6)]
    return torch.stack([row / factor for row, factor in zip(rows, quintic.RATIOS, strict=True)], -2)


def _blocks(a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> Tensor:
    return torch.stack([torch.stack([a, b], -1), torch.stack([c, d], -1)], -2)


def _invert(blocks: Tensor) -> Tensor:
    a, b, c, d = blocks[..., 0, 0], blocks[..., 0, 1], blocks[..., 1, 0], blocks[..., 1, 1]
    return _blocks(d, -b, -c, a) / (a * d - b * c)[..., None, None]


def evaluate(coefficients: Tensor, times: Tensor, t: Tensor, order: int, grace: float, dtype: torch.dtype) -> Tensor:
    """The derivative of that order at `t` (..., M), as (..., M, D) in `dtype`."""
    end = times[..., -1:]
    held = torch.where(t > end, end, torch.where(t < 0, 0.0, t))
    segment = _search(times, held)
    local = held - times.gather(-1, segment)
    index = segment[..., None].expand(*segment.shape, coefficients.shape[-1])
    values = quintic.derivative(order, local[..., None], *(c.gather(-2, index) for c in coefficients.unbind(-2)))
    if order > 0:
        outside = (t < 0) | (t > end * (1 + grace))
        values = torch.where(outside[..., None], 0.0, values)
    return values.to(dtype)


def _search(times: Tensor, t: Tensor) -> Tensor:
    """The segment that holds each time."""
    if not torch.compiler.is_exporting():
        return torch.searchsorted(times[..., 1:-1].clone(), t.contiguous(), right=True)
    segment, count = torch.zeros_like(t, dtype=torch.int64), times.shape[-1] - 1  # ONNX has no searchsorted
    while count > 1:
        half = count // 2
        segment, count = torch.where(times.gather(-1, segment + half) <= t, segment + half, segment), count - half
    return segment


def jerk_cost(coefficients: Tensor, durations: Tensor) -> Tensor:
    """The integral of squared jerk, summed over the dimensions: (...)."""
    h, (nodes, weights) = durations[..., None, None], durations.new_tensor(quintic.GAUSS)[..., None]
    return (weights * h * quintic.derivative(3, nodes * h, *coefficients.chunk(6, -2)).square()).sum((-3, -2, -1))


def jerk_terms(coefficients: Tensor, durations: Tensor) -> Tensor:
    """(..., N - 1, 3, D) numbers whose squares add up to that."""
    h, (nodes, weights) = durations[..., None, None], durations.new_tensor(quintic.GAUSS)[..., None]
    return (weights * h).sqrt() * quintic.derivative(3, nodes * h, *coefficients.chunk(6, -2))


def bounds(coefficients: Tensor, durations: Tensor, order: int, segment: Tensor, time: Tensor) -> Tensor:
    """The derivative of that order (..., 2, D) at the places that `locate_bounds` found."""
    row, length = _row(coefficients, segment), durations.gather(-1, segment.flatten(-2)).view(segment.shape)
    # A peak moves as the path changes: with the segment's end, or with the root, by one step of Newton's method.
    slope, bend = quintic.derivative(order + 1, time, *row), quintic.derivative(order + 2, time, *row)
    at_root = slope.abs() < 1e-6 * length * bend.abs()
    step = torch.where(at_root, slope, 0.0) / torch.where(at_root, bend, 1.0)
    time = torch.where(time >= length, length, torch.where(time > 0, time - step, 0.0))
    return quintic.derivative(order, time, *row)


def value_at(coefficients: Tensor, order: int, segment: Tensor, time: Tensor) -> Tensor:
    """The derivative of that order at places (..., 2, D)."""
    return quintic.derivative(order, time, *_row(coefficients, segment))


def _row(coefficients: Tensor, segment: Tensor) -> tuple[Tensor, ...]:
    return coefficients.gather(-3, segment[..., None, :].expand(*segment.shape[:-1], 6, segment.shape[-1])).unbind(-2)


def locate_bounds(coefficients: Tensor, durations: Tensor, order: int) -> tuple[Tensor, Tensor]:
    """The segments and the times into them, both (..., 2, D), at which a derivative is lowest and highest.

    That is at a via-point, or at a root of the next derivative. A polynomial has at most one root between two roots
    of its own derivative, so each derivative's roots, from the fourth down, bracket the next ones.
    """
    h = durations[..., None, None].expand(*durations.shape, 1, coefficients.shape[-1])
    columns = coefficients.chunk(6, -2)
    edges = torch.cat([torch.zeros_like(h), h], -2)
    for degree in range(4, order, -1):
        roots = _bisect(degree, edges[..., :-1, :], edges[..., 1:, :], columns)
        edges = torch.cat([edges[..., :1, :], roots, h], -2)
    values = quintic.derivative(order, edges, *columns).flatten(-3, -2)
    best = torch.stack([values.argmin(-2), values.argmax(-2)], -2)
    return best // edges.shape[-2], edges.flatten(-3, -2).gather(-2, best)


def _bisect(order: int, low: Tensor, high: Tensor, columns: tuple[Tensor, ...]) -> Tensor:
    """A root of a derivative that is monotonic from `low` to `high`; where it has none, `high`."""
    sign = quintic.derivative(order, low, *columns).sign()
    width = high - low
    for _ in range(BISECTIONS):
        width = width / 2
        middle = high - width
        high = torch.where(sign * quintic.derivative(order, middle, *columns) > 0, high, middle)
    return high
