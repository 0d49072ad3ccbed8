"""What a curve must do to follow a recording: one target for each distinct time, and how far from it it may pass."""

from typing import NamedTuple

import numpy as np

Array = np.ndarray


class Samples(NamedTuple):
    times: Array  # (M,), strictly increasing
    targets: Array  # (M, D)
    slack: Array  # (M,), positive

    def rows(self, index: slice | Array) -> "Samples":
        return Samples(self.times[index], self.targets[index], self.slack[index])


def merge_repeats(t: Array, x: Array, tolerance: float) -> Samples:
    """Samples that share a time become the centre of the smallest ball around them, which uses up some slack."""
    starts = np.flatnonzero(np.diff(t, prepend=-np.inf) > 1e-12 * t[-1])  # 0.1 + 0.2 is the same time as 0.3
    times, counts = t[starts], np.diff(starts, append=len(t))
    centres = np.add.reduceat(x, starts) / counts[:, None]
    radii = np.maximum.reduceat(np.linalg.norm(x - centres.repeat(counts, 0), axis=1), starts)
    for i in np.flatnonzero((counts > 2) & (radii > tolerance / 2)):  # elsewhere the mean is exact or good enough
        centres[i], radii[i] = _smallest_ball(x[starts[i] : starts[i] + counts[i]])
    worst = radii.argmax()
    if radii[worst] > tolerance * (1 - 1e-5):
        raise ValueError(
            f"tolerance should be above {radii[worst]:.5g}, not {tolerance:g}: rows {starts[worst]} to "
            f"{starts[worst] + counts[worst] - 1} share one time, and no point is closer than that to all of them"
        )
    return Samples(times, centres, tolerance - radii)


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


def add_guards(samples: Samples, tolerance: float, dtype: np.dtype) -> Samples:
    """Add loose targets on the straight lines between samples, where the curve could otherwise swing far out.

    Each step gets one in its middle. A long pause gets more, closer and closer together towards either end.
    Their times are ones that `dtype` can hold.
    """
    times, targets, _ = samples
    steps, chords = np.diff(times), np.diff(targets, axis=0)
    lengths = np.pad(np.linalg.norm(chords, axis=1), 1)
    slack = tolerance + np.max([lengths[:-2], lengths[1:-1], lengths[2:]], 0) / 2  # a turn has a short chord
    shares = 0.5 ** (1 + np.arange(20) / 2)
    step, level = np.nonzero(np.maximum(steps / np.median(steps), 1)[:, None] * shares >= 0.5)
    step, shares = np.tile(step, 2), np.concatenate([shares[level], 1 - shares[level]])
    guards = (times[step] + shares * steps[step]).astype(dtype), targets[step] + shares[:, None] * chords[step]
    joined = Samples(*(np.concatenate(pair) for pair in zip(samples, (*guards, slack[step]), strict=True)))
    return joined.rows(np.unique(joined.times, return_index=True)[1])
