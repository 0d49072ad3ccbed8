"""A synthetic pen stroke is compressed to a few via-points, retimed for least jerk, and fitted to a speed limit."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from viatorch import MinimumJerk, fit_via_points, optimize_timing


def record() -> tuple[np.ndarray, np.ndarray]:
    """Three loops drawn at an unsteady pace, sampled at 100 Hz on whole pixels."""
    t = np.linspace(0, 3, 301)
    progress = (1 - np.cos(np.pi * t / 3)) / 2
    angle = 6 * np.pi * progress + 0.5 * np.sin(8 * np.pi * progress)
    return t, np.c_[8 * angle + 22 * np.sin(angle), 35 * (1 - np.cos(angle))].round()


def main(picture: Path) -> float:
    """Returns the number of samples for each via-point, at a tolerance of 1.5 pixels."""
    t, x = record()
    fitted = fit_via_points(t, x, tolerance=1.5, ends="rest")
    retimed = MinimumJerk().plan(fitted.points, optimize_timing(fitted.points, fitted.duration))
    limited = retimed.within(velocity=200)

    figure = Figure(figsize=(9, 3.2), layout="constrained")
    shape, pace = figure.subplots(1, 2)
    shape.plot(*x.T, ".", color="gray", markersize=3)
    shape.plot(*fitted.points.T, "ko", markersize=4, zorder=3)
    for name, path in {"fitted": fitted, "least jerk": retimed, "each axis within 200 px/s": limited}.items():
        times = np.linspace(0, float(path.duration), 600)
        pace.plot(times, path(times, order=1).norm(dim=-1), label=name)
        if path is not limited:  # which has the same shape as retimed
            shape.plot(*path(times).T, linewidth=1)
    shape.set(aspect="equal", xlabel="x (px)", ylabel="y (px)", title=f"{len(t)} samples, {len(fitted.points)} points")
    share = retimed.jerk_cost() / fitted.jerk_cost()
    pace.set(xlabel="time (s)", ylabel="speed (px/s)", title=f"Retiming leaves {share:.0%} of the jerk cost")
    figure.legend(loc="outside lower center", ncols=3)
    figure.savefig(picture, dpi=90)
    return len(t) / len(fitted.points)


if __name__ == "__main__":
    print(f"{main(Path('pen_stroke.png')):.1f} samples for each via-point")
