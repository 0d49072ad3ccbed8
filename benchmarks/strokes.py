"""Fit via-points to a folder of recordings, CSV files with the header t,x,y: python benchmarks/strokes.py FOLDER"""

import argparse
import time
from pathlib import Path

import numpy as np
import torch

from viatorch import fit_via_points


def main(files: list[Path], tolerance: float) -> None:
    fit_via_points([0, 1], [[0], [1]])  # compile before the clock runs
    results = []
    print(f"{'file':28} samples  points  worst distance  seconds")
    for file in files:
        table = np.loadtxt(file, delimiter=",", skiprows=1, ndmin=2)
        t, x, start = table[:, 0], table[:, 1:], time.process_time()
        try:
            path = fit_via_points(t, x, tolerance)
        except ValueError as error:
            print(f"{file.name:28} refused: {error}")
            continue
        seconds = time.process_time() - start
        worst = np.linalg.norm(path(t - t[0]).numpy() - x, axis=1).max()
        print(f"{file.name:28} {len(t):7} {len(path.points):7} {worst:15.3f} {seconds:8.3f}")
        results.append((len(path.points) / len(t), seconds))
    if results:
        shares, times = np.transpose(results)
        print(
            f"{len(results)} of {len(files)} fitted: on average one point (ends included) for {1 / shares.mean():.1f} "
            f"samples, in {times.mean():.3f} s; the slowest took {times.max():.3f} s"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tolerance", type=float, default=2.0)
    arguments = parser.parse_args()
    if not (files := sorted(arguments.folder.glob("*.csv"))):
        parser.error(f"{arguments.folder} holds no CSV file")
    torch.set_num_threads(1)
    main(files, arguments.tolerance)
