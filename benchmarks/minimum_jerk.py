"""The minimum-jerk interfaces beside SciPy, on one thread: python benchmarks/minimum_jerk.py"""

from collections.abc import Iterator

import numpy as np
import torch
from scipy.interpolate import BSpline, PPoly, make_interp_spline
from scipy.optimize import minimize
from scipy.special import softmax
from timing import Row, seconds, show

from viatorch import MinimumJerk, optimize_timing

# (trajectories, via-points, dimensions, samples)
SIZES = [
    (1, 8, 7, 200),
    (1024, 8, 7, 200),
    (32, 3, 2, 50),
    (4096, 4, 1, 20),
    (16, 30, 64, 1000),
    (1, 100_000, 3, 10**6),
]
NODES, WEIGHTS = np.polynomial.legendre.leggauss(3)
layer = MinimumJerk()


def problem(batch: int, count: int, dims: int, samples: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Points, durations and query times, each trajectory with its own."""
    rng = np.random.default_rng(0)
    durations = rng.uniform(0.2, 1, (batch, count - 1))
    return rng.normal(size=(batch, count, dims)), durations, np.linspace(0, 1, samples) * durations.sum(1)[:, None]


def scipy_spline(points: np.ndarray, durations: np.ndarray) -> BSpline:
    rest = [(1, np.zeros(points.shape[1])), (2, np.zeros(points.shape[1]))]
    return make_interp_spline(np.concatenate([[0], durations.cumsum()]), points, k=5, bc_type=(rest, rest))


def scipy_cost(spline: BSpline) -> float:
    knots = spline.t[5:-5, None]
    halves = np.diff(knots, axis=0) / 2
    return float((halves * WEIGHTS * np.square(spline(knots[:-1] + halves * (NODES + 1), 3)).sum(-1)).sum())


def scipy_peak(spline: BSpline, order: int) -> np.ndarray:
    curves = [PPoly.from_spline((spline.t, column, 5)).derivative(order) for column in spline.c.T]
    return np.array([np.nanmax(abs(f(np.append(f.x, f.derivative().roots(extrapolate=False))))) for f in curves])


def layer_rows(size: tuple[int, int, int, int]) -> Iterator[Row]:
    arrays = problem(*size)
    peer = seconds(lambda: [scipy_spline(points, durations)(t) for points, durations, t in zip(*arrays, strict=True)])
    label = "{:,} x {:,} points x {} dims x {:,} samples".format(*size)
    tensors = [torch.tensor(array) for array in arrays]
    yield f"MinimumJerk, {label}", seconds(lambda: layer(*tensors)), "SciPy make_interp_spline", peer
    leaves, grad = [tensor.clone().requires_grad_() for tensor in tensors], torch.ones_like(layer(*tensors))
    ours = seconds(lambda: torch.autograd.grad(layer(*leaves), leaves, grad))
    yield f"MinimumJerk with backward, {label}", ours, "SciPy make_interp_spline, forward only", peer


def path_rows(batch: int) -> Iterator[Row]:
    points, durations, t = problem(batch, 8, 7, 200)
    splines = list(map(scipy_spline, points, durations))
    path, times, label = layer.plan(points, durations), torch.tensor(t), f"{batch:,} x 8 points x 7 dims"
    peer = seconds(lambda: [spline(row) for spline, row in zip(splines, t, strict=True)])
    yield f"path(t), {label} x 200 samples", seconds(lambda: path(times)), "SciPy BSpline", peer
    peer = seconds(lambda: list(map(scipy_cost, splines)))
    yield f"path.jerk_cost, {label}", seconds(path.jerk_cost), "SciPy BSpline quadrature", peer
    peer = seconds(lambda: [scipy_peak(spline, 1) for spline in splines])
    yield f"path.bounds, {label}", seconds(lambda: path.bounds(1)), "SciPy PPoly.roots", peer
    peer = seconds(lambda: [scipy_peak(spline, order) for spline in splines for order in (1, 2, 3)])
    yield f"path.within, {label}", seconds(lambda: path.within(1, 2, 3)), "SciPy PPoly.roots", peer
    goal, shares = torch.ones(7, dtype=torch.float64), np.linspace(0, 1, 8)[:, None]
    peer = seconds(lambda: [scipy_spline(x + shares * (1 - x[-1]), h) for x, h in zip(points, durations, strict=True)])
    yield f"path.moved, {label}", seconds(lambda: path.moved(goal=goal)), "SciPy make_interp_spline", peer


def timing_row(batch: int, count: int, dims: int) -> Row:
    points = problem(batch, count, dims, 1)[0]

    def peer(item: np.ndarray) -> object:
        return minimize(lambda logs: np.log(scipy_cost(scipy_spline(item, softmax(logs)))), np.zeros(count - 1))

    ours, theirs = seconds(lambda: optimize_timing(points, 1)), seconds(lambda: list(map(peer, points)))
    return f"optimize_timing, {batch} x {count} points x {dims} dims", ours, "SciPy minimize (BFGS)", theirs


def condition_rows(batch: int) -> Iterator[Row]:
    points, durations, t = problem(batch, 8, 7, 200)
    times, label = np.pad(durations.cumsum(1), ((0, 0), (1, 0))), f"{batch:,} x 8 points x 7 dims x 200 samples"
    points[:, -1], natural = points[:, 0], [(3, np.zeros(7)), (4, np.zeros(7))]
    velocity, rest = torch.ones(7, dtype=torch.float64), [(1, np.zeros(7)), (2, np.zeros(7))]
    moving = [(1, np.ones(7)), rest[1]], rest
    for name, ends, call in (
        ("free ends", (natural, natural), lambda: layer.plan(points, durations, *["free"] * 4)(t)),
        ("a moving start", moving, lambda: layer.plan(points, durations, velocity)(t)),
        ("closed", "periodic", lambda: layer.plan(points[:, :-1], durations, closed=True)(t)),
    ):
        peer = seconds(
            lambda ends=ends: [
                make_interp_spline(x, y, 5, bc_type=ends)(u) for x, y, u in zip(times, points, t, strict=True)
            ]
        )
        yield f"MinimumJerk, {name}, {label}", seconds(call), "SciPy make_interp_spline", peer

    def in_two_parts(x: np.ndarray, h: np.ndarray, u: np.ndarray) -> np.ndarray:
        first, second, stop = scipy_spline(x[:4], h[:3]), scipy_spline(x[3:], h[3:]), h[:3].sum()
        return np.concatenate([first(u[u < stop]), second((u[u >= stop] - stop - 0.5).clip(0))])

    ours = seconds(lambda: layer.plan(points, durations, pauses={3: 0.5})(t))
    peer = seconds(lambda: list(map(in_two_parts, points, durations, t)))
    yield f"MinimumJerk, a pause, {label}", ours, "SciPy make_interp_spline, twice", peer


def rows() -> Iterator[Row]:
    """(label, our seconds, the peer's label, its seconds) for each interface, on small and large inputs."""
    for size in SIZES:
        yield from layer_rows(size)
    for batch in (1, 256):
        yield from path_rows(batch)
        yield from condition_rows(batch)
    yield from (timing_row(1, 8, 7), timing_row(32, 8, 7))


if __name__ == "__main__":
    show(rows())
