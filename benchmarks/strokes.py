"""Fit via-points to a folder of recordings: python benchmarks/strokes.py FOLDER

Each is a CSV file whose header names the columns t, x, y and perhaps z. Other columns are ignored.
"""

import argparse
import csv
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scipy.signal import savgol_filter

from viatorch import fit_via_points

WINDOW = 11  # samples in the smoothed difference


def read(file: Path) -> tuple[pd.Series, pd.DataFrame]:
    table = pd.read_csv(file, sep=None, engine="python", encoding="utf-8-sig", index_col=False)
    table = table.rename(columns=lambda name: name.strip().lower())
    if not {"t", "x", "y"} <= set(table.columns):
        raise ValueError(f"the header should name the columns t, x and y, but it has {table.columns.tolist()}")
    return table["t"], table[[name for name in "xyz" if name in table]]


def smoothed_peak(t: np.ndarray, x: np.ndarray) -> float:
    """The largest acceleration of a Savitzky-Golay parabola, on the samples joined by straight lines."""
    steps = np.diff(t)
    count = int(np.clip((t[-1] - t[0]) / np.median(steps[steps > 0]) + 1, WINDOW, 1e6))
    grid, step = np.linspace(t[0], t[-1], count, retstep=True)
    columns = [savgol_filter(np.interp(grid, t, column), WINDOW, 2, deriv=2, delta=step) for column in x.T]
    return np.linalg.norm(columns, axis=0).max()


def main(files: list[Path], tolerance: float | None, outliers: float) -> None:
    fit_via_points(range(20), np.eye(20), outliers=outliers)  # compile before the clock runs
    results = []
    print(f"{'file':28}    rows left out  points  tolerance  worst miss  peak acceleration  of the data      ms")
    for file in files:
        try:
            (t, x), start = read(file), time.process_time()
            path = fit_via_points(t, x, tolerance, outliers=outliers)
        except (ValueError, csv.Error) as error:
            print(f"{file.name:28} refused: {error}")
            continue
        ms, rows, points = 1000 * (time.process_time() - start), len(t), len(path.points)
        t, x = path.row_times[~path.left_out], x[~path.left_out].to_numpy(float)
        worst = np.linalg.norm(path(t).numpy() - x, axis=1).max()
        dense = path.times[:-1, None] + path.durations[:, None] * torch.linspace(0, 1, 50)
        peak, smoothed = float(path(dense.ravel(), order=2).norm(dim=-1).max()), smoothed_peak(t, x)
        counts = f"{rows:7} {rows - len(t):8} {points:7}"
        print(f"{file.name:28} {counts} {path.tolerance:10.3g} {worst:11.3g} {peak:18.3g} {smoothed:12.3g} {ms:7.1f}")
        results.append((rows, points, worst, peak / smoothed, ms))
    if results:
        rows, points, worst, ratio, ms = np.median(results, axis=0)
        print(
            f"{len(results)} of {len(files)} fitted. Medians: {rows:g} rows, {points:g} points, a worst miss of "
            f"{worst:.3g}, {ratio:.2g} times the data's peak acceleration, {ms:.1f} ms"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="or one file")
    parser.add_argument("--tolerance", type=float, help="by default, that of fit_via_points")
    parser.add_argument("--outliers", type=float, default=0.0)
    arguments = parser.parse_args()
    if not (files := [arguments.folder] if arguments.folder.is_file() else sorted(arguments.folder.glob("*.csv"))):
        parser.error(f"{arguments.folder} holds no CSV file")
    torch.set_num_threads(1)
    main(files, arguments.tolerance, arguments.outliers)
