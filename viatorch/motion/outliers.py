"""Finds the rows where a tracker has jumped away from the movement."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from viatorch.kernels.detours import skipped
from viatorch.motion.recording import SAME_TIME, Array, lengths

NEIGHBOURS = 5  # steps on each side, whose median velocity is the movement's own
PRICE = 0.1  # of leaving out a row, where a jump costs the logarithm of its size


def find_outliers(t: Array, x: Array, most: int) -> Array:
    """A mask of at most `most` rows. `x` is in units of the tolerance.

    A jump is what is left of a step once the movement around it is taken off, if that is more than noise and more
    than twice the tolerance. Rows are left out where that saves jumps, so a jump that never comes back is followed.
    """
    steps, moves = np.diff(t)[:, None], np.diff(x, axis=0)
    usual = np.median(steps[steps > 0])
    velocities = np.pad(moves / np.maximum(steps, SAME_TIME * usual), ((NEIGHBOURS, NEIGHBOURS), (0, 0)), "reflect")
    own = np.median(sliding_window_view(velocities, 2 * NEIGHBOURS + 1, 0), -1)
    sudden = (moves - own * steps) / np.maximum(steps / usual, 1)  # much can happen in a gap
    least = max(2.0, 3 * float(np.median(lengths(sudden))))
    x, jumps = np.ascontiguousarray(x / least), np.ascontiguousarray(np.cumsum(np.r_[0 * x[:1], sudden / least], 0))
    pieces, most = np.append(0, lengths(sudden) > least).cumsum(), min(most, len(x) - 2)

    def left_out(price: float) -> Array:
        """The pieces between jumps that the cheapest way skips whole."""
        return ~np.isin(pieces, pieces[~skipped(x, jumps, price)])

    if (out := left_out(PRICE)).sum() <= most:
        return out
    low, high, out = PRICE, 1000.0, np.zeros(len(x), bool)
    for _ in range(14):  # the lowest price that keeps to `most`
        price = (low * high) ** 0.5
        trial = left_out(price)
        low, high, out = (low, price, trial) if trial.sum() <= most else (price, high, out)
    return out
