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
from viatorch.jit.ops import clip
from viatorch.kernels.lanes import (
    WIDTH,
    full,
    keep_below,
    lane_numbers,
    lanes_up_to,
    least,
    load,
    store,
    times_power_of_two,
    total,
)

BLOCK = WIDTH
NEAR = 1.05  # with the papers' a_min, a network keeps a unit within this squared distance of its inputs
FAR = 1e300  # stands in for a distance that overflows
_NODES = np.polynomial.chebyshev.chebpts1(10) / 2
POWER_OF_TWO = tuple(np.polyfit(_NODES, 2**_NODES, 9))  # on [-1/2, 1/2]


def squared_distance(x: Tensor, centres: Tensor, radius: Tensor, period: Tensor) -> Tensor:
    """|M (x - c)|^2 of eq. 15: (..., features) against (features, units) gives (..., units)."""
    scaled = _offsets(x, centres, period) / radius.unsqueeze(-1)
    return (scaled * scaled).sum(-2).clamp(max=min(FAR, torch.finfo(x.dtype).max / 2))


def _offsets(x: Tensor, centres: Tensor, period: Tensor) -> Tensor:
    """x - c, by the shorter way round: (..., features, units)."""
    offset = x.unsqueeze(-1) - centres
    turns = offset.detach() * torch.where(period > 0, 1 / period, 0).unsqueeze(-1)
    return offset - turns.round() * period.unsqueeze(-1)


@inline
def coordinate(value: float, radius: float, period: float) -> float:
    """One feature as the kernel holds it: wrapped, and in radii. `index_units` must round in the same way."""
    return (value - math.floor(value / period + 0.5) * period if period > 0 else value) / radius


@inline
def _offset(centre: Any, at: float, period: float) -> Any:
    """Between two coordinates, by the shorter way round. Its sign means nothing."""
    offset = centre - at
    if period > 0:
        straight, around = abs(offset), full(period) - abs(offset)
        return keep_below(straight, straight, around, around)
    return offset


@inline
def _gaussian(excess: Any) -> Any:
    """exp(-excess / 2) to 1e-13, as a whole power of two times a polynomial."""
    exponent = excess * (-0.5 / math.log(2))
    whole, odd, even = round(exponent), full(POWER_OF_TWO[0]), full(POWER_OF_TWO[1])
    part = exponent - whole
    for k in range(2, len(POWER_OF_TWO), 2):  # two short chains overlap better than one long one
        odd, even = odd * (part * part) + POWER_OF_TWO[k], even * (part * part) + POWER_OF_TWO[k + 1]
    return times_power_of_two(odd * part + even, whole)


@inline
def _box_gaps(size: int, query: Any, boxes: Any, gaps: Any) -> float:
    """Fill `gaps` with the squared distance to each block's box. Returns the least."""
    count, closest = (size + BLOCK - 1) // BLOCK, full(FAR)
    for first in range(0, count, WIDTH):
        gap = full(0.0)
        for i in range(len(query)):
            low, high = load(boxes[0, i], first), load(boxes[1, i], first)
            outside = abs(_offset((low + high) * 0.5, query[i, 0], query[i, 1])) - (high - low) * 0.5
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
def _distance(block: Any, query: Any) -> Any:
    """The squared distance to each unit of one block."""
    distance = full(0.0)
    for i in range(len(query)):
        offset = _offset(load(block[i], 0), query[i, 0], query[i, 1])
        distance = distance + offset * offset
    return distance


def _sparse_basis(x: Any, units: Any, size: int, cutoff: float, index: Any, blocks: Any, basis: Any) -> Any:
    (_, radius, period), (places, boxes, query, gaps) = units, index
    if size == 0:
        return 0, FAR
    for i in range(len(x)):
        query[i, 0] = clip(coordinate(float(x[i]), float(radius[i]), float(period[i])), -1e100, 1e100)
        query[i, 1] = float(period[i]) / float(radius[i])

    # Guess that a unit is near. If none is, the nearest one found is a better guess, and then the right one.
    closest = _box_gaps(size, query, boxes, gaps)
    base = max(closest, NEAR)
    for _ in range(3):
        found, nearest, summed = (
            _within(max(base, closest) * (1 + 1e-9) + cutoff, size, gaps, blocks),
            full(FAR),
            full(0.0),
        )
        ahead = _distance(places[blocks[0]], query)
        for j in range(found):  # a block ahead, so that its loads overlap this block's arithmetic
            distance, ahead = ahead, _distance(places[blocks[min(j + 1, found - 1)]], query)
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
    x: Tensor, units: tuple[Tensor, ...], size: int, cutoff: float, index: Any, blocks: Tensor, basis: Tensor
) -> tuple[int, float]:
    """Fill `blocks` and `basis` by eq. 16. Returns the number of blocks, and the nearest unit's squared distance.

    `units` is the centres, the radii and the periods, and `index` is what `index_units` made of them, and then
    scratch for an input and for its distance to each box.
    """
    centres, radius, period = units
    if size == 0:
        return 0, FAR
    distance = squared_distance(x, centres[:, :size], radius, period)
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
    return float(torch.dot(weight.view(-1, BLOCK)[blocks].flatten(), basis.to(weight)))


def _sparse_add(weight: Any, blocks: Any, basis: Any, step: float) -> None:
    for j in range(len(blocks) - 1, -1, -1):  # backwards, to leave in the cache what `sparse_dot` reads first
        first = blocks[j] * BLOCK
        store(weight, first, load(weight, first) + load(basis, j * BLOCK) * step)


@operation(_sparse_add, _nrt=False)
def sparse_add_(weight: Tensor, blocks: Tensor, basis: Tensor, step: float) -> None:
    """Add `step` times the basis to a vector with one value a unit."""
    weight.view(-1, BLOCK)[blocks] += step * basis.view(-1, BLOCK).to(weight)


@inline
def _exact_basis(x: Any, radius: Any, period: Any, size: int, index: Any, blocks: Any, basis: Any) -> Any:
    """To rounding: what is left out is below 1e-17. Returns the blocks."""
    live, _ = sparse_basis(x, (radius, radius, period), size, 78.0, index, blocks, basis)
    return blocks[:live]


@inline
def _scratch(places: Any, boxes: Any) -> Any:
    index = places, boxes, np.empty((places.shape[1], 2)), np.empty(len(places))
    return index, np.empty(len(places), np.int64), np.empty(len(places) * BLOCK)


@kernel
def dense_basis(x: Any, out: Any, radius: Any, period: Any, size: Any, places: Any, boxes: Any) -> None:
    """Eq. 16 for each row of `x`, into a zeroed `out`."""
    index, blocks, basis = _scratch(places, boxes)
    for row in range(len(x)):
        sparse_add_(out[row], _exact_basis(x[row], radius, period, size[0], index, blocks, basis), basis, 1.0)


@kernel
def outputs(x: Any, weight: Any, out: Any, radius: Any, period: Any, size: Any, places: Any, boxes: Any) -> None:
    """Eq. 17 for each row of `x`."""
    index, blocks, basis = _scratch(places, boxes)
    for row in range(len(x)):
        near = _exact_basis(x[row], radius, period, size[0], index, blocks, basis)
        for i in range(len(weight)):
            out[row, i] = sparse_dot(weight[i], near, basis)


@kernel
def gradients(
    x: Any,
    weight: Any,
    grad: Any,
    to_x: Any,
    to_weight: Any,
    radius: Any,
    period: Any,
    size: Any,
    places: Any,
    boxes: Any,
) -> None:
    """Those of `outputs`, into zeroed arrays. `to_x` may have no rows, and is then left out.

    With g_k = grad . weight_k, the gradient in x is the sum over units of b_k (g_k - mean g) (c_k - x) / radius^2.
    """
    index, blocks, basis = _scratch(places, boxes)
    for row in range(len(x)):
        near, mean = _exact_basis(x[row], radius, period, size[0], index, blocks, basis), 0.0
        for i in range(len(weight)):
            sparse_add_(to_weight[i], near, basis, grad[row, i])
            mean += grad[row, i] * sparse_dot(weight[i], near, basis) if len(to_x) else 0.0
        if len(to_x):
            for j in range(len(near)):
                pull = full(-mean)
                for i in range(len(weight)):
                    pull = pull + load(weight[i], near[j] * BLOCK) * grad[row, i]
                store(basis, j * BLOCK, load(basis, j * BLOCK) * pull)
            for i in range(len(radius)):
                to_x[row, i] = _moment(places, i, near, basis, index[2][i, 0], index[2][i, 1]) / radius[i]


@inline
def _moment(places: Any, feature: int, blocks: Any, values: Any, at: float, period: float) -> float:
    """The sum of each unit's value times its offset from `at`, by the shorter way round."""
    summed, turn = full(0.0), 1 / period if period > 0 else 0.0
    for j in range(len(blocks)):
        offset, value = load(places[blocks[j], feature], 0) - at, load(values, j * BLOCK)
        summed = summed + keep_below(value * (offset - round(offset * turn) * period), abs(offset), FAR, 0.0)
    return total(summed)


@inline
def place_unit(unit: int, units: Any, places: Any, boxes: Any) -> None:
    """Enter one more unit in what `index_units` made."""
    (centres, radius, period), block = units, unit // BLOCK
    for i in range(len(radius)):
        places[block, i, unit % BLOCK] = at = coordinate(float(centres[i, unit]), float(radius[i]), float(period[i]))
        boxes[0, i, block], boxes[1, i, block] = min(boxes[0, i, block], at), max(boxes[1, i, block], at)


def index_units(units: list[np.ndarray], size: int) -> tuple[np.ndarray, np.ndarray]:
    """What the kernel searches, in float64.

    Returns each unit's `coordinate` as (blocks, features, BLOCK), with NaN in the empty places, and each block's low
    and high corner as (2, features, blocks).
    """
    centres, radius, period = (array.astype(float).T for array in units)
    turns = np.floor(centres[:size] / np.where(period > 0, period, math.inf) + 0.5)
    flat = np.full((math.ceil(len(centres) / BLOCK / WIDTH) * WIDTH * BLOCK, len(radius)), math.nan)
    flat[:size] = (centres[:size] - turns * period) / radius
    places = flat.reshape(-1, BLOCK, len(radius)).transpose(0, 2, 1).copy()
    boxes = np.ascontiguousarray(
        [np.fmin.reduce(places, 2, initial=math.inf).T, np.fmax.reduce(places, 2, initial=-math.inf).T]
    )
    return places, boxes


def neighbourly_order(points: np.ndarray) -> np.ndarray:
    """An order of (features, units) `points` that gives blocks small boxes: halve along the widest side, and repeat.

    A side counts for more where the units spread further, since that is where most of them are too far to matter.
    """
    order = np.arange(points.shape[1])
    points = points * points.var(1, keepdims=True) if len(order) else points
    starts, small = np.array([0]), np.min_scalar_type(len(order))  # NumPy sorts short integers in linear time
    ranks = np.array([np.unique(feature, return_inverse=True)[1] for feature in points], small)
    while len(order) and (sizes := np.diff(starts, append=len(order))).max() > BLOCK:
        sorted_points = points.take(order, 1)
        widths = np.maximum.reduceat(sorted_points, starts, 1) - np.minimum.reduceat(sorted_points, starts, 1)
        group = np.repeat(np.arange(len(starts), dtype=small), sizes)
        order = order[np.lexsort((ranks[widths.argmax(0).repeat(sizes), order], group))]
        halves = (sizes + BLOCK - 1) // BLOCK // 2 * BLOCK
        starts = np.sort(np.concatenate([starts, (starts + halves)[halves > 0]]))
    return order
