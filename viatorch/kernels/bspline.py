"""The inner loop of `fit_via_points`: move a stretch of a curve until it passes close to every sample.

A minimum-jerk path is a quintic spline with a knot at each via-point. Here it is written in B-splines, because each
of those reaches only three knots to either side, so one stretch can change while the rest stays as it is. A path at
rest at both ends repeats its first and last control point three times, which leaves one control point for each knot.
"""

import numpy as np

from viatorch.jit.functions import inline, kernel

Array = np.ndarray
WIDTH = 6  # the B-splines that overlap on one segment


@inline
def _clamp(index: int, count: int) -> int:
    return min(max(index, 0), count - 1)


@inline
def _basis(knots: Array, segment: int, time: float, values: Array) -> None:
    """Fill `values` with the weights of control points segment - 2 to segment + 3 (the Cox-de Boor recursion)."""
    values[0] = 1.0
    for degree in range(1, WIDTH):
        carry = 0.0
        for i in range(degree):
            after = knots[_clamp(segment + 1 + i, len(knots))] - time
            before = time - knots[_clamp(segment + 1 + i - degree, len(knots))]
            share = values[i] / (after + before)
            values[i] = carry + after * share
            carry = before * share
        values[degree] = carry


@inline
def _solve_banded(band: Array, right: Array) -> None:
    """Overwrite `right` with the solution of a positive definite system whose entry (i, i + k) is `band[i, k]`."""
    count, dims = right.shape
    for i in range(count):
        band[i, 0] *= 1 + 1e-13  # keeps it definite in spite of rounding
    for i in range(count):
        for k in range(1, min(WIDTH, count - i)):
            factor = band[i, k] / band[i, 0]
            for j in range(k, WIDTH):
                band[i + k, j - k] -= factor * band[i, j]
            for d in range(dims):
                right[i + k, d] -= factor * right[i, d]
    for i in range(count - 1, -1, -1):
        for d in range(dims):
            for k in range(1, min(WIDTH, count - i)):
                right[i, d] -= band[i, k] * right[i + k, d]
            right[i, d] /= band[i, 0]


@kernel
def refit(
    times: Array, targets: Array, slack: Array, knots: Array, controls: Array, first: int, last: int, rounds: int
) -> tuple[float, Array]:
    """Move `controls[first:last]` to bring the curve within each sample's `slack` of its target.

    The first round is least squares. Later ones weigh the worst samples more (Lawson's method), until all are
    within their slack or the weighted mean shows that they cannot be. Returns the largest ratio of distance to slack,
    and each target minus the curve.
    """
    count, dims = targets.shape
    basis, columns = np.empty((count, WIDTH)), np.empty((count, WIDTH), np.int64)
    errors, misses, weights = np.empty((count, dims)), np.empty(count), np.empty(count)
    band, step = np.empty((last - first, WIDTH)), np.empty((last - first, dims))
    segment = 0
    for m in range(count):
        while segment < len(knots) - 2 and times[m] >= knots[segment + 1]:
            segment += 1
        _basis(knots, segment, times[m], basis[m])
        for i in range(WIDTH):
            columns[m, i] = _clamp(segment - 2 + i, len(knots))
        weights[m] = 1.0
    done = 0
    while True:
        worst = excess = 0.0
        for m in range(count):
            misses[m] = 0.0
            for d in range(dims):
                error = targets[m, d]
                for i in range(WIDTH):
                    error -= basis[m, i] * controls[columns[m, i], d]
                errors[m, d] = error
                misses[m] += (error / slack[m]) ** 2
            worst = max(worst, misses[m] if misses[m] < np.inf else np.inf)
            excess += weights[m] * (misses[m] - 1)
        if done == rounds or (done > 0 and (worst <= 1 or excess > 0)):
            return np.sqrt(worst), errors
        band.fill(0.0)
        step.fill(0.0)
        for m in range(count):
            if done > 0:
                weights[m] *= misses[m] / worst + 0.01
            for i in range(WIDTH):
                row, weight = columns[m, i], weights[m] * basis[m, i] / slack[m] ** 2
                if first <= row < last:
                    for d in range(dims):
                        step[row - first, d] += weight * errors[m, d]
                    for j in range(WIDTH):
                        if row <= columns[m, j] < last:
                            band[row - first, columns[m, j] - row] += weight * basis[m, j]
        _solve_banded(band, step)
        for i in range(last - first):
            for d in range(dims):
                controls[first + i, d] += step[i, d]
        done += 1
