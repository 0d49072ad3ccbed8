"""The softmax basis of a Gaussian network (Miyamoto et al. 2004, eqs 15-17): torch definitions and their kernels.

Units lie in blocks of `BLOCK`, each with a bounding box. A sparse basis lists the blocks that matter at one input,
and holds their values side by side. It leaves out each unit whose squared distance is `cutoff` or more beyond the
nearest unit's, or beyond `NEAR` if that is nearer still. The kernel finds those blocks from their boxes; the torch
definition lists them all.
"""

import math
from typing import Any

import numpy as np
import torch
from numba.cpython.unsafe.numbers import trailing_zeros
from torch import Tensor

from viatorch.jit.functions import inline, kernel, operation
from viatorch.jit.lanes import WIDTH, full, keep_below, lane_numbers, lanes_up_to, least, load, store, total

BLOCK = WIDTH
NEAR = 1.05  # with the papers' a_min, a network keeps a unit within this squared distance of its inputs
FAR = 1e300  # stands in for a distance that overflows
AT, SCALE, PERIOD, TURNS = range(4)  # a feature of a query: the input, 1 / radius, the period, and 1 / period


def squared_distance(x: Tensor, centres: Tensor, radius: Tensor, period: Tensor) -> Tensor:
    """|M (x - c)|^2 of eq. 15: (..., features) against (features, units) gives (..., units)."""
    offset = x.unsqueeze(-1) - centres
    turns = offset.detach() * torch.where(period > 0, 1 / period, 0).unsqueeze(-1)
    scaled = (offset - turns.round() * period.unsqueeze(-1)) / radius.unsqueeze(-1)
    return (scaled * scaled).sum(-2).clamp(max=min(FAR, torch.finfo(x.dtype).max / 2))


@inline
def _offset(centre: Any, feature: Any) -> Any:
    """From the input to `centre` in one feature, by the shorter way round."""
    offset = centre - feature[AT]
    return offset - round(offset * feature[TURNS]) * feature[PERIOD] if feature[PERIOD] > 0 else offset


@inline
def _gaussian(excess: Any) -> Any:
    """exp(-excess / 2) to 1e-13, for excess in [0, 80]: a Taylor series at 1/64 of the exponent, squared six times."""
    y = excess * (-1 / 128)
    y = ((((((y * (1 / 5040) + 1 / 720) * y + 1 / 120) * y + 1 / 24) * y + 1 / 6) * y + 1 / 2) * y + 1) * y + 1
    for _ in range(6):
        y = y * y
    return y


@inline
def _box_gaps(size: int, query: Any, boxes: Any, gaps: Any) -> float:
    """Fill `gaps` with the squared distance to each block's box. Returns the least."""
    count, closest = (size + BLOCK - 1) // BLOCK, full(FAR)
    for first in range(0, count, WIDTH):
        gap = full(0.0)
        for i in range(len(query)):
            low, high = load(boxes[0, i], first), load(boxes[1, i], first)
            outside = (abs(_offset((low + high) * 0.5, query[i])) - (high - low) * 0.5) * query[i, SCALE]
            gap = gap + keep_below(full(0.0), outside, 0.0, outside * outside)
        gap = keep_below(keep_below(gap, gap, FAR, FAR), lane_numbers(), count - first, 2 * FAR)
        closest = keep_below(gap, gap, closest, closest)
        store(gaps, first, gap)
    return least(closest)


@inline
def _within(reach: float, size: int, gaps: Any, blocks: Any) -> int:
    """List the blocks whose boxes are within `reach`. Returns how many."""
    found = 0
    for first in range(0, (size + BLOCK - 1) // BLOCK, WIDTH):
        lanes = lanes_up_to(load(gaps, first), reach)
        while lanes:
            blocks[found] = first + trailing_zeros(lanes)
            found, lanes = found + 1, lanes & (lanes - 1)
    return found


@inline
def _distance(block: int, size: int, query: Any, centres: Any) -> Any:
    """The squared distance to each unit of one block. Its empty places are further than any unit."""
    first, distance = block * BLOCK, full(0.0)
    for i in range(len(query)):
        offset = _offset(load(centres[i], first), query[i]) * query[i, SCALE]
        distance = distance + offset * offset
    distance = keep_below(distance, distance, FAR, FAR)
    return distance if first + BLOCK <= size else keep_below(distance, lane_numbers(), size - first, 2 * FAR)


def _sparse_basis(x: Any, units: Any, size: int, cutoff: float, scratch: Any, blocks: Any, basis: Any) -> Any:
    (centres, radius, period, boxes), (query, gaps) = units, scratch
    if size == 0:
        return 0, FAR
    for i in range(len(x)):
        query[i, AT], query[i, SCALE] = x[i], 1 / float(radius[i])
        query[i, PERIOD], query[i, TURNS] = period[i], 1 / float(period[i])

    # Guess that a unit is near. If none is, the nearest one found is a better guess, and then the right one.
    base = max(_box_gaps(size, query, boxes, gaps), NEAR)
    while True:
        found, nearest, summed = _within(base * (1 + 1e-9) + cutoff, size, gaps, blocks), full(FAR), full(0.0)
        ahead = _distance(blocks[0], size, query, centres)
        for j in range(found):  # a block ahead, so that its loads overlap this block's arithmetic
            distance, ahead = ahead, _distance(blocks[min(j + 1, found - 1)], size, query, centres)
            excess, nearest = distance - (base - NEAR), keep_below(distance, distance, nearest, nearest)
            activation = keep_below(_gaussian(excess), excess, cutoff + NEAR, 0.0)
            summed = summed + activation
            store(basis, j * BLOCK, activation)
        guess, base = base, max(least(nearest), NEAR)
        if base == guess:
            break

    live, scale = 0, 1 / total(summed)
    for j in range(found):  # a box within reach may still hold no unit that is
        activation = load(basis, j * BLOCK)
        blocks[live] = blocks[j]
        store(basis, live * BLOCK, activation * scale)
        live += lanes_up_to(activation, 0.0) != 2**WIDTH - 1
    return live, least(nearest)


@operation(_sparse_basis, forceinline=False, _nrt=False)
def sparse_basis(
    x: Tensor, units: tuple[Tensor, ...], size: int, cutoff: float, scratch: Any, blocks: Tensor, basis: Tensor
) -> tuple[int, float]:
    """Fill `blocks` and `basis` by eq. 16. Returns the number of blocks, and the nearest unit's squared distance.

    `units` is the centres, radii, periods and `bounding_boxes`. `scratch` is a (features, 4) array and one a block.
    """
    centres, radius, period, _ = units
    if size == 0:
        return 0, FAR
    distance = squared_distance(torch.as_tensor(x).to(centres), centres[:, :size], radius, period)
    nearest, live = float(distance.min()), math.ceil(size / BLOCK)
    kept = distance - max(nearest, NEAR) < cutoff
    blocks[:live] = torch.arange(live)
    basis.zero_()[:size] = torch.softmax(torch.where(kept, -distance / 2, -math.inf), 0)
    return live, nearest


def _sparse_dot(weight: Any, blocks: Any, basis: Any) -> float:
    summed = other = full(0.0)
    for j in range(len(blocks)):  # two sums in turn, so that each addition need not wait for the last
        summed, other = other, summed + load(weight, blocks[j] * BLOCK) * load(basis, j * BLOCK)
    return total(summed + other)


@operation(_sparse_dot, _nrt=False)
def sparse_dot(weight: Tensor, blocks: Tensor, basis: Tensor) -> float:
    """Eq. 17 for one output's weights."""
    return float(weight.view(-1, BLOCK)[blocks].flatten() @ basis[: len(blocks) * BLOCK].to(weight))


def _sparse_add(weight: Any, blocks: Any, basis: Any, step: float) -> None:
    for j in range(len(blocks) - 1, -1, -1):  # backwards, to leave in the cache what `sparse_dot` reads first
        first = blocks[j] * BLOCK
        store(weight, first, load(weight, first) + load(basis, j * BLOCK) * step)


@operation(_sparse_add, _nrt=False)
def sparse_add_(weight: Tensor, blocks: Tensor, basis: Tensor, step: float) -> None:
    """Add `step` times the basis to a vector with one value a unit."""
    weight.view(-1, BLOCK)[blocks] += step * basis.view(-1, BLOCK)[: len(blocks)].to(weight)


@kernel
def evaluate(size: int, x: Any, centres: Any, radius: Any, period: Any, boxes: Any, weight: Any, out: Any) -> None:
    """Eq. 17 for each row of `x`, to rounding, with no gradients."""
    scratch = np.empty((len(radius), 4)), np.empty(boxes.shape[2])
    blocks: Any = np.empty(boxes.shape[2], np.int64)
    basis: Any = np.empty(centres.shape[1])
    for row in range(len(x)):
        live, _ = sparse_basis(x[row], (centres, radius, period, boxes), size, 78.0, scratch, blocks, basis)
        for i in range(len(weight)):
            out[row, i] = sparse_dot(weight[i], blocks[:live], basis)


def bounding_boxes(centres: Tensor, size: int) -> Tensor:
    """(2, features, blocks): each block's low and high corner, in float64. An empty block has +inf and -inf."""
    features, capacity = centres.shape
    padded = torch.empty(features, math.ceil(capacity / BLOCK / WIDTH) * WIDTH, BLOCK, dtype=torch.float64)
    padded.flatten(1)[:, :size], empty = centres[:, :size], padded.flatten(1)[:, size:]
    empty.fill_(math.inf)
    low = padded.amin(-1)
    empty.fill_(-math.inf)
    return torch.stack([low, padded.amax(-1)])


def neighbourly_order(points: np.ndarray) -> np.ndarray:
    """An order of (features, units) `points` that gives blocks small boxes: halve along the widest side, and repeat."""
    order = np.arange(points.shape[1])
    starts = np.array([0])
    while len(order) and (sizes := np.diff(starts, append=len(order))).max() > BLOCK:
        sorted_points = points[:, order]
        widths = np.maximum.reduceat(sorted_points, starts, 1) - np.minimum.reduceat(sorted_points, starts, 1)
        group = np.repeat(np.arange(len(starts)), sizes)
        order = order[np.lexsort((sorted_points[widths.argmax(0)[group], np.arange(len(order))], group))]
        halves = (sizes + BLOCK - 1) // BLOCK // 2 * BLOCK
        starts = np.union1d(starts, starts + halves)
    return order
