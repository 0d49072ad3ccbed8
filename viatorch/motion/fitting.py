"""From a recorded movement to a few via-points.

Via-points sit at the times of samples: `knots` are indices of samples. `controls` are the B-spline control points of
`viatorch.kernels.bspline`, one for each knot; the first and last stay on the first and last target.
"""

import numpy as np
import torch
from torch import Tensor

from viatorch.checks import Positive, convert, require_finite
from viatorch.kernels.bspline import refit
from viatorch.layers.arguments import Values, as_tensors, read_numbers
from viatorch.layers.minimum_jerk import MinimumJerk, MinimumJerkPath
from viatorch.motion.recording import Array, Samples, add_guards, merge_repeats

_FREE = 5  # controls on each side of a dropped knot that change when the two knots on each side move
_REACH = _FREE + 8  # knots on each side that the curve under those controls depends on


def fit_via_points(t: Values, x: Values, tolerance: float = 0.5) -> MinimumJerkPath:
    """A path with few via-points such that `path(t - t[0])` is within the distance `tolerance` of every row of `x`.

    It goes from rest at the first sample to rest at the last, so its `points` and `durations` describe it in full.
    The via-points between need not be samples. Times may repeat, but not go back. No gradient reaches the recording.

    Shape:
        - t: (M,)
        - x: (M, D)
    """
    tolerance = convert("tolerance", tolerance, Positive)
    t, x = _read_recording(t, x)
    times, positions = t.numpy(force=True), x.double().numpy(force=True)
    samples = merge_repeats(times.astype(float), positions, tolerance)
    guarded = add_guards(samples, tolerance, times.dtype)
    for share in (0.999, 0.9, 0.5):  # of the slack; the rest is for rounding the via-points to the dtype of x
        via_times, points = _fit(guarded._replace(slack=share * guarded.slack))
        if len(points) > len(samples.times):  # nothing to save: pass through the samples themselves
            via_times, points, _ = samples
        path = _plan(points, np.diff(via_times), x)
        if float((path(t) - x).norm(dim=-1).max()) <= tolerance:
            return path
    advice = "raise it, or give the recording in float64" if x.dtype == torch.float32 else "raise it"
    raise ValueError(f"tolerance {tolerance:g} is lost in the rounding of {x.dtype} on this recording: {advice}")


def _read_recording(t: Values, x: Values) -> tuple[Tensor, Tensor]:
    """The times since the first sample, and the positions."""
    x, _ = as_tensors(x=x, t=t)
    t = t if isinstance(t, Tensor) else read_numbers("t", t)  # clock times need every digit until t[0] is taken off
    if t.ndim != 1 or len(t) < 2:
        raise ValueError(f"t should have shape (M,) with M >= 2, not {tuple(t.shape)}")
    if x.ndim != 2 or len(x) != len(t) or x.shape[1] == 0:
        raise ValueError(f"x should have shape ({len(t)}, D), one row for each time, not {tuple(x.shape)}")
    require_finite("t", t)
    require_finite("x", x)
    t = t.detach()
    if (backwards := t.diff() < 0).any():
        row = int(backwards.nonzero()[0]) + 1
        raise ValueError(f"t runs backwards at row {row}: {float(t[row])} follows {float(t[row - 1])}")
    if t[-1] == t[0]:
        raise ValueError(f"t should span some time, but every row has {float(t[0])}")
    return (t - t[0]).to(x), x.detach()


def _plan(points: Array, durations: Array, like: Tensor) -> MinimumJerkPath:
    """The path in the dtype of `like`. Rounded durations shift the via-points in time: slide them along the curve."""
    layer, rounded = MinimumJerk(), like.new_tensor(durations)
    delays = np.cumsum(rounded.double().numpy(force=True) - durations)
    exact = layer.plan(points, durations)
    slid = points + exact(exact.times, order=1).numpy() * np.append(0, delays)[:, None]
    return layer.plan(like.new_tensor(slid), rounded)


def _fit(samples: Samples) -> tuple[Array, Array]:
    """The times and positions of the via-points."""
    knots, controls, fits = _split_until_close(samples)
    if not fits:
        return samples.times, samples.targets
    for _ in range(8):
        count = len(knots)
        knots, controls = _thin(samples, knots, controls)
        if len(knots) > 0.99 * count:
            break
    _, errors = refit(*samples, samples.times[knots], controls, 0, 0, 0)
    return samples.times[knots], (samples.targets - errors)[knots]


def _split_until_close(samples: Samples) -> tuple[Array, Array, bool]:
    """Halve every segment that misses a sample, until none does, or until every sample is a knot."""
    knots = np.array([0, len(samples.times) - 1])
    while True:
        controls = samples.targets[knots]
        worst, errors = refit(*samples, samples.times[knots], controls, 1, len(knots) - 1, 1)
        divisible = np.diff(knots) > 1
        if worst <= 1 or not divisible.any():
            return knots, controls, worst <= 1
        missed = ~(np.linalg.norm(errors / samples.slack[:, None], axis=1) < 1 - 1e-9)
        split = np.logical_or.reduceat(missed, knots[:-1]) | missed[knots[1:]]
        while not (split & divisible).any():  # then the fault lies with the neighbours
            split = np.convolve(split, [1, 1, 1])[1:-1] > 0
        knots = np.union1d(knots, (knots[:-1] + knots[1:])[split & divisible] // 2)


def _thin(samples: Samples, knots: Array, controls: Array) -> tuple[Array, Array]:
    """One sweep that drops each knot that its neighbours can do without."""
    knots, controls, kept = knots.copy(), controls.copy(), np.ones(len(knots), bool)
    start, i = 0, 1
    while i < len(knots) - 1:
        low, high = max(i - _REACH, start), i + _REACH + 1
        if fewer := _drop(samples, knots[low:high], controls[low:high], i - low):
            # Close the hole from the left, so that it falls behind every later window and nothing else has to move.
            knots[low + 1 : high], controls[low + 1 : high] = fewer
            kept[low], start, i = False, low + 1, i + 1
        i += 1
    return knots[kept], controls[kept]


def _drop(samples: Samples, knots: Array, controls: Array, i: int) -> tuple[Array, Array] | None:
    """A window of knots and controls without knot `i`, if the knots around it can be moved to make up for it."""
    knots, controls = np.delete(knots, i), np.delete(controls, i, 0)
    first, last = max(i - _FREE, 1), min(i + _FREE, len(knots) - 1)
    nearby = samples.rows(slice(knots[max(first - 3, 0)], knots[min(last + 2, len(knots) - 1)] + 1))

    def attempt(trial: Array, rounds: int = 1) -> tuple[float, Array]:
        moved = controls.copy()
        return refit(*nearby, samples.times[trial], moved, first, last, rounds)[0], moved

    worst, _ = attempt(knots)
    for share, hopeless in ((0.4, 5.0), (0.2, 2.5)):  # how far to move towards a neighbour, and when not to try
        if not 1 < worst < hopeless:
            break
        for j in (j for j in (i - 1, i, i - 2, i + 1) if 0 < j < len(knots) - 1):
            for neighbour in (j + 1, j - 1):
                trial = knots.copy()
                trial[j] += int(share * (knots[neighbour] - knots[j]))
                if trial[j] != knots[j] and (miss := attempt(trial)[0]) < worst:
                    knots, worst = trial, miss
                    break
    worst, moved = attempt(knots, rounds=12)
    return (knots, moved) if worst <= 1 else None
