"""Symmetric equations along a chain, solved a link at a time.

A link's `front` is the upper half of its W equations, then their right side, then padding to `row_length(W)`. Its own
unknowns come first, up to column `end`. Then come `states` unknowns that are the next link's last own ones, and any
that all links share.
"""

from functools import partial

import numpy as np

from viatorch.jit.functions import REORDER, kernel
from viatorch.kernels.lanes import WIDTH, load, store

Array = np.ndarray

# A part of a kernel, which only compiled code calls. It allocates nothing, and so counts no references.
part = partial(kernel, cache=False, no_cpython_wrapper=True, _nrt=False, fastmath=REORDER["fastmath"])


def row_length(width: int) -> int:
    return (width // WIDTH + 1) * WIDTH


@part
def add_outer(front: Array, first: int, weight: float, vector: Array) -> None:
    """Add `weight` times the square of a vector, most of which may be zero, to the rows from `first` on."""
    for i in range(np.uint64(first), np.uint64(len(front))):
        factor = weight * vector[i]
        if factor != 0:
            for j in range(np.int64(i) & -WIDTH, len(vector), WIDTH):  # what falls below the diagonal is never used
                store(front[i], j, load(vector, j) * factor + load(front[i], j))


@part
def eliminate(fronts: Array, k: int, end: int, states: int) -> None:
    """Take over what link k - 1 left, and eliminate link k's own unknowns. One that has no pivot will be zero."""
    front, width = fronts[k], fronts.shape[1]
    for i in range(end if k > 0 else width, width):
        for j in range(i, width + 1):
            front[i - states * (i < end + states), j - states * (j < end + states)] += fronts[k - 1, i, j]
    for p in range(end if k < len(fronts) - 1 else width):
        if front[p, p] > 0:
            add_outer(front, p + 1, -1 / front[p, p], front[p])


@part
def substitute(fronts: Array, k: int, end: int, states: int, answers: Array) -> None:
    """Find link k's row of `answers`, once that of link k + 1 is known."""
    front, answer, width = fronts[k], answers[k], fronts.shape[1]
    for p in range(width - 1, -1, -1):
        if p >= end and k < len(fronts) - 1:
            answer[p] = answers[k + 1, p - states * (p < end + states)]
            continue
        rest = front[p, width]
        for j in range(np.uint64(p + 1), np.uint64(width)):
            rest -= front[p, j] * answer[j]
        answer[p] = rest / front[p, p] if front[p, p] > 0 else 0.0
