"""What a curve must do to follow a recording: one target for each distinct time, and how far from it it may pass."""

import math
from typing import NamedTuple

import numpy as np

Array = np.ndarray
SAME_TIME = 1e-3  # of a usual step: stamps closer than this count as equal
GAP_LEEWAY = 0.02  # of the recording's extent: the most that a gap adds to the leeway
USUAL_TOLERANCE, LOOSEST_DEFAULT = 0.005, 0.05  # of the extent


class Samples(NamedTuple):
    times: Array  # (M,), strictly increasing from 0 to 1
    targets: Array  # (M, D)
    slack: Array  # (M,), how far from each target the curve may pass
    leeway: Array  # (M - 1,), and how far from the straight line to the next


class Moments(NamedTuple):
    """The rows of a recording, grouped by their time."""

    times: Array
    centres: Array
    starts: Array  # the first row of each
    counts: Array


def group_by_time(t: Array, x: Array) -> Moments:
    steps = t[1:] - t[:-1]
    apart = steps > max(SAME_TIME * _quantile(steps, 0.9), 1e-12 * t[-1])
    if apart.all():
        return Moments(t, x, np.arange(len(t)), np.ones(len(t), int))
    starts = np.flatnonzero(np.append(True, apart))
    counts = np.diff(starts, append=len(t))
    return Moments(t[starts], np.add.reduceat(x, starts) / counts[:, None], starts, counts)


def _enclose(moments: Moments, x: Array, enough: float) -> tuple[Array, Array]:
    """The centre and radius of a ball around each moment's rows: the smallest, if the mean's is above `enough`."""
    _, centres, starts, counts = moments
    if len(starts) == len(x):
        return centres, np.zeros(len(x))
    centres, radii = centres.copy(), np.maximum.reduceat(lengths(x - centres.repeat(counts, 0)), starts)
    for i in np.flatnonzero((counts > 2) & (radii > enough)):
        centres[i], radii[i] = _smallest_ball(x[starts[i] : starts[i] + counts[i]])
    return centres, radii


def merge_repeats(t: Array, x: Array, rows: Array, tolerance: float | list[float]) -> tuple[Array, Array, Array]:
    """Times, targets and slack. Rows that share a time become the centre of a ball around them, which uses up slack.

    `x` is in units of `tolerance`, and `rows` are their numbers in the recording.
    """
    moments = group_by_time(t, x)
    centres, radii = _enclose(moments, x, 0.5)
    if radii[worst := radii.argmax()] > 1 - 1e-5:
        first, last = rows[moments.starts[worst]], rows[moments.starts[worst] + moments.counts[worst] - 1]
        needed = ", ".join(f"{value:.5g}" for value in radii[worst] * np.ravel(tolerance))
        given = ", ".join(f"{value:g}" for value in np.ravel(tolerance))
        raise ValueError(
            f"tolerance should be above {needed}, not {given}: rows {first} to {last} share one time, and no point is "
            "closer than that to all of them"
        )
    return moments.times, centres, 1 - radii


def _smallest_ball(points: Array) -> tuple[Array, float]:
    """The centre is a weighted mean. Move weight from the nearest point to the farthest until they are level."""
    weights, centre = np.eye(1, len(points))[0], points[0]
    for _ in range(10_000):
        squares = np.square(points - centre).sum(1)
        far, near = squares.argmax(), np.where(weights > 0, squares, np.inf).argmin()
        if squares[far] - squares[near] <= 1e-9 * squares[far]:
            break
        direction = points[far] - points[near]
        shift = min(weights[near], (squares[far] - squares[near]) / (2 * direction @ direction))
        weights[far] += shift
        weights[near] -= shift
        centre = centre + shift * direction
    return centre, np.linalg.norm(points - centre, axis=1).max()


def with_leeway(times: Array, targets: Array, slack: Array) -> Samples:
    """Samples in units of the tolerance. If the first is late, the curve is to wait near it from time 0.

    Between two samples the curve may stray by half the distance that a usual step covers there. Across a gap it gets
    one such distance for each missing sample, so that it can keep its course, but only up to `GAP_LEEWAY`.
    """
    if late := times[0] > 0:
        times, targets = np.append(0, times), np.concatenate([targets[:1], targets])
    steps = times[1:] - times[:-1]
    spans = np.maximum(steps / _quantile(steps, 0.5), 1)
    strides = np.zeros(len(steps) + 2)
    strides[1:-1] = lengths(targets[1:] - targets[:-1]) / spans
    stride = np.maximum(np.maximum(strides[:-2], strides[2:]), strides[1:-1])  # a turn has a short chord
    spans[0] += late
    leeway = 1 + np.maximum(stride / 2, np.minimum(stride * (spans - 1), GAP_LEEWAY * extent(targets)))
    return Samples(
        times / times[-1], np.ascontiguousarray(targets), np.append(leeway[0], slack) if late else slack, leeway
    )


def default_tolerance(t: Array, x: Array) -> float:
    """A small share of the recording's extent, or more if its noise or its repeated stamps need that."""
    moments, size = group_by_time(t, x), extent(x)
    noise, repeats = _largest_noise(moments.times, moments.centres), _enclose(moments, x, math.inf)[1].max()
    return float(max(USUAL_TOLERANCE * size, min(noise, LOOSEST_DEFAULT * size), 1.25 * repeats)) or 1.0


def _largest_noise(t: Array, x: Array) -> float:
    """The largest miss that noise should give. It is read from fourth divided differences, where motion cancels."""
    if (count := len(t) - 4) < 8:
        return 0.0
    t = t / t[-1]
    five = np.arange(5)[:, None] + np.arange(0, count, 1 + count // 2000)
    weights = 1 / (t[five] - t[five][:, None] + np.eye(5)[..., None]).prod(0)
    differences = np.einsum("km,kmd->md", weights / np.sqrt(np.square(weights).sum(0)), x[five])
    deviations = _quantile(abs(differences), 0.75) / 1.15  # as of a normal distribution
    return math.hypot(*deviations) + deviations.max() * math.sqrt(2 * math.log(len(t)))


def extent(x: Array) -> float:
    """The diagonal of the box around the rows."""
    columns = np.ascontiguousarray(x.T)
    return math.hypot(*(columns.max(1) - columns.min(1)))


def lengths(rows: Array) -> Array:
    return np.sqrt(np.einsum("...d,...d->...", rows, rows))


def _quantile(values: Array, share: float) -> Array:
    """Down the first axis, and one of the values. NumPy's own takes ten times as long on a short recording."""
    rank = int(share * (len(values) - 1))
    return np.partition(values, rank, 0)[rank]
