"""The searches for via-points: the fewest that keep a tolerance, or the best of a given count.

The times of via-points are the knots of a spline. Time runs from 0 to 1, and distances are in tolerances.
"""

import math
from typing import NamedTuple

import numpy as np

from viatorch.kernels import bspline
from viatorch.kernels.bspline import Pinned
from viatorch.layers.minimum_jerk import MinimumJerk
from viatorch.motion.recording import GAP_LEEWAY, Array, Samples, extent, lengths

DAMPING = 0.1
NEAR = 1.2  # a miss, over its slack, that is worth some patience
TURNS, PATIENT_TURNS = 6, 20  # of moving knots, before more are added
STRETCH, MARGIN = 96, 16  # segments that a long recording refines together, and those on each side that take part
SWING = 0.1  # of the extent: how far outside the recording's range a given count of points may lead
SHORTEST = 1e-12  # segment, of the whole duration


class Curve(NamedTuple):
    """The arguments of `MinimumJerk.plan`."""

    points: Array  # (..., N, D)
    durations: Array  # (..., N - 1)
    ends: Array  # (..., 4, D): the velocity and acceleration at the start, and then at the end

    def scaled(self, origin: Array, unit: float | Array, duration: float) -> "Curve":
        paces = np.array([[duration], [duration**2]] * 2)
        return Curve(origin + unit * self.points, duration * self.durations, unit * self.ends / paces)


class _Spline(NamedTuple):
    """Knots, and what `bspline.refit` gives for them."""

    knots: Array
    points: Array
    misses: Array
    worst: Array
    squares: Array
    controls: Array
    gram: Array
    pull: Array

    def moved_knots(self, pinned: Pinned, damping: float, enough: float) -> Array:
        return bspline.move(self.knots, *self[3:], pinned, damping, enough)

    def curve(self) -> Curve:
        """An end's derivatives follow from the three controls there."""
        h, c, ends = self.knots[1:] - self.knots[:-1], self.controls, np.empty((4, self.points.shape[1]))
        for i, (c0, c1, c2), near, far in (0, c[:3], h[0], sum(h[:2])), (2, c[:-4:-1], -h[-1], -sum(h[-2:])):
            ends[i] = velocity = (c1 - c0) * (5 / near)
            ends[i + 1] = ((c2 - c1) * (5 / far) - velocity) * (4 / near)
        return Curve(self.points, h, ends)


class _TooManyKnots(Exception):
    """The tolerance is too tight to save anything."""


def _refit(samples: Samples, weights: Array, knots: Array, pinned: Pinned) -> _Spline:
    return _Spline(knots, *bspline.refit(*samples, weights, knots, pinned))


def fewest(samples: Samples, pinned: Pinned) -> Curve:
    """A curve with few points that keeps every slack and leeway."""
    try:
        return _refine(samples, np.ones(len(samples.times)), samples.times[[0, -1]], pinned, len(samples.times)).curve()
    except _TooManyKnots:
        return _through_samples(samples, pinned)


def _refine(samples: Samples, weights: Array, knots: Array, pinned: Pinned, most: int) -> _Spline:
    """Add knots where the curve misses, and let those near there settle, until none misses."""
    while len(knots) <= most and (knots[1:] - knots[:-1]).min() > SHORTEST:
        long, history = len(knots) > 2 * STRETCH, [math.inf] * 3
        for turn in range(1, PATIENT_TURNS + 1):
            spline = _refit(samples, weights, knots, pinned)
            if (worst := spline.worst.max()) <= 1:
                return spline
            history.append(worst)
            stalled = worst > 0.98 * history[-4]
            if long or stalled or turn >= (PATIENT_TURNS if worst < NEAR else TURNS):
                break
            close = bspline.reweigh(samples.times, spline.misses, knots, spline.worst, weights)
            if not close and (turn > 1 or len(knots) == 2):
                break
            knots = spline.moved_knots(pinned, DAMPING, 1.0)
        knots = bspline.split(knots, spline.worst, NEAR if worst > NEAR else 1.0)
        if long:
            knots = _refine_stretches(samples, weights, knots, pinned, spline.knots[:-1][spline.worst > 1])
    raise _TooManyKnots


def _refine_stretches(samples: Samples, weights: Array, knots: Array, pinned: Pinned, missed: Array) -> Array:
    """The knots once each stretch that misses has been refined apart, so that no hard place holds up the rest."""
    times, targets, slack, leeway = samples
    done = -np.inf
    while len(missed := missed[missed.searchsorted(done) :]):
        start = int(knots.searchsorted(missed[0]))
        low, high = max(start - MARGIN, 0), min(start + STRETCH + MARGIN, len(knots) - 1)
        done = knots[high - MARGIN] if high < len(knots) - 1 else np.inf
        rows = slice(times.searchsorted(knots[low], "right") - 1, times.searchsorted(knots[high]) + 1)
        part = Samples(times[rows], targets[rows], 0.99 * slack[rows], 0.99 * leeway[rows])  # the whole will differ
        ends, most = (pinned[0] * (low == 0), pinned[1] * (high == len(knots) - 1)), 2 * (len(part.times) + STRETCH)
        refined = _refine(part, weights[rows], knots[low : high + 1], ends, most)
        knots = np.concatenate([knots[:low], refined.knots, knots[high + 1 :]])
    return knots


def _through_samples(samples: Samples, pinned: Pinned) -> Curve:
    """With nothing to save, pass through every sample, and through the middle of each segment that would swing out."""
    times, points, _, leeway = samples
    ends = np.zeros((4, points.shape[1]))
    leeway = np.maximum(leeway, GAP_LEEWAY * extent(points))
    if not any(pinned):
        ends[::2] = (points[[1, -1]] - points[[0, -2]]) / np.diff(times)[[0, -1], None]
    while True:
        steps, shares = np.diff(times), np.array([[0.25], [0.5], [0.75]])
        lines = points[:-1] + shares[..., None] * np.diff(points, axis=0)
        curve = MinimumJerk().plan(points, steps, *ends)(times[:-1] + shares * steps).numpy()
        (wide,) = np.nonzero((lengths(curve - lines).max(0) > leeway) & (steps > SHORTEST))
        if not len(wide) or len(times) > 10 * len(samples.times) + 100:
            return Curve(points, steps, ends)
        times = np.insert(times, wide + 1, times[wide] + steps[wide] / 2)
        points, leeway = np.insert(points, wide + 1, lines[1, wide], 0), np.insert(leeway, wide, leeway[wide])


def best(samples: Samples, pinned: Pinned, count: int) -> Curve:
    """`count` points with little squared error.

    Many samples outweigh the few guards in a gap. So while the curve swings out, those get less leeway.
    """
    curve, tried = _least_squares(samples, pinned, count), []
    if np.diff(samples.times).max() < 0.2 / count:  # too dense to swing unseen
        return curve
    while (swing := _swing(curve, samples.targets)) > SWING:
        tried.append((swing, curve))
        if len(tried) == 6:
            return min(tried, key=lambda each: each[0])[1]
        samples = samples._replace(leeway=samples.leeway / 3)
        curve = _least_squares(samples, pinned, count)
    return curve


def _swing(curve: Curve, targets: Array) -> float:
    """How far the curve leaves the box around the targets, as a share of that."""
    low, high = MinimumJerk().plan(curve.points, curve.durations, *curve.ends).bounds()
    return max(*(targets.min(0) - low.numpy()), *(high.numpy() - targets.max(0))) / (extent(targets) or 1.0)


def _least_squares(samples: Samples, pinned: Pinned, count: int) -> Curve:
    """Half of the knots start evenly, and the rest split the worst segments. Levenberg-Marquardt steps move all."""
    knots, weights = np.linspace(0, 1, count // 2 + 1), np.ones(len(samples.times))
    while True:
        spline, damping = _refit(samples, weights, knots, pinned), DAMPING
        cost = spline.squares.sum()
        for _ in range(12 if len(knots) == count else 2):
            trial = _refit(samples, weights, spline.moved_knots(pinned, damping, 0.0), pinned)
            gain = cost - trial.squares.sum()
            spline, cost, damping = (trial, cost - gain, damping / 4) if gain > 0 else (spline, cost, damping * 8)
            if abs(gain) <= 0.003 * cost:
                break
        if len(knots) == count:
            return spline.curve()
        knots, steps = spline.knots, spline.knots[1:] - spline.knots[:-1]
        need = (spline.squares + 1e-9 * steps) * (steps > 0.01 / count)  # an exact fit splits its longest segments
        split = need.argsort()[-min(1 + count // 12, count - len(knots)) :]
        knots = np.sort(np.concatenate([knots, knots[split] + steps[split] / 2]))
