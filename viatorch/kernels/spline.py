"""CPU kernels for `viatorch.layers.spline`, which defines what they compute, and for its first derivatives.

Every array has one batch dimension and is contiguous. Reals are float64, but for samples and their gradients.
Each kernel checks the shapes once, so that its loops need not. `rows` (N, 2) has, for each point's velocity and
acceleration, its row among the given values, or -1 if it is free.
"""

from functools import partial

import numpy as np

from viatorch.jit.functions import REORDER, inline, kernel
from viatorch.kernels import quintic

Array = np.ndarray
Row = tuple[float, float, float, float, float, float]

BISECTIONS = 30  # a peak's time to 1e-9 of its segment, and so its height to 1e-18
_WIDE = 32  # dimensions

# The caller brings the scratch, so no references are counted.
_kernel = partial(kernel, _nrt=False, fastmath={"contract", "nsz"})
_reordering_kernel = partial(_kernel, fastmath=REORDER["fastmath"])


@inline
def _require(agreed: bool) -> None:
    if not agreed:
        raise ValueError("the shapes of a path's tensors do not agree")


@inline
def _row(coefficients: Array, b: int, k: int, d: int) -> Row:
    c = coefficients
    return c[b, k, 0, d], c[b, k, 1, d], c[b, k, 2, d], c[b, k, 3, d], c[b, k, 4, d], c[b, k, 5, d]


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
            before, after = np.uint64(max(k - 1, 0)), durations[k] if k < count - 1 else np.inf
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
            l0, l1, l2, l3 = links[k, 0], links[k, 1], links[k, 2], links[k, 3]
            for d in range(np.uint64(dims)):
                v1, a1, i = v[np.uint64(k + 1), d], a[np.uint64(k + 1), d], np.uint64(k)
                v[i, d], a[i, d] = v[i, d] - l0 * v1 - l1 * a1, a[i, d] - l2 * v1 - l3 * a1


@_kernel
def take(least_share: float, points: Array, durations: Array, knots: Array, spans: Array, times: Array) -> bool:
    """Copy a plan's arguments, and add up its times. Returns whether all are finite, with no duration too short."""
    batch, count = durations.shape
    _require(len(points) == len(knots) and spans.shape == (batch, count) and times.shape == (batch, count + 1))
    good = True
    for i in range(len(points)):  # which are flat
        knots[i] = points[i]
        good &= abs(points[i]) < np.inf
    for b in range(batch):
        times[b, 0] = total = longest = 0.0
        for k in range(count):
            spans[b, k] = durations[b, k]
            times[b, k + 1] = total = total + durations[b, k]
            longest = max(longest, durations[b, k])
        good &= total < np.inf
        for k in range(count):
            good &= durations[b, k] > least_share * longest
    return good


@inline
def _require_system(rows: Array, work: Array, links: Array, points: Array, durations: Array, given: Array) -> None:
    batch, count, dims = points.shape
    _require(count > 1 and durations.shape == (batch, count - 1) and len(given) == batch and given.shape[2] == dims)
    _require(rows.shape == (count, 2) and work.shape == (5, count, dims) and links.shape == (count, 4))
    for k in range(count):
        _require(rows[k, 0] < given.shape[1] and rows[k, 1] < given.shape[1])


@_kernel
def solve(rows: Array, work: Array, links: Array, points: Array, durations: Array, given: Array, out: Array) -> None:
    batch, count, dims = points.shape
    _require_system(rows, work, links, points, durations, given)
    _require(out.shape == (batch, count - 1, 6, dims))
    slopes, v, a, dv, da = work[0], work[1], work[2], work[3], work[4]
    for b in range(batch):
        for k in range(count - 1):
            rate = 1 / durations[b, k]
            for d in range(dims):
                slopes[k, d] = (points[b, k + 1, d] - points[b, k, d]) * rate
        for k in range(count):
            shorter = k - 1 if k == count - 1 or (k > 0 and durations[b, k - 1] < durations[b, k]) else k
            for d in range(dims):
                v[k, d], a[k, d] = slopes[np.uint64(shorter), d], 0.0
            for d in range(dims if rows[k, 0] >= 0 else 0):
                v[k, d] = given[b, rows[k, 0], d]
            for d in range(dims if rows[k, 1] >= 0 else 0):
                a[k, d] = given[b, rows[k, 1], d]
        for k in range(count):
            if rows[k, 0] < 0 or rows[k, 1] < 0:  # a segment that is not there counts as endless
                i, j, m = np.uint64(max(k - 1, 0)), np.uint64(min(k + 1, count - 1)), np.uint64(min(k, count - 2))
                before, after = durations[b, i] if k > 0 else np.inf, durations[b, m] if k < count - 1 else np.inf
                for d in range(dims):
                    one = quintic.arriving(
                        0.0, v[i, d] - slopes[i, d], a[i, d], v[k, d] - slopes[i, d], a[k, d], before
                    )
                    two = quintic.leaving(0.0, v[k, d] - slopes[m, d], a[k, d], v[j, d] - slopes[m, d], a[j, d], after)
                    dv[k, d], da[k, d] = one[0] + two[0], one[1] + two[1]
        _eliminate(durations[b], rows, dv, da, links)
        for k in range(count - 1):
            h = durations[b, k]
            for d in range(dims):
                v0, v1 = v[k, d] - slopes[k, d] - dv[k, d], v[k + 1, d] - slopes[k, d] - dv[k + 1, d]
                a0, a1 = a[k, d] - da[k, d], a[k + 1, d] - da[k + 1, d]
                out[b, k, 0, d], out[b, k, 1, d], out[b, k, 2, d] = points[b, k, d], v[k, d] - dv[k, d], a0
                out[b, k, 3, d], out[b, k, 4, d], out[b, k, 5, d] = quintic.coefficients(0.0, v0, a0, v1, a1, h)


@_kernel
def solve_backward(
    rows: Array,
    work: Array,
    links: Array,
    durations: Array,
    coefficients: Array,
    grad: Array,
    grad_points: Array,
    grad_durations: Array,
    grad_given: Array,
) -> None:
    """The adjoint method: one more solve gives the multipliers `v` and `a` of the continuity equations."""
    batch, count, dims = grad_points.shape
    _require_system(rows, work, links, grad_points, durations, grad_given)
    _require(
        durations.shape == grad_durations.shape and coefficients.shape == grad.shape == (batch, count - 1, 6, dims)
    )
    v, a, by_v, by_a = work[0], work[1], work[2], work[3]
    for b in range(batch):
        for d in range(dims):
            v[0, d] = a[0, d] = by_v[0, d] = by_a[0, d] = 0.0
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
                by_v[k, d], by_a[k, d] = by_v[k, d] + g1 + gv0, by_a[k, d] + g2 + ga0
                by_v[k + 1, d], by_a[k + 1, d] = gv1, ga1
                # Arriving later at the same state is arriving on time at the state of a moment before.
                for order, weight in enumerate((gd, gv1, ga1, a[k + 1, d], -v[k + 1, d])):
                    grad_h -= weight * quintic.derivative(order + 1, h, *_row(coefficients, b, k, d))
            grad_durations[b, k] = grad_h
        for k in range(count):
            for order in range(2):
                for d in range(dims if rows[k, order] >= 0 else 0):
                    grad_given[b, rows[k, order], d] = work[2 + order, k, d]


@_kernel
def move(times: Array, old: Array, knots: Array, coefficients: Array) -> bool:
    """Add one reach to a path through `old`, so that it has the ends of `knots`. Returns whether those are finite."""
    batch, count, dims = old.shape
    _require(knots.shape == old.shape and times.shape == (batch, count) and count > 1)
    _require(coefficients.shape == (batch, count - 1, 6, dims))
    finite = True
    for b in range(batch):
        c3, c4, c5 = quintic.coefficients(1.0, 0.0, 0.0, 0.0, 0.0, times[b, count - 1])
        for k in range(count - 1):
            for order in range(6):
                blend = quintic.derivative(order, times[b, k], 0.0, 0.0, 0.0, c3, c4, c5) / quintic.RATIOS[order]
                for d in range(dims):
                    shift = knots[b, 0, d] - old[b, 0, d]
                    change = knots[b, count - 1, d] - old[b, count - 1, d] - shift
                    coefficients[b, k, order, d] += change * blend + (0.0 if order else shift)
                    finite &= abs(change) < np.inf
            for d in range(dims if k else 0):
                knots[b, k, d] = coefficients[b, k, 0, d]
    return finite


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
def evaluate(order: int, grace: float, local: Array, coefficients: Array, times: Array, t: Array, out: Array) -> bool:
    """One row of `t` may serve the whole batch. Returns whether all of it is finite."""
    batch, samples, dims = out.shape
    _require(times.shape[1] > 1 and coefficients.shape == (batch, times.shape[1] - 1, 6, dims) and len(times) == batch)
    _require((len(t) == batch or len(t) == 1) and t.shape[1] == len(local) == samples)
    finite = batch > 0
    for b in range(batch):
        own = t[b if len(t) > 1 else 0]
        first = 0
        while first < samples:
            k, last, outside = _next_run(times[b], own, first, grace, local)
            finite &= abs(own[first]) < np.inf  # what is not finite is a run of its own
            for d in range(dims):
                x0, v0, a0, c3, c4, c5 = _row(coefficients, b, k, d)
                if outside and order > 0:
                    v0 = a0 = c3 = c4 = c5 = 0.0
                for m in range(np.uint64(first), np.uint64(last)):  # unsigned: no test for a negative index
                    out[b, m, d] = quintic.derivative(order, local[m], x0, v0, a0, c3, c4, c5)
            first = last
    return finite


@_reordering_kernel
def evaluate_backward(
    order: int,
    grace: float,
    work: Array,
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
    _require(times.shape[1] > 1 and 0 <= order <= 3 and work.shape == (2, samples))
    local, rates = work[0], work[1]
    for b in range(batch):
        last = 0
        while last < samples:
            first = last
            k, last, outside = _next_run(times[b], t[b], first, grace, local)
            if outside and order > 0:
                continue
            run = range(np.uint64(first), np.uint64(last))
            for m in run:
                rates[m] = 0.0
            if dims >= _WIDE:  # the same sums, with the dimensions innermost, so that those vectorise
                for m in run:
                    s, rate, power = local[m], 0.0, 1.0
                    for d in range(np.uint64(dims)):
                        rate += grad[b, m, d] * quintic.derivative(order + 1, s, *_row(coefficients, b, k, d))
                    rates[m] = rate
                    for i in range(order, 6):
                        factor, power = quintic.FACTORS[order, i] * power, power * s
                        for d in range(np.uint64(dims)):
                            grad_coefficients[b, k, i, d] += factor * grad[b, m, d]
            for d in range(dims if dims < _WIDE else 0):
                x0, v0, a0, c3, c4, c5 = _row(coefficients, b, k, d)
                m0 = m1 = m2 = m3 = m4 = m5 = 0.0
                for m in run:
                    g, s = grad[b, m, d], local[m]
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


@_reordering_kernel
def jerk_cost(coefficients: Array, durations: Array, out: Array) -> None:
    batch, count, width, dims = coefficients.shape
    _require(width == 6 and durations.shape == (batch, count) and len(out) == batch)
    (t0, t1, t2), (w0, w1, w2) = quintic.GAUSS
    for b in range(batch):
        cost = 0.0
        for k in range(count):
            h = durations[b, k]
            for d in range(dims):
                row = _row(coefficients, b, k, d)
                j0, j1, j2 = (
                    quintic.derivative(3, t0 * h, *row),
                    quintic.derivative(3, t1 * h, *row),
                    quintic.derivative(3, t2 * h, *row),
                )
                cost += h * (w0 * j0 * j0 + w1 * j1 * j1 + w2 * j2 * j2)
        out[b] = cost


@kernel
def locate_bounds(
    order: int, coefficients: Array, durations: Array, segments: Array, times: Array, values: Array
) -> None:
    batch, count, width, dims = coefficients.shape
    _require(durations.shape == (batch, count) and segments.shape == times.shape == values.shape == (batch, 2, dims))
    _require(width == 6 and 0 <= order <= 3)
    edges = np.empty(6)
    edges[0] = 0.0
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
