"""`count=` beside ProMP and DMP, given as many numbers: python benchmarks/primitives.py FOLDER OF STROKES

It needs `pip install movement-primitives pytransform3d`. Our numbers are the points, the durations and the conditions
of free ends. A peer's are its weights and its duration, and a DMP's also its start and goal. Its share of them is
rounded up to whole weights.
"""

import argparse
import math
from pathlib import Path

import numpy as np
from movement_primitives.dmp import DMP
from movement_primitives.promp import ProMP
from strokes import read

from viatorch import fit_via_points
from viatorch.experiment.tables import table


def promp(t: np.ndarray, x: np.ndarray, per_column: int) -> np.ndarray:
    """Its least-squares weights for this one stroke, which fit better than the mean that `imitate` finds."""
    model = ProMP(x.shape[1], per_column)
    return model.trajectory_from_weights(t.copy(), model.weights(t.copy(), x))  # it scales the times in place


def dmp(t: np.ndarray, x: np.ndarray, per_column: int) -> np.ndarray:
    """It differentiates the stroke, so it gets one on even times."""
    even = np.linspace(0, t[-1], len(t))
    model = DMP(x.shape[1], t[-1], even[1], per_column - 2)
    model.imitate(even, resample(even, t, x))
    return resample(t, *model.open_loop())


def resample(new: np.ndarray, t: np.ndarray, x: np.ndarray) -> np.ndarray:
    return np.stack([np.interp(new, t, column) for column in x.T], -1)


def main(files: list[Path]) -> None:
    strokes = [((t - t.iloc[0]).to_numpy(float), x.to_numpy(float)) for t, x in map(read, files)]
    strokes, rows = [(t, x) for t, x in strokes if (np.diff(t) >= 0).all()], []
    dims = strokes[0][1].shape[1]
    for ends in "free", "rest":
        for count in 5, 8, 12, 20:
            numbers = count * dims + count - 1 + 4 * dims * (ends == "free")
            errors, share = [], math.ceil((numbers - 1) / dims)
            for t, x in strokes:
                fits = fit_via_points(t, x, ends=ends, count=count)(t).numpy(), promp(t, x, share), dmp(t, x, share)
                errors.append([np.sqrt(np.square(fit - x).sum(1).mean()) for fit in fits])
            rows.append([ends, count, numbers, *np.mean(errors, 0).tolist()])
    print(f"The mean RMS distance from {len(strokes)} strokes")
    print(table(["Ends", "Points", "Numbers", "Ours", "ProMP", "DMP"], rows))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    if not (files := sorted(parser.parse_args().folder.glob("*.csv"))):
        parser.error("the folder holds no CSV file")
    main(files)
