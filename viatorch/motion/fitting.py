"""From recorded movements to a few via-points."""

from typing import Literal

import numpy as np
import torch
from torch import Tensor

from viatorch.checks import Count, Fraction, Period, Positive, convert, each_period, per_item
from viatorch.kernels.bspline import Pinned
from viatorch.layers.arguments import Values
from viatorch.layers.conditions import ENDS
from viatorch.layers.minimum_jerk import MinimumJerk
from viatorch.layers.path import MinimumJerkPath
from viatorch.motion import knots, recording
from viatorch.motion.columns import read_columns
from viatorch.motion.knots import Curve
from viatorch.motion.outliers import find_outliers
from viatorch.motion.recording import Array, extent, lengths

Ends = Literal["free", "rest"]
Tolerance = Positive | list[Positive] | None
MOST_POINTS = 100_000


class FittedPath(MinimumJerkPath):
    """A path that also says how it relates to its recording.

    Attributes:
        row_times: an array (..., M), the time of each row on the path's clock.
        left_out: a mask (..., M) of the rows that were missing, or were left out as outliers.
        tolerance: the one that was kept, or None with `count`.
        end_conditions: with these, `MinimumJerk().plan(points, durations, **end_conditions)` is this path again.
    """

    def __init__(
        self,
        path: MinimumJerkPath,
        end_conditions: dict[str, Tensor],
        row_times: Array,
        left_out: Array,
        tolerance: Tolerance,
        periods: Array,
    ) -> None:
        vars(self).update(vars(path))
        period = self._knots.new_tensor(periods) if periods.any() else None
        # Nobody asked for the fitted ends, so `within` scales them with the pace and keeps the shape.
        self._conditions = self._conditions._replace(moving=False, period=period)
        self.end_conditions, self.row_times, self.left_out = end_conditions, row_times, left_out
        self.tolerance = tolerance


def fit_via_points(
    t: Values,
    x: Values,
    tolerance: Tolerance = None,
    ends: Ends = "free",
    outliers: Fraction = 0.0,
    period: Period = None,
    *,
    count: Count | None = None,
) -> FittedPath:
    """A path with few via-points such that `path(t - t[0])` is within the distance `tolerance` of every row of `x`.

    Rows with a NaN or a masked entry are skipped. Times may repeat, but not go back. No gradient reaches the recording.

    Args:
        tolerance: one distance, or one a column. By default 0.5% of the recording's extent, or more if it is noisy.
        ends: "free" fits the position, velocity and acceleration at both ends. "rest" goes from rest at the first
            sample to rest at the last.
        outliers: the largest share of the rows that may be left out, where the recording jumps away and back.
        period: of each column that wraps. The path is continuous, and matches such a column up to whole periods.
        count: in place of a tolerance, fit this many points, ends included, by least squares. `x` may then be a batch,
            or both `t` and `x` lists of demonstrations of any lengths.

    Shape:
        - t: (M,), or with `count` (..., M)
        - x: (M, D), or with `count` (..., M, D)
    """
    times, positions, like = read_columns(t, x)
    tolerance, count = convert("tolerance", tolerance, Tolerance), convert("count", count, Count | None)
    outliers, dims = convert("outliers", outliers, Fraction), positions.shape[-1]
    periods = np.array(each_period(convert("period", period, Period), dims))
    pinned = (3, 3) if convert("ends", ends, Ends) == "rest" else (0, 0)
    if outliers >= 1:
        raise ValueError("outliers should be a share of the rows below 1, such as 0.1")
    if count is None:
        if positions.ndim > 2:
            raise ValueError(f"t and x make a batch of shape {positions.shape[:-2]}, which needs count=")
        return _fit_closely(times, positions, like, tolerance, pinned, outliers, periods)
    if tolerance is not None:
        raise ValueError("count and tolerance should not both be given: each decides the number of points")
    if not 2 <= count <= MOST_POINTS:
        raise ValueError(f"count should be from 2 (the two ends) to {MOST_POINTS:,}, not {count}")
    return _fit_count(times, positions, like, count, pinned, outliers, periods)


def _fit_count(
    t: Array, x: Array, like: Tensor, count: int, pinned: Pinned, outliers: float, periods: Array
) -> FittedPath:
    batch, dims = t.shape[:-1], x.shape[-1]
    curves = Curve(np.empty((*batch, count, dims)), np.empty((*batch, count - 1)), np.empty((*batch, 4, dims)))
    left_out = np.ones(t.shape, bool)
    for item in np.ndindex(batch):
        try:
            rows, kept = _choose_rows(t[item], x[item], None, outliers, periods)
        except ValueError as error:
            raise ValueError(f"{error}, in batch item {list(item)}" if item else str(error)) from None
        unit = recording.USUAL_TOLERANCE * extent(kept) or 1.0
        moments = recording.group_by_time(t[item][rows], (kept - kept[0]) / unit)
        samples = recording.with_leeway(moments.times, moments.centres, moments.counts**-0.5)
        curve = knots.best(samples, pinned, count).scaled(kept[0], unit, moments.times[-1])
        curves.points[item], curves.durations[item], curves.ends[item], left_out[item][rows] = *curve, False
    return FittedPath(*_plan(curves, like, pinned), t, left_out, None, periods)


def _choose_rows(t: Array, x: Array, unit: Array | None, outliers: float, periods: Array) -> tuple[Array, Array]:
    """The rows to follow, and their positions, unwrapped."""
    rows = present = np.flatnonzero(~np.isnan(lengths(x)))
    if len(rows) < 2:
        raise ValueError(f"x should have 2 or more rows with no missing value, not {len(rows)}")
    if (most := int(outliers * len(rows) + 1e-9)) and t[rows[-1]] > t[rows[0]]:
        for _ in range(3 if unit is None else 1):  # wild rows widen the default tolerance, until they are out
            scale = recording.default_tolerance(t[rows], _unwrap(x[rows], periods)) if unit is None else unit
            rows = present[~find_outliers(t[present], _unwrap(x[present], periods) / scale, most)]
    if t[rows[-1]] == t[rows[0]]:
        raise ValueError("t should span some time, but every row that has a position has the same stamp")
    return rows, _unwrap(x[rows], periods)


def _unwrap(x: Array, periods: Array) -> Array:
    for column in periods.nonzero()[0]:
        x[:, column] = np.unwrap(x[:, column], period=periods[column])
    return x


def _fit_closely(
    t: Array, x: Array, like: Tensor, tolerance: Tolerance, pinned: Pinned, outliers: float, periods: Array
) -> FittedPath:
    given = None if tolerance is None else np.array(per_item("tolerance", tolerance, x.shape[1]))
    rows, kept = _choose_rows(t, x, given, outliers, periods)
    if tolerance is None:
        rounding = max(4 * torch.finfo(like.dtype).eps, 1e-13) * float(abs(kept).max())
        tolerance = max(recording.default_tolerance(t[rows], kept), rounding)
    unit, lost = np.array(tolerance), f"tolerance {tolerance} is lost in the rounding of this recording: raise it"
    if (1e-15 * abs(kept).max(0) > unit).any():
        raise ValueError(lost)
    times, centres, slack = recording.merge_repeats(t[rows], (kept - kept[0]) / unit, rows, tolerance)
    for share, dtype in (0.999, like.dtype), (0.9, like.dtype), (0.8, torch.float64):  # the rest is for rounding
        samples = recording.with_leeway(times, centres, share * slack)
        curve = knots.fewest(samples, pinned).scaled(kept[0], unit, times[-1])
        path, conditions = _plan(curve, like.new_empty(0, dtype=dtype), pinned)
        misses = path(t).numpy(force=True) - x
        for column in periods.nonzero()[0]:
            misses[:, column] -= periods[column] * np.round(misses[:, column] / periods[column])
        followed = lengths(misses / unit) <= 1
        if followed[rows].all() and (dtype == torch.float64 or _is_rounded_well(path, curve, unit)):
            return FittedPath(path, conditions, t, ~followed, tolerance, periods)
    raise ValueError(lost)


def _is_rounded_well(path: MinimumJerkPath, curve: Curve, unit: Array) -> bool:
    """A long segment magnifies the rounding of short ones beside it, and may have no sample to show that."""
    middles = curve.durations.cumsum() - curve.durations / 2
    exact = MinimumJerk().plan(curve.points, curve.durations, *curve.ends)(middles).numpy()
    return lengths((path(middles).numpy(force=True) - exact) / unit).max() <= 0.5


def _plan(curve: Curve, like: Tensor, pinned: Pinned) -> tuple[MinimumJerkPath, dict[str, Tensor]]:
    points, durations, ends = [torch.from_numpy(array).to(like) for array in curve]
    conditions: dict[str, Values] = {} if any(pinned) else dict(zip(ENDS, ends.unbind(-2), strict=True))
    return MinimumJerk().plan(points, durations, **conditions), conditions
