"""The softmax basis of a Gaussian network (Miyamoto et al. 2004, eqs 15-17): torch definitions and their kernels.

Units lie in blocks of `BLOCK`, each with a bounding box. A `Sparse` basis leaves out each unit whose squared distance
is `cutoff` or more beyond the nearest unit's, or beyond `NEAR` if that is nearer still. The kernel finds the other
units' blocks from their boxes; the torch definition lists them all.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from viatorch.jit.functions import inline, kernel, operation
from viatorch.jit.ops import clip
from viatorch.kernels.lanes import (
    WIDTH,
    aligned_zeros,
    full,
    keep_below,
    lane_numbers,
    lanes_below,
    least,
    load,
    scaled,
    store,
    times_power_of_two,
    total,
)

Sparse = tuple[Tensor, Tensor, float]  # blocks, their activations side by side, and one over the sum of those

BLOCK = WIDTH
NEAR = 1.05  # with the papers' a_min, a network keeps a unit within this squared distance of its inputs
FAR = 1e300  # stands in for a distance that overflows
_NODES = np.polynomial.chebyshev.chebpts1(10) / 2
POWER_OF_TWO = tuple(np.polyfit(_NODES, 2**_NODES, 9))  # on [-1/2, 1/2]


def squared_distance(x: Tensor, centres: Tensor, radius: Tensor, period: Tensor) -> Tensor:
    """|M (x - c)|^2 of eq. 15: (..., features) against (features, units) gives (..., units)."""
    offsets = _offsets(x, centres, period) / radius.unsqueeze(-1)
    return (offsets * offsets).sum(-2).clamp(max=min(FAR, torch.finfo(x.dtype).max / 2))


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
def _exponent(excess: Any) -> Any:
    """exp(-excess / 2) as a power of two: its whole part, the rest, and the square of that."""
    exponent = excess * (-0.5 / math.log(2))
    whole = round(exponent)
    part = exponent - whole
    return whole, part, part * part


@inline
def _power_of_two(whole: Any, part: Any, square: Any) -> Any:
    """To 1e-13."""
    odd, even = full(POWER_OF_TWO[0]), full(POWER_OF_TWO[1])
    for k in range(2, len(POWER_OF_TWO), 2):  # two short chains overlap better than one long one
        odd, even = odd * square + POWER_OF_TWO[k], even * square + POWER_OF_TWO[k + 1]
    return times_power_of_two(odd * part + even, whole)


@inline
def _within(reach: float, size: int, query: Any, boxes: Any, blocks: Any) -> tuple[int, float]:
    """List the blocks whose boxes are within `reach`, squared. Returns how many, and the least of any box."""
    count, found, closest = (size + BLOCK - 1) // BLOCK, 0, full(FAR)
    for first in range(0, count, WIDTH):
        gap = full(0.0)
        for i in range(len(query)):
            low, high = load(boxes[0, i], first), load(boxes[1, i], first)
            outside = abs(_offset((low + high) * 0.5, query[i, 0], query[i, 1])) - (high - low) * 0.5
            outside = keep_below(full(0.0), outside, 0.0, outside)
            gap = gap + outside * outside
        gap = keep_below(keep_below(gap, gap, FAR, FAR), lane_numbers(), count - first, 2 * FAR)
        closest, near = keep_below(gap, gap, closest, closest), lanes_below(gap, reach)
        for lane in range(WIDTH):  # with no branch, which could not be foreseen
            blocks[np.uintp(found)] = first + lane
            found += near >> lane & 1
    return found, least(closest)


@inline
def _distance(places: Any, blocks: Any, j: int, query: Any) -> Any:
    """The squared distance to each unit of the block that is listed at `j`."""
    block, distance = places[np.uintp(blocks[np.uintp(j)])], full(0.0)
    for i in range(len(query)):
        offset = _offset(load(block[i], 0), query[i, 0], query[i, 1])
        distance = distance + offset * offset
    return distance


def _sparse_basis(x: Any, units: Any, size: int, cutoff: float, index: Any, blocks: Any, basis: Any) -> Any:
    (_, radius, period), (places, boxes, query) = units, index
    if size == 0:
        return 0, 1.0, FAR
    for i in range(len(x)):
        query[i, 0] = clip(coordinate(float(x[i]), float(radius[i]), float(period[i])), -1e100, 1e100)
        query[i, 1] = float(period[i]) / float(radius[i])

    # Guess that a unit is near. If none is, the nearest one found is a better guess, and then the right one.
    base = closest = NEAR
    for _ in range(4):
        guess = max(base, closest)
        found, closest = _within(guess * (1 + 1e-9) + cutoff, size, query, boxes, blocks)
        if closest > guess:
            base = closest
            continue
        live, summed, shift, limit = 0, full(0.0), base - NEAR, cutoff + NEAR
        nearest, ahead = full(FAR), full(math.inf)
        excess, exponent = ahead, (summed, summed, summed)
        for j in range(found + 2):  # three blocks are under way, so that no step waits for the one before it
            activation = keep_below(_power_of_two(*exponent), excess, limit, 0.0)
            summed, blocks[np.uintp(live)] = summed + activation, blocks[np.uintp(max(j - 2, 0))]
            store(basis, live * BLOCK, activation)
            live += lanes_below(excess, limit) != 0  # a box within reach may still hold no unit that is
            excess, nearest = ahead - shift, keep_below(ahead, ahead, nearest, nearest)
            exponent, ahead = _exponent(excess), _distance(places, blocks, min(j, max(found - 1, 0)), query)
        guess, base = base, max(least(nearest), NEAR)
        if base == guess:
            break
    return live, 1 / total(summed), least(nearest)


@operation(_sparse_basis, forceinline=False, _nrt=False)
def sparse_basis(
    x: Tensor, units: tuple[Tensor, ...], size: int, cutoff: float, index: Any, blocks: Tensor, basis: Tensor
) -> tuple[int, float, float]:
    """Eq. 16 as `Sparse`. Returns how many `blocks` it filled, the scale, and the nearest unit's squared distance.

    `units` is the centres, the radii and the periods, and `index` is what `index_units` made of them, and then
    scratch for an input. `blocks` has room for all of the index's.
    """
    centres, radius, period = units
    if size == 0:
        return 0, 1.0, FAR
    distance = squared_distance(x, centres[:, :size], radius, period)
    nearest, live = float(distance.min()), math.ceil(size / BLOCK)
    kept = distance - max(nearest, NEAR) < cutoff
    blocks[:live] = torch.arange(live)
    basis.zero_()[:size] = torch.softmax(torch.where(kept, -distance / 2, -math.inf), 0)
    return live, 1.0, nearest


@inline
def _dots(weight: Any, twin: Any, basis: Any) -> tuple[float, float]:
    """Of two rows at once, since most of the time goes to reading memory. LLVM drops one that is not used."""
    blocks, activations, scale = basis
    even = odd = twin_even = twin_odd = full(0.0)
    for j in range(len(blocks)):  # two sums in turn, so that each addition need not wait for the last
        first, values = blocks[j] * BLOCK, scaled(load(activations, j * BLOCK), scale)
        even, odd = odd, even + load(weight, first) * values
        twin_even, twin_odd = twin_odd, twin_even + load(twin, first) * values
    return total(even + odd), total(twin_even + twin_odd)


def _sparse_dot(weight: Any, basis: Any, out: Any) -> None:
    for i in range(0, len(out) - 1, 2):
        out[i], out[i + 1] = _dots(weight[i], weight[i + 1], basis)
    if len(out) % 2:
        out[-1] = _dots(weight[-1], weight[-1], basis)[0]


@operation(_sparse_dot, forceinline=False, _nrt=False)  # inlined, it is no quicker, and slow to compile
def sparse_dot(weight: Tensor, basis: Sparse, out: Tensor) -> None:
    """Eq. 17: out = weight @ basis, where `weight` has one column a unit."""
    blocks, activations, scale = basis
    out.copy_(weight.unflatten(1, (-1, BLOCK))[:, blocks].flatten(1) @ activations.to(weight) * scale)


@inline
def _add_rows(weight: Any, step: float, twin: Any, twin_step: float, basis: Any, both: bool) -> None:
    blocks, activations, scale = basis
    for j in range(len(blocks) - 1, -1, -1):  # backwards, to leave in the cache what `sparse_dot` reads first
        first, values = blocks[np.uintp(j)] * BLOCK, scaled(load(activations, j * BLOCK), scale)
        store(weight, first, load(weight, first) + values * step)
        if both:
            store(twin, first, load(twin, first) + values * twin_step)


@operation(lambda weight, basis, step: _add_rows(weight, step, weight, step, basis, False), _nrt=False)
def add_to_row_(weight: Tensor, basis: Sparse, step: float) -> None:
    """Add `step` times the basis to a vector with one value a unit."""
    blocks, activations, scale = basis
    weight.view(-1, BLOCK)[blocks] += step * scale * activations.view(-1, BLOCK).to(weight)


def _sparse_add(weight: Any, basis: Any, change: Any, alpha: float) -> None:
    for i in range(0, len(change), 2):
        step, twin_step = alpha * float(change[i]), alpha * float(change[i + 1]) if i + 1 < len(change) else 0.0
        if step and twin_step:
            _add_rows(weight[i], step, weight[i + 1], twin_step, basis, True)
        elif step or twin_step:  # an actor's noise is often zero
            add_to_row_(weight[i if step else i + 1], basis, step + twin_step)


@operation(_sparse_add, forceinline=False, _nrt=False)
def sparse_add_(weight: Tensor, basis: Sparse, change: Tensor, alpha: float) -> None:
    """weight += alpha change basis"""
    for row, step in zip(weight, change.tolist(), strict=True):
        add_to_row_(row, basis, alpha * step)


def _scale(activations: Any, scale: float) -> None:
    for first in range(0, len(activations), BLOCK):
        store(activations, first, load(activations, first) * scale)


@operation(_scale, _nrt=False)
def scale_(activations: Tensor, scale: float) -> None:
    activations.mul_(scale)


@inline
def _exact_basis(x: Any, radius: Any, period: Any, size: int, index: Any, blocks: Any, basis: Any) -> Any:
    """To rounding: what is left out is below 1e-17."""
    live, scale, _ = sparse_basis(x, (radius, radius, period), size, 78.0, index, blocks, basis)
    return blocks[:live], basis, scale


@inline
def _scratch(places: Any, boxes: Any) -> Any:
    index = places, boxes, np.empty((places.shape[1], 2))
    return index, np.empty(len(places), np.int64), np.empty(len(places) * BLOCK)


@kernel
def dense_basis(x: Any, out: Any, radius: Any, period: Any, size: Any, places: Any, boxes: Any) -> None:
    """Eq. 16 for each row of `x`, into a zeroed `out`."""
    index, blocks, basis = _scratch(places, boxes)
    for row in range(len(x)):
        add_to_row_(out[row], _exact_basis(x[row], radius, period, size[0], index, blocks, basis), 1.0)


@kernel
def outputs(x: Any, weight: Any, out: Any, radius: Any, period: Any, size: Any, places: Any, boxes: Any) -> None:
    """Eq. 17 for each row of `x`."""
    index, blocks, basis = _scratch(places, boxes)
    for row in range(len(x)):
        sparse_dot(weight, _exact_basis(x[row], radius, period, size[0], index, blocks, basis), out[row])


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
        sparse = _exact_basis(x[row], radius, period, size[0], index, blocks, basis)
        sparse_add_(to_weight, sparse, grad[row], 1.0)
        if len(to_x):
            (near, _, scale), mean = sparse, 0.0
            for i in range(len(weight)):
                mean += grad[row, i] * _dots(weight[i], weight[i], sparse)[0]
            for j in range(len(near)):
                pull = full(-mean)
                for i in range(len(weight)):
                    pull = pull + load(weight[i], near[j] * BLOCK) * grad[row, i]
                store(basis, j * BLOCK, load(basis, j * BLOCK) * scale * pull)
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
    places = aligned_zeros(len(flat) // BLOCK, len(radius), BLOCK)
    places[:] = flat.reshape(-1, BLOCK, len(radius)).transpose(0, 2, 1)
    boxes = aligned_zeros(2, len(radius), len(places))
    boxes[:] = np.fmin.reduce(places, 2, initial=math.inf).T, np.fmax.reduce(places, 2, initial=-math.inf).T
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
