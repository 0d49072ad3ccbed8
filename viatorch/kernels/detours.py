"""The inner loop of `fit_via_points(outliers=...)`: the cheapest way through a recording, skipping rows at a price."""

import math

import numpy as np

from viatorch.jit.functions import kernel

Array = np.ndarray
LONGEST = 250  # rows skipped in one run


@kernel
def skipped(x: Array, jumps: Array, price: float) -> Array:
    """Which rows the cheapest way skips, by dynamic programming.

    Going from one row to another costs `price` for each row between, and the logarithm of their distance if that is
    above 1. The distance is taken in `x` or in `jumps`, both (M, D), whichever gives less.
    """
    count, dims = x.shape
    cost, before = np.empty(count + 1), np.empty(count + 1, np.int64)  # to reach each row, and then the end
    for j in range(count + 1):
        cost[j], before[j] = j * price if j <= LONGEST and j < count else math.inf, -1
        for i in range(j - 1, max(j - 2 - LONGEST, -1), -1):
            total = cost[i] + (j - 1 - i) * price
            if total < cost[j] and j < count:
                plain = sudden = 0.0
                for d in range(dims):
                    plain += (x[j, d] - x[i, d]) ** 2
                    sudden += (jumps[j, d] - jumps[i, d]) ** 2
                total += math.log(max(min(plain, sudden), 1.0)) / 2
            if total < cost[j]:
                cost[j], before[j] = total, i
    out, j = np.ones(count, np.bool_), int(before[count])
    while j >= 0:
        out[j], j = False, int(before[j])
    return out
