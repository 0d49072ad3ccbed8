"""The inner loops of `fit_via_points`: fit a quintic spline to samples, and move its knots to where they help most.

A minimum-jerk path is a quintic spline with a knot at each via-point. Here it is written in B-splines, which makes
least squares a banded system. K knots have K + 4 control points, and those from s to s + 5 shape segment s. `pinned`
is how many controls at the start and at the end stay on the sample there: 3 give rest, and 0 a free end.

All is written in plain loops, since Numba is slow to compile array expressions.
"""

import math

import numpy as np

from viatorch.jit.functions import inline, kernel

Array = np.ndarray
Pinned = tuple[int, int]
WIDTH = 6  # the B-splines that overlap on one segment
PROBES = 6  # the places in each segment that get a guard, if no sample is near
BLOCK = 24  # the knots whose moves are solved for together
REPULSION = 0.01  # between knots: the share of the squared error that it is worth to make a segment e times as long
CALM = 0.15  # the share of the squared error near a free end that it is worth to lose a usual acceleration there
CLOSE, FAR = 3.0, 15.0  # misses, over their slack, that weights may mend, and that surely need a knot


@inline
def _knot(knots: Array, index: int) -> float:
    return knots[min(max(index, 0), len(knots) - 1)]


@inline
def _on_line(times: Array, targets: Array, step: int, time: float, out: Array, row: int) -> int:
    """Set `out[row]` to the straight lines between samples, at a time in this step or later. Returns its step."""
    while step < len(times) - 2 and times[step + 1] < time:
        step += 1
    share = (time - times[step]) / (times[step + 1] - times[step])
    for d in range(targets.shape[1]):
        out[row, d] = targets[step, d] + share * (targets[step + 1, d] - targets[step, d])
    return step


@inline
def _band(gram: Array, first: int, last: int) -> Array:
    """The normal equations of controls `first:last`."""
    band = np.zeros((last - first, WIDTH))
    for s in range(max(first - 5, 0), min(last, len(gram))):
        for i in range(max(first - s, 0), min(last - s, WIDTH)):
            for j in range(i, WIDTH):
                band[s + i - first, j - i] += gram[s, i, j]
    return band


@inline
def _solve(band: Array, right: Array) -> None:
    """Overwrite `right` with the solution of a positive definite system whose entry (i, i + k) is `band[i, k]`."""
    (count, width), columns = band.shape, right.shape[1]
    for i in range(count):
        band[i, 0] *= 1 + 1e-13  # keeps it definite in spite of rounding
    for i in range(count):
        band[i, 0] = 1 / band[i, 0]
        for k in range(1, min(width, count - i)):
            factor = band[i, k] * band[i, 0]
            for j in range(k, width):
                band[i + k, j - k] -= factor * band[i, j]
            for d in range(columns):
                right[i + k, d] -= factor * right[i, d]
    for i in range(count - 1, -1, -1):
        for k in range(1, min(width, count - i)):
            for d in range(columns):
                right[i, d] -= band[i, k] * right[i + k, d]
        for d in range(columns):
            right[i, d] *= band[i, 0]


@inline
def _rows(
    times: Array, targets: Array, slack: Array, leeway: Array, knots: Array
) -> tuple[Array, Array, Array, Array, Array]:
    """The rows to fit, segment by segment: their times, targets, 1 / slack^2, samples, and each segment's first row.

    Beside the samples between the end knots, a segment has a guard on the straight line wherever samples are scarce
    for its length. So no segment can swing out unseen. Its first row is its knot, with no weight. For those two kinds
    the sample is `len(times)`.
    """
    count, dims, segments = len(times), targets.shape[1], len(knots) - 1
    size = count + (PROBES + 1) * segments
    when, wanted, strict = np.empty(size), np.empty((size, dims)), np.empty(size)
    source, starts = np.empty(size, np.int64), np.empty(segments + 1, np.int64)
    m = step = r = 0
    for s in range(segments):
        starts[s], spacing = r, (knots[s + 1] - knots[s]) / PROBES
        for probe in range(PROBES + 1):
            time = knots[s] + max(probe - 0.5, 0.0) * spacing
            step = _on_line(times, targets, step, time, wanted, r)
            if probe == 0 or min(time - times[step], times[step + 1] - time) > 0.6 * spacing:
                when[r], strict[r], source[r] = time, 1 / leeway[step] ** 2 if probe else 0.0, count
                r += 1
        while m < count and times[m] <= knots[s + 1]:
            if times[m] >= knots[0]:
                when[r], strict[r], source[r] = times[m], 1 / slack[m] ** 2, m
                for d in range(dims):
                    wanted[r, d] = targets[m, d]
                r += 1
            m += 1
    starts[segments] = r
    return when, wanted, strict, source, starts


@inline
def _bases(knots: Array, when: Array, starts: Array) -> Array:
    """Each row's weights of its segment's controls (the Cox-de Boor recursion)."""
    basis, near, scale = np.empty((len(when), WIDTH)), np.empty(10), np.empty((WIDTH, WIDTH))
    for s in range(len(knots) - 1):
        for i in range(10):
            near[i] = _knot(knots, s - 4 + i)
        for degree in range(1, WIDTH):
            for i in range(degree):
                scale[degree, i] = 1 / (near[5 + i] - near[5 + i - degree])
        for r in range(starts[s], starts[s + 1]):
            time, basis[r, 0] = when[r], 1.0
            for degree in range(1, WIDTH):
                carry = 0.0
                for i in range(degree):
                    share = basis[r, i] * scale[degree, i]
                    basis[r, i] = carry + (near[5 + i] - time) * share
                    carry = (time - near[5 + i - degree]) * share
                basis[r, degree] = carry
    return basis


@inline
def _acceleration(knots: Array, c: int) -> tuple[float, float, float]:
    """The weights of controls c - 2 to c in a control point of the acceleration. The first and last are its ends."""
    scale = 20 / (_knot(knots, c - 1) - _knot(knots, c - 5))
    before = scale / (_knot(knots, c - 1) - _knot(knots, c - 6))
    after = scale / (_knot(knots, c) - _knot(knots, c - 5))
    return before, -before - after, after


@inline
def _calm(knots: Array, controls: Array, squares: Array, end: int) -> float:
    """The weight of a free end's squared acceleration: the squared error near it, over the acceleration near it.

    With samples on one side only, least squares would bend an end sharply for a small gain. An exact fit stays.
    """
    segments, error, usual = len(squares), 0.0, 0.0
    for k in range(min(3, segments)):
        error += squares[segments - 1 - k if end else k]
    for k in (0, 3, 4, 5):  # a little of the end's own keeps one that the samples insist on
        c = max(segments + 4 - k, 3) if end else min(2 + k, segments + 3)  # never the other end
        w0, w1, w2 = _acceleration(knots, c)
        for d in range(controls.shape[1]):
            value = w0 * controls[c - 2, d] + w1 * controls[c - 1, d] + w2 * controls[c, d]
            usual += value * value / (3 if k else 50)
    return CALM * error / (usual + 1e-6)


@kernel
def refit(
    times: Array, targets: Array, slack: Array, leeway: Array, weights: Array, knots: Array, pinned: Pinned
) -> tuple[Array, Array, Array, Array, Array, Array, Array]:
    """The least-squares spline with these knots. A miss is a distance over its slack, and its square is weighted.

    Returns:
        points: (K, D), the curve at the knots.
        misses: (M,), of each sample.
        worst, squares: (K - 1,), each segment's largest miss, and its weighted sum of squared ones.
        controls: (K + 4, D).
        gram, pull: each segment's weighted products of its B-splines, (K - 1, 6, 6), and of its errors with them.
    """
    count, dims, segments = len(times), targets.shape[1], len(knots) - 1
    when, wanted, strict, source, starts = _rows(times, targets, slack, leeway, knots)
    basis, weight, gram = _bases(knots, when, starts), np.empty(len(when)), np.zeros((segments, WIDTH, WIDTH))
    for s in range(segments):
        for r in range(starts[s], starts[s + 1]):
            weight[r] = w = strict[r] * (weights[source[r]] if source[r] < count else 1.0)
            for i in range(WIDTH):
                for j in range(WIDTH):
                    gram[s, i, j] += w * basis[r, i] * basis[r, j]

    # Start from the straight lines and solve for the change, so that what the rows leave open stays near those.
    controls, first, last, step = np.empty((segments + 5, dims)), pinned[0], segments + 5 - pinned[1], 0
    for c in range(segments + 5):
        time = 0.0
        for i in range(5):
            time += _knot(knots, c - i) / 5
        step = _on_line(times, targets, step, knots[0] if c < first else time if c < last else knots[-1], controls, c)
    points, pull, squared = np.empty((segments + 1, dims)), np.zeros((segments, dims, WIDTH)), np.empty(len(when))
    squares, calm, solves = np.zeros(segments), np.zeros(2), 1 if pinned[0] and pinned[1] else 2
    for solved in range(solves + 1):
        for s in range(segments):
            for d in range(dims):
                c0, c1, c2 = controls[s, d], controls[s + 1, d], controls[s + 2, d]
                c3, c4, c5 = controls[s + 3, d], controls[s + 4, d], controls[s + 5, d]
                p0 = p1 = p2 = p3 = p4 = p5 = 0.0
                for r in range(starts[s], starts[s + 1]):
                    b0, b1, b2 = basis[r, 0], basis[r, 1], basis[r, 2]
                    b3, b4, b5 = basis[r, 3], basis[r, 4], basis[r, 5]
                    value = (b0 * c0 + b1 * c1 + b2 * c2) + (b3 * c3 + b4 * c4 + b5 * c5)
                    if r == starts[s]:
                        points[s, d], points[s + 1, d] = value, c5  # the second holds for the last knot
                    error = wanted[r, d] - value
                    squared[r], error = error * error + (squared[r] if d else 0.0), error * weight[r]
                    p0, p1, p2 = p0 + error * b0, p1 + error * b1, p2 + error * b2
                    p3, p4, p5 = p3 + error * b3, p4 + error * b4, p5 + error * b5
                for i, p in enumerate((p0, p1, p2, p3, p4, p5)):
                    pull[s, d, i] = p
            squares[s] = 0.0
            for r in range(starts[s], starts[s + 1]):
                squares[s] += squared[r] * weight[r]
        for end in range(2 if solved else 0):  # the first solution tells how hard to calm the ends
            s, offset = (segments - 1, 3) if end else (0, 0)
            bend = _acceleration(knots, s + offset + 2)
            if solved == 1 and not pinned[end]:
                calm[end] = _calm(knots, controls, squares, end)
                for i in range(3):
                    for j in range(3):
                        gram[s, offset + i, offset + j] += calm[end] * bend[i] * bend[j]
            for d in range(dims):
                value = 0.0
                for i in range(3):
                    value += bend[i] * controls[s + offset + i, d]
                for i in range(3):
                    pull[s, d, offset + i] -= calm[end] * value * bend[i]
                if solved == solves:
                    squares[s] += calm[end] * value * value
        if solved < solves:
            change = np.zeros((segments + 5, dims))
            for s in range(segments):
                for i in range(WIDTH):
                    for d in range(dims):
                        change[s + i, d] += pull[s, d, i]
            _solve(_band(gram, first, last), change[first:])
            for c in range(first, last):
                for d in range(dims):
                    controls[c, d] += change[c, d]

    misses, worst = np.zeros(count + 1), np.zeros(segments)
    for s in range(segments):
        for r in range(starts[s], starts[s + 1]):
            misses[source[r]] = miss = math.sqrt(squared[r] * strict[r])
            worst[s] = max(worst[s], miss if miss < math.inf else math.inf)
    return points, misses[:count], worst, squares, controls, gram, pull


@inline
def _slopes(knots: Array, controls: Array) -> tuple[Array, Array]:
    """How the curve changes with each knot j, beyond what its controls can do: `size[j]` (D,) times one function.

    The change is a multiple of (t - knot)^4 after the knot. Less its own B-spline terms from j + 2 on (by Marsden's
    identity), that is zero outside five segments. `shape[s, j - s + 1]` gives it on segment s, in that one's B-splines.
    """
    segments, dims, fifth = len(knots) - 1, controls.shape[1], np.empty(controls.shape)
    for order in range(1, WIDTH):  # leaves the fifth derivative on segment s in row s + 5
        lower = controls if order == 1 else fifth
        for c in range(segments + 4, order - 1, -1):
            scale = (WIDTH - order) / (_knot(knots, c + 1 - order) - _knot(knots, c - 5))
            for d in range(dims):
                fifth[c, d] = scale * (lower[c, d] - lower[c - 1, d])
    size, shape = np.empty((segments, dims)), np.zeros((segments, 5, WIDTH))
    for j in range(1, segments):
        for d in range(dims):
            size[j, d] = (fifth[j + 4, d] - fifth[j + 5, d]) / 24
        for c in range(j, j + 5):
            blossom = 0.2 if c < j + 2 else -0.2
            for k in range(c - 4, c + 1):
                blossom *= _knot(knots, k) - knots[j] if k != j else 1.0
            for s in range(j if c < j + 2 else max(c - 5, 0), min(c + 1 if c < j + 2 else j, segments)):
                shape[s, j - s + 1, c - s] = blossom
    return size, shape


@kernel
def move(
    knots: Array,
    worst: Array,
    squares: Array,
    controls: Array,
    gram: Array,
    pull: Array,
    pinned: Pinned,
    damping: float,
    enough: float,
) -> Array:
    """The knots after one damped Gauss-Newton step on the error that `refit` leaves (variable projection).

    The ends stay, and so does a knot with no miss above `enough` near it. The order of the knots is kept.
    """
    segments, dims, moved = len(knots) - 1, controls.shape[1], np.empty(len(knots))
    size, shape = _slopes(knots, controls)
    moved[0], moved[segments] = knots[0], knots[segments]
    for first in range(1, segments, BLOCK):
        last = min(first + BLOCK, segments)
        count, low, high = last - first, max(first - 3, pinned[0]), min(last + 7, segments + 5 - pinned[1])
        cross, absorbed = np.zeros((high - low, count)), np.zeros((high - low, count))
        normal, step = np.zeros((count, count)), np.zeros((count, 1))
        for j in range(first, last):
            for s in range(max(j - 3, 0), min(j + 2, segments)):
                for i in range(WIDTH):
                    product = 0.0
                    for k in range(WIDTH):
                        product += gram[s, i, k] * shape[s, j - s + 1, k]
                    if low <= s + i < high:
                        cross[s + i - low, j - first] += product
                        absorbed[s + i - low, j - first] += product
                    for k in range(j, min(s + 4, last)):
                        normal[j - first, k - j] += product * shape[s, k - s + 1, i]
                    for d in range(dims):
                        step[j - first, 0] += size[j, d] * shape[s, j - s + 1, i] * pull[s, d, i]
        _solve(_band(gram, low, high), absorbed)  # the controls will follow, and take up this much of each move
        for j in range(first, last):
            row = j - first
            for k in range(count - row):
                total, product = normal[row, k], 0.0
                for c in range(max(j - 3, low) - low, min(j + 7, high) - low):
                    total -= cross[c, row] * absorbed[c, row + k]
                for d in range(dims):
                    product += size[j, d] * size[j + k, d]
                normal[row, k] = total * product
            before, after, local, miss = 1 / (knots[j] - knots[j - 1]), 1 / (knots[j + 1] - knots[j]), 0.0, 0.0
            for s in range(max(j - 3, 0), min(j + 3, segments)):
                local, miss = local + squares[s], max(miss, worst[s])
            stiffness = local * (damping + REPULSION) if miss > enough else math.inf
            normal[row, 0] += stiffness * (before * before + after * after)
            step[row, 0] += local * REPULSION * (before - after)
        _solve(normal, step)
        for j in range(first, last):
            shift = step[j - first, 0] if abs(step[j - first, 0]) < math.inf else 0.0
            moved[j] = knots[j] + min(max(shift, 0.4 * (knots[j - 1] - knots[j])), 0.4 * (knots[j + 1] - knots[j]))
    return moved


@kernel
def reweigh(times: Array, misses: Array, knots: Array, worst: Array, weights: Array) -> bool:
    """Weigh the worst samples more (Lawson's method) where the curve is close. Returns whether any such one misses."""
    m, close = 0, False
    for s in range(len(worst)):
        local = max(max(worst[max(s - 1, 0)], worst[s]), max(worst[min(s + 1, len(worst) - 1)], 1.0))
        close |= worst[s] > 1 and local < CLOSE
        while m < len(times) and times[m] <= knots[s + 1]:
            weights[m] = min(max(weights[m] * (misses[m] / local / 0.9) ** 2, 1.0), 1000.0) if local < CLOSE else 1.0
            m += 1
    return close


@kernel
def split(knots: Array, worst: Array, least: float) -> Array:
    """The knots, and the middle of each segment that misses by more than `least` and than those around it.

    A much longer neighbour is split in its place, since sudden changes of length give sudden accelerations.
    """
    segments, count = len(worst), 0
    chosen, more = np.zeros(segments + 1), np.empty(2 * len(knots))
    for s in range(segments):
        peak = 0.0
        for k in range(max(s - 2, 0), min(s + 3, segments)):
            peak = max(peak, worst[k])
        if worst[s] > least and worst[s] >= min(peak, FAR):
            best, longest = s, 3 * (knots[s + 1] - knots[s])
            for k in range(max(s - 1, 0), min(s + 2, segments)):
                if knots[k + 1] - knots[k] > longest:
                    best, longest = k, knots[k + 1] - knots[k]
            chosen[best] = 1
    for s in range(segments + 1):
        more[count], count = knots[s], count + 1
        if chosen[s]:
            more[count], count = (knots[s] + knots[s + 1]) / 2, count + 1
    return more[:count]
