"""`fastest` on a Franka Panda, beside toppra and Ruckig: python benchmarks/fastest.py [FIRST SEED]

It needs `pip install toppra ruckig`. The search was tuned on seeds below 40; the default is the 20 from 1000 on.
"""

import sys
import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import ruckig
import toppra
import torch
from timing import seconds

from viatorch import fastest
from viatorch.experiment.tables import table

# The maker's limits for each joint: lowest and highest position, velocity, acceleration and jerk.
LOW, HIGH, VELOCITY, ACCELERATION, JERK = np.array(
    [
        [-2.8973, 2.8973, 2.175, 15.0, 7500],
        [-1.7628, 1.7628, 2.175, 7.5, 3750],
        [-2.8973, 2.8973, 2.175, 10.0, 5000],
        [-3.0718, -0.0698, 2.175, 12.5, 6250],
        [-2.8973, 2.8973, 2.61, 15.0, 7500],
        [-0.0175, 3.7525, 2.61, 20.0, 10000],
        [-2.8973, 2.8973, 2.61, 20.0, 10000],
    ]
).T.copy()
RANGE, REST = HIGH - LOW, np.zeros(7)


def wide(rng: np.random.Generator, count: int) -> np.ndarray:
    """Points anywhere but in the outer 5% of each joint's range."""
    return LOW + RANGE * rng.uniform(0.05, 0.95, (count, 7))


def uneven(rng: np.random.Generator, count: int) -> np.ndarray:
    """A random walk from the middle of that, with steps of 0.03 to 0.6 rad."""
    directions, sizes = rng.normal(size=(count, 7)), 0.03 * 20 ** rng.random((count, 1))
    return LOW + RANGE * (0.5 + (directions * sizes).cumsum(0) / RANGE).clip(0.05, 0.95)


def ours(points: np.ndarray, jerk: np.ndarray, start: np.ndarray) -> object:
    return fastest(
        points, position=(LOW, HIGH), velocity=VELOCITY, acceleration=ACCELERATION, jerk=jerk, start_velocity=start
    )


def by_toppra(points: np.ndarray, *_: object) -> float:
    """Along a natural cubic spline by chord length, on a grid of at least 500. It limits neither jerk nor position."""
    chords = np.linalg.norm(np.diff(points, axis=0, prepend=points[:1]), axis=1).cumsum()
    solver = toppra.algorithm.TOPPRA(
        [
            toppra.constraint.JointVelocityConstraint(VELOCITY),
            toppra.constraint.JointAccelerationConstraint(ACCELERATION),
        ],
        toppra.SplineInterpolator(chords, points, bc_type="natural"),
        gridpoints=np.linspace(0, chords[-1], max(500, 10 * len(points))),
        parametrizer="ParametrizeConstAccel",
    )
    return solver.compute_trajectory(0, 0).duration


def by_ruckig(points: np.ndarray, jerk: np.ndarray, start: np.ndarray) -> float:
    """With a stop at each point, since its free edition takes no waypoints offline."""
    request, result, durations = ruckig.InputParameter(7), ruckig.Trajectory(7), []
    request.max_velocity, request.max_acceleration, request.max_jerk = VELOCITY, ACCELERATION, jerk
    for k in range(len(points) - 1):
        request.current_position, request.current_velocity = points[k], REST if k else start
        request.target_position = points[k + 1]
        ruckig.Ruckig(7).calculate(request, result)
        durations.append(result.duration)
    return sum(durations)


def is_legal(path: object, points: np.ndarray, jerk: np.ndarray) -> bool:
    low, high = (side.numpy() for side in path.bounds())
    loads = [path.peak(order).numpy() / limit for order, limit in enumerate([VELOCITY, ACCELERATION, jerk], 1)]
    passes = np.allclose(path(path.times), points, rtol=0, atol=1e-9)
    return bool(passes and (low >= LOW).all() and (high <= HIGH).all() and np.max(loads) <= 1)


def row(label: str, problems: list[tuple[np.ndarray, ...]], peer: Callable[..., float]) -> list[str]:
    ratios, legal, times = [], 0, []
    for problem in problems:
        path = ours(*problem)
        ratios.append(float(path.duration) / peer(*problem))
        legal += is_legal(path, *problem[:2])
        times.append([1e3 * seconds(partial(planner, *problem)) for planner in (ours, peer)])
    (mine, theirs), slowest = np.median(times, 0), np.max(times, 0)[0]
    shares = f"{np.median(ratios):.3f} ({min(ratios):.3f} to {max(ratios):.3f})"
    return [
        label,
        peer.__name__[3:],
        shares,
        f"{legal}/{len(problems)}",
        f"{mine:.3g} ({slowest:.3g})",
        f"{theirs:.3g}",
    ]


def rows(seeds: range) -> Iterator[list[str]]:
    def routes(kind: Callable[..., np.ndarray], jerk: np.ndarray) -> list[tuple[np.ndarray, ...]]:
        return [(kind(rng, rng.integers(6, 11)), jerk, REST) for rng in map(np.random.default_rng, seeds)]

    def target(seed: int, kind: Callable[..., np.ndarray]) -> tuple[np.ndarray, ...]:
        """A start too near the end of the range to stop is drawn again, since Ruckig would leave the range."""
        rng = np.random.default_rng(seed)
        points = kind(rng, rng.integers(6, 11))[:2]
        while True:
            start = VELOCITY * rng.uniform(-0.8, 0.8, 7)
            stop = points[0] + start * (abs(start) / ACCELERATION + ACCELERATION / JERK) / 2
            if (stop > LOW).all() and (stop < HIGH).all():
                return points, JERK, start

    yield row("Wide moves", routes(wide, JERK), by_toppra)
    yield row("Uneven steps", routes(uneven, JERK), by_toppra)
    yield row("Uneven steps, 1% of the jerk limit", routes(uneven, JERK / 100), by_ruckig)
    for kind in wide, uneven:
        yield row(f"One new target, {kind.__name__}", [target(seed, kind) for seed in seeds], by_ruckig)
    for count in 100, 1000:
        yield row(f"{count:,} wide points", [(wide(np.random.default_rng(seeds[0]), count), JERK, REST)], by_toppra)


if __name__ == "__main__":
    torch.set_num_threads(1)
    first, started = int(sys.argv[1]) if sys.argv[1:] else 1000, time.process_time()
    duration = float(fastest([[0], [100]], velocity=2, acceleration=1).duration)
    print(
        f"100 m at 2 m/s and 1 m/s² takes {duration:.2f} s; the first call took {time.process_time() - started:.1f} s\n"
    )
    heads = ["Case", "Beside", "Duration over its: median (range)", "Legal", "Our ms: median (most)", "Its ms"]
    print(table(heads, list(rows(range(first, first + 20)))))
