"""CPU kernels for `viatorch.layers.spline`, which defines what they compute, and for its first derivatives.

Every array has one batch dimension and is contiguous. Reals are float64, but for samples and their gradients.
Each kernel checks the shapes once, so that its loops need not.
"""

from functools import partial

import numpy as np

from viatorch.jit.functions import REORDER, inline, kernel
from viatorch.kernels import quintic

Array = np.ndarray
Row = tuple[float, float, float, float, float, float]

BISECTIONS = 30  # a peak's time to 1e-9 of its segment, and so its height to 1e-18

_reordering_kernel = partial(kernel, fastmath=REORDER["fastmath"])


@inline
def _require(agreed: bool) -> None:
    if not agreed:
        raise ValueError("the shapes of a path's tensors do not agree")


@inline
def _row(coefficients: Array, b: int, k: int, d: int) -> Row:
    c = coefficients
    return c[b, k, 0, d], c[b, k, 1, d], c[b, k, 2, d], c[b, k, 3, d], c[b, k, 4, d], c[b, k, 5, d]


@inline
def _rows_given(places: Array, count: int) -> Array:
    """For the velocity and the acceleration of each point, (N, 2): its row among the given values, or -1 if free."""
    rows = np.empty((count, 2), np.int64)
    for k in range(count):
        rows[k, 0] = rows[k, 1] = -1
    for row in range(len(places)):
        _require(0 <= places[row] < 2 * count)
        rows[places[row] >> 1, places[row] & 1] = row
    return rows


@inline
def _eliminate(durations: Array, rows: Array, v: Array, a: Array, links: Array) -> None:
    """Solve the continuity equations by block elimination. `v` and `a`, (N, D), hold the right side, then the answer.

    What is given comes out zero. `links` (N, 4) is scratch: each pivot's inverse times its coupling.
    """
    count, dims = v.shape
    l0 = l1 = l2 = l3 = u0 = u1 = u2 = u3 = 0.0
    for k in range(count):
        if rows[k, 0] >= 0 and rows[k, 1] >= 0:
            l0 = l1 = l2 = l3 = 0.0
            for d in range(dims):
                v[k, d] = a[k, d] = 0.0
        else:
            before, after = max(k - 1, 0), durations[k] if k < count - 1 else np.inf
            vv, va, aa = quintic.stiffness(1 / durations[before] if k > 0 else 0.0, 1 / after)
            vv, va, aa = vv - (u0 * l0 + u2 * l2), va - (u0 * l1 + u2 * l3), aa - (u1 * l1 + u3 * l3)
            if rows[k, 0] < 0 and rows[k, 1] < 0:
                scale = 1 / (vv * aa - va * va)
                vv, va, aa = aa * scale, -va * scale, vv * scale
            else:
                vv, va, aa = (1 / vv, 0.0, 0.0) if rows[k, 0] < 0 else (0.0, 0.0, 1 / aa)
            for d in range(dims):
                snap = v[k, d] - u0 * v[before, d] - u2 * a[before, d]
                jerk = a[k, d] - u1 * v[before, d] - u3 * a[before, d]
                v[k, d], a[k, d] = vv * snap + va * jerk, va * snap + aa * jerk
            u0, u2 = quintic.leaving(0.0, 0.0, 0.0, 1.0, 0.0, after)
            u1, u3 = quintic.leaving(0.0, 0.0, 0.0, 0.0, 1.0, after)
            l0, l1, l2, l3 = vv * u0 + va * u2, vv * u1 + va * u3, va * u0 + aa * u2, va * u1 + aa * u3
        links[k, 0], links[k, 1], links[k, 2], links[k, 3] = l0, l1, l2, l3
    for k in range(count - 2, -1, -1):
        if rows[k, 0] < 0 or rows[k, 1] < 0:
            for d in range(dims):
                v[k, d] -= links[k, 0] * v[k + 1, d] + links[k, 1] * a[k + 1, d]
                a[k, d] -= links[k, 2] * v[k + 1, d] + links[k, 3] * a[k + 1, d]


@kernel
def solve(places: Array, points: Array, durations: Array, given: Array, out: Array) -> None:
    batch, count, dims = points.shape
    _require(count > 1 and durations.shape == (batch, count - 1) and given.shape == (batch, len(places), dims))
    _require(out.shape == (batch, count - 1, 6, dims))
    slopes, v, a = np.empty((count, dims)), np.empty((count, dims)), np.empty((count, dims))
    dv, da, links = np.empty((count, dims)), np.empty((count, dims)), np.empty((count, 4))
    rows = _rows_given(places, count)
    for b in range(batch):
        for k in range(count - 1):
            for d in range(dims):
                slopes[k, d] = (points[b, k + 1, d] - points[b, k, d]) / durations[b, k]
        for k in range(count):
            shorter = k - 1 if k == count - 1 or (k > 0 and durations[b, k - 1] < durations[b, k]) else k
            for d in range(dims):
                v[k, d] = slopes[shorter, d] if rows[k, 0] < 0 else given[b, rows[k, 0], d]
                a[k, d] = 0.0 if rows[k, 1] < 0 else given[b, rows[k, 1], d]
        for d in range(dims):
            dv[0, d] = da[0, d] = 0.0
        for k in range(count - 1):
            h = durations[b, k]
            for d in range(dims):
                v0, v1 = v[k, d] - slopes[k, d], v[k + 1, d] - slopes[k, d]
                dv[k + 1, d], da[k + 1, d] = quintic.arriving(0.0, v0, a[k, d], v1, a[k + 1, d], h)
                snap, jerk = quintic.leaving(0.0, v0, a[k, d], v1, a[k + 1, d], h)
                dv[k, d] += snap
                da[k, d] += jerk
        _eliminate(durations[b], rows, dv, da, links)
        for k in range(count - 1):
            h = durations[b, k]
            for d in range(dims):
                v0, v1 = v[k, d] - slopes[k, d] - dv[k, d], v[k + 1, d] - slopes[k, d] - dv[k + 1, d]
                a0, a1 = a[k, d] - da[k, d], a[k + 1, d] - da[k + 1, d]
                out[b, k, 0, d], out[b, k, 1, d], out[b, k, 2, d] = points[b, k, d], v[k, d] - dv[k, d], a0
                out[b, k, 3, d], out[b, k, 4, d], out[b, k, 5, d] = quintic.coefficients(0.0, v0, a0, v1, a1, h)


@kernel
def solve_backward(
    places: Array,
    durations: Array,
    coefficients: Array,
    grad: Array,
    grad_points: Array,
    grad_durations: Array,
    grad_given: Array,
) -> None:
    """The adjoint method: one more solve gives the multipliers `v` and `a` of the continuity equations."""
    batch, count, dims = grad_points.shape
    _require(count > 1 and durations.shape == grad_durations.shape == (batch, count - 1))
    _require(coefficients.shape == grad.shape == (batch, count - 1, 6, dims))
    _require(grad_given.shape == (batch, len(places), dims))
    v, a, links = np.empty((count, dims)), np.empty((count, dims)), np.empty((count, 4))
    rows = _rows_given(places, count)
    for b in range(batch):
        for d in range(dims):
            v[0, d] = a[0, d] = 0.0
        for k in range(count - 1):
            h = durations[b, k]
            for d in range(dims):
                _, g1, g2, g3, g4, g5 = _row(grad, b, k, d)
                _, gv0, ga0, v[k + 1, d], a[k + 1, d] = quintic.pull_back(g3, g4, g5, h)
                v[k, d] += g1 + gv0
                a[k, d] += g2 + ga0
        _eliminate(durations[b], rows, v, a, links)
        for k in range(count - 1):
            h, grad_h = durations[b, k], 0.0
            for d in range(dims):
                g0, g1, g2, g3, g4, g5 = _row(grad, b, k, d)
                g3, g4, g5 = quintic.less_jumps(g3, g4, g5, v[k, d], a[k, d], v[k + 1, d], a[k + 1, d], h)
                gd, gv0, ga0, gv1, ga1 = quintic.pull_back(g3, g4, g5, h)
                grad_points[b, k, d] += g0 - gd
                grad_points[b, k + 1, d] += gd
                if rows[k, 0] >= 0:
                    grad_given[b, rows[k, 0], d] += g1 + gv0
                if rows[k, 1] >= 0:
                    grad_given[b, rows[k, 1], d] += g2 + ga0
                if rows[k + 1, 0] >= 0:
                    grad_given[b, rows[k + 1, 0], d] += gv1
                if rows[k + 1, 1] >= 0:
                    grad_given[b, rows[k + 1, 1], d] += ga1
                # Arriving later at the same state is arriving on time at the state of a moment before.
                for order, weight in enumerate((gd, gv1, ga1, a[k + 1, d], -v[k + 1, d])):
                    grad_h -= weight * quintic.derivative(order + 1, h, *_row(coefficients, b, k, d))
            grad_durations[b, k] = grad_h


@inline
def _next_run(times: Array, t: Array, first: int, grace: float, local: Array) -> tuple[int, int, bool]:
    """The segment of sample `first`, the end of the run of samples that share it, and whether they are off the path.

    It fills `local` with their times into that segment.
    """
    end = times[len(times) - 1]
    time, k, above = t[first], 0, len(times) - 1
    while above - k > 1:
        middle = (k + above) // 2
        k, above = (middle, above) if times[middle] <= time else (k, middle)
    local[first] = min(max(time, 0.0), end) - times[k]
    last = first + 1
    if 0 <= time <= end:
        while last < len(t) and times[k] <= t[last] < times[k + 1]:
            local[last] = t[last] - times[k]
            last += 1
    return k, last, time < 0 or time > end * (1 + grace)


@_reordering_kernel
def evaluate(order: int, grace: float, coefficients: Array, times: Array, t: Array, out: Array) -> None:
    batch, samples, dims = out.shape
    _require(times.shape[1] > 1 and coefficients.shape == (batch, times.shape[1] - 1, 6, dims))
    _require(len(times) == batch and t.shape == (batch, samples))
    local = np.empty(samples)
    for b in range(batch):
        first = 0
        while first < samples:
            k, last, outside = _next_run(times[b], t[b], first, grace, local)
            for d in range(dims):
                x0, v0, a0, c3, c4, c5 = _row(coefficients, b, k, d)
                if outside and order > 0:
                    v0 = a0 = c3 = c4 = c5 = 0.0
                for m in range(np.uint64(first), np.uint64(last)):  # unsigned: no test for a negative index
                    out[b, m, d] = quintic.derivative(order, local[m], x0, v0, a0, c3, c4, c5)
            first = last


@_reordering_kernel
def evaluate_backward(
    order: int,
    grace: float,
    coefficients: Array,
    times: Array,
    t: Array,
    grad: Array,
    grad_coefficients: Array,
    grad_times: Array,
    grad_t: Array,
) -> None:
    batch, samples, dims = grad.shape
    _require(coefficients.shape == grad_coefficients.shape == (batch, times.shape[1] - 1, 6, dims))
    _require(len(times) == batch and times.shape == grad_times.shape and t.shape == grad_t.shape == (batch, samples))
    _require(times.shape[1] > 1 and 0 <= order <= 3)
    local, rates, by_dimension = np.empty(samples), np.empty(samples), np.empty((dims, samples))
    for b in range(batch):
        for sample in range(samples):  # so that the sums over samples read consecutive numbers, and vectorise
            for d in range(dims):
                by_dimension[d, sample] = grad[b, sample, d]
        last = 0
        while last < samples:
            first = last
            k, last, outside = _next_run(times[b], t[b], first, grace, local)
            if outside and order > 0:
                continue
            run = range(np.uint64(first), np.uint64(last))
            for m in run:
                rates[m] = 0.0
            for d in range(dims):
                x0, v0, a0, c3, c4, c5 = _row(coefficients, b, k, d)
                m0 = m1 = m2 = m3 = m4 = m5 = 0.0
                for m in run:
                    g, s = by_dimension[d, m], local[m]
                    rates[m] += g * quintic.derivative(order + 1, s, x0, v0, a0, c3, c4, c5)
                    g1, s2 = g * s, s * s
                    g2, g3 = g * s2, g1 * s2
                    m0, m1, m2, m3, m4, m5 = m0 + g, m1 + g1, m2 + g2, m3 + g3, m4 + g2 * s2, m5 + g3 * s2
                moments = m0, m1, m2, m3, m4, m5
                for i in range(order, 6):
                    grad_coefficients[b, k, i, d] += quintic.FACTORS[order, i] * moments[i - order]
            if t[b, first] > times[b, -1]:
                grad_times[b, k] -= rates[first]
                grad_times[b, k + 1] += rates[first]
            elif not outside:
                for m in run:
                    grad_times[b, k] -= rates[m]
                    grad_t[b, m] = rates[m]


@kernel
def locate_bounds(
    order: int, coefficients: Array, durations: Array, segments: Array, times: Array, values: Array
) -> None:
    batch, count, width, dims = coefficients.shape
    _require(durations.shape == (batch, count) and segments.shape == times.shape == values.shape == (batch, 2, dims))
    _require(width == 6 and 0 <= order <= 3)
    edges = np.zeros(6)
    for b in range(batch):
        for d in range(dims):
            low, top = np.inf, -np.inf
            for k in range(count):
                x0, v0, a0, c3, c4, c5 = _row(coefficients, b, k, d)
                edges[1] = durations[b, k]
                for degree in range(4, order, -1):
                    edges[6 - degree] = durations[b, k]
                    for i in range(5 - degree, 0, -1):
                        high, width = edges[i], edges[i] - edges[i - 1]
                        sign = np.sign(quintic.derivative(degree, edges[i - 1], x0, v0, a0, c3, c4, c5))
                        if sign == 0:
                            high = edges[i - 1]
                        elif sign * quintic.derivative(degree, high, x0, v0, a0, c3, c4, c5) <= 0:
                            for _ in range(BISECTIONS):
                                width /= 2
                                if sign * quintic.derivative(degree, high - width, x0, v0, a0, c3, c4, c5) <= 0:
                                    high -= width
                        edges[i] = high
                for i in range(6 - order):
                    value = quintic.derivative(order, edges[i], x0, v0, a0, c3, c4, c5)
                    if value < low:
                        low, segments[b, 0, d], times[b, 0, d] = value, k, edges[i]
                    if value > top:
                        top, segments[b, 1, d], times[b, 1, d] = value, k, edges[i]
            values[b, 0, d], values[b, 1, d] = low, top
