"""The speed of fit_via_points, beside SciPy's smoothing splines: python benchmarks/fitting.py"""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy.interpolate import make_lsq_spline, make_splprep
from scipy.optimize import least_squares
from scipy.special import softmax
from timing import Row, seconds, show

from viatorch import fit_via_points


def recording(*shape: int) -> tuple[np.ndarray, np.ndarray]:
    """Three waves a column, at 100 Hz, on whole pixels. `shape` is (..., samples, columns)."""
    rng, t, waves = np.random.default_rng(1000), np.arange(shape[-2]) / 100, (*shape[:-2], 1, shape[-1], 3)
    return t, (15 * np.sin(t[:, None, None] * rng.uniform(1, 12, waves) + rng.uniform(0, 6, waves)).sum(-1)).round()


def with_free_knots(t: np.ndarray, x: np.ndarray, count: int) -> np.ndarray:
    """The misses of SciPy's spline with fitted timing, to our own stopping rule."""

    def misses(logs: np.ndarray) -> np.ndarray:
        inner = t[-1] * softmax(logs).cumsum()[:-1]
        return (make_lsq_spline(t, x, np.r_[[0] * 6, inner, [t[-1]] * 6], 5)(t) - x).ravel()

    return least_squares(misses, np.zeros(count - 1), bounds=(-2, 2), ftol=0.003).fun


def rows() -> Iterator[Row]:
    for samples, tolerance in (200, 2), (200, 1), (2000, 2):
        t, x = recording(samples, 2)
        ours = partial(fit_via_points, t, x, tolerance)
        squares = np.square(ours()(t).numpy() - x).sum()  # SciPy is asked for the same sum of squared misses
        peer = partial(make_splprep, x.T, u=t, s=squares, k=5)
        yield f"fit_via_points, {samples:,} samples, within {tolerance}", seconds(ours), "make_splprep", seconds(peer)
    short, long = (seconds(partial(fit_via_points, *recording(samples, 2), 2)) for samples in (10_000, 100_000))
    yield "fit_via_points, 100,000 samples", long, "10 fits of 10,000", 10 * short  # make_splprep takes minutes
    for samples in 200, 20_000:
        t, x = recording(samples, 2)
        clean, wild = seconds(partial(fit_via_points, t, x, 2)), x + 500 * (np.arange(samples) % 50 == 25)[:, None]
        ours = seconds(partial(fit_via_points, t, wild, 2, outliers=0.05))
        yield f"outliers=0.05, {samples:,} samples", ours, "the same, with none to find", clean
    t, x = recording(1000, 100, 7)
    knots = np.r_[[0] * 5, np.linspace(0, t[-1], 8), [t[-1]] * 5]
    ours, peer = partial(fit_via_points, t, x, count=8), lambda: [make_lsq_spline(t, each, knots, 5) for each in x]
    yield "count=8, 1,000 x 100 samples x 7", seconds(ours), "make_lsq_spline, timing not fitted", seconds(peer)
    ours, peer = partial(fit_via_points, t, x[:10], count=8), lambda: [with_free_knots(t, each, 8) for each in x[:10]]
    errors = [f"{np.sqrt(np.mean(np.square(misses))):.2f}" for misses in (ours()(t).numpy() - x[:10], peer())]
    yield f"count=8, 10 of them: error {errors[0]}", seconds(ours), f"least_squares: error {errors[1]}", seconds(peer)


if __name__ == "__main__":
    show(rows())
