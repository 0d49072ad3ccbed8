"""Small float32 perceptrons, forward and backward, and Adam.

At some 128 rows of 128 units, torch spends most of its time between its operations, and BLAS in packing its operands.

One network's weights are one vector. A layer is a matrix of a row for each input and then a row of biases, with its
columns padded to a multiple of `LANES`. Nothing here checks a shape.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from viatorch.jit.functions import REORDER, inline, kernel

LANES = 16
GAIN = 3.0  # the RMS to which each hidden layer is scaled, before its hardswish
f32 = np.float32


def _tiling(height: int, width: int) -> Any:
    """An operation that fills a tile of `out = a @ b` from sums in registers. Rows past the last repeat the last."""
    vector, index = ir.VectorType(ir.FloatType(), width), ir.IntType(32)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        kinds, (row, column) = signature.args[:3], args[3:]
        arrays = [context.make_array(kind)(context, builder, arg) for kind, arg in zip(kinds, args, strict=False)]

        def address(which: int, i: Any, j: Any) -> Any:
            item = cgutils.get_item_pointer(context, builder, kinds[which], arrays[which], [i, j])
            return item if which == 1 else builder.bitcast(item, vector.as_pointer())

        count, depth = cgutils.unpack_tuple(builder, arrays[1].shape)
        rows = [builder.add(row, row.type(r)) for r in range(height)]
        rows = [builder.select(builder.icmp_signed("<", r, count), r, row) for r in rows]
        sums = [cgutils.alloca_once_value(builder, vector(None)) for _ in rows]
        with cgutils.for_range(builder, depth) as loop:
            right = builder.load(address(2, loop.index, column), align=4)
            for r, total in zip(rows, sums, strict=True):
                left = builder.insert_element(vector(None), builder.load(address(1, r, loop.index)), index(0))
                left = builder.shuffle_vector(left, left, ir.VectorType(index, width)(None))
                term = builder.fmul(left, right, flags=["contract"])
                builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
        for r, total in zip(rows, sums, strict=True):
            builder.store(builder.load(total), address(0, r, column), align=4)

    return extending.intrinsic(lambda _, out, a, b, i, j: (types.void(out, a, b, types.intp, types.intp), build))


_wide, _narrow = _tiling(4, 4 * LANES), _tiling(8, LANES)


@extending.register_jitable(no_cfunc_wrapper=True)
def _multiply(out: Any, a: Any, b: Any) -> None:
    """`out[: len(a)] = a @ b[: a.shape[1]]`."""
    wide = b.shape[1] - b.shape[1] % (4 * LANES)
    for j in range(0, wide, 4 * LANES):
        for i in range(0, len(a), 4):
            _wide(out, a, b, i, j)
    for j in range(wide, b.shape[1], LANES):
        for i in range(0, len(a), 8):
            _narrow(out, a, b, i, j)


@inline
def padded(size: int) -> int:
    return -(-size // LANES) * LANES


@inline
def _layer(weights: Any, layer: int, inputs: int, width: int, depth: int) -> Any:
    start = 0 if layer == 0 else (inputs + 1 + (layer - 1) * (width + 1)) * width
    rows = (width if layer else inputs) + 1
    stop = start + rows * width if layer < depth else len(weights)
    return weights[start:stop].reshape(rows, (stop - start) // rows)


def _forward(weights: Any, x: Any, tape: Any, gains: Any, out: Any) -> None:
    """Fill `out` (copies, rows, padded outputs).

    `tape` (copies, depth, 2, rows, width) gets each hidden layer before and after its activation, and `gains`
    (copies, depth, rows) the factor that normalised it.
    """
    copies, depth, _, rows, width = tape.shape
    for copy in range(copies):
        below = x
        for layer in range(depth):
            w = _layer(weights[copy], layer, x.shape[1], width, depth)
            sums, units, bias = tape[copy, layer, 0], tape[copy, layer, 1], w[-1]
            _multiply(sums, below, w)
            for i in range(rows):
                square = f32(0)
                for j in range(width):
                    square += (sums[i, j] + bias[j]) * (sums[i, j] + bias[j])
                gains[copy, layer, i] = gain = f32(GAIN) / np.sqrt(square / f32(width) + f32(1e-6))
                for j in range(width):
                    sums[i, j] = s = (sums[i, j] + bias[j]) * gain
                    units[i, j] = s * min(max(s * f32(1 / 6) + f32(0.5), f32(0)), f32(1))  # hardswish
            below = units
        w, last = _layer(weights[copy], depth, x.shape[1], width, depth), out[copy]
        _multiply(last, below, w)
        for i in range(rows):
            for j in range(w.shape[1]):
                last[i, j] += w[width, j]


def _backward(weights: Any, x: Any, tape: Any, gains: Any, slope: Any, to_weights: Any, to_x: Any) -> None:
    """From a loss's `slope` by `out`, fill its slope by the weights and by each copy's `x`, unless they are empty.

    It uses up the tape.
    """
    copies, depth, _, rows, width = tape.shape
    for copy in range(copies):
        above = slope[copy]
        for layer in range(depth, -1, -1):
            w = _layer(weights[copy], layer, x.shape[1], width, depth)
            below = tape[copy, layer - 1, 1] if layer else x
            if len(to_weights):
                gradient = _layer(to_weights[copy], layer, x.shape[1], width, depth)
                _multiply(gradient, below.T, above)
                bias = gradient[-1]
                for i in range(rows):
                    for j in range(len(bias)):
                        bias[j] = above[i, j] + (bias[j] if i else f32(0))
            if layer == 0 and len(to_x) == 0:
                break
            back = below if layer else to_x[copy]
            turned = np.zeros((w.shape[1], back.shape[1]), f32)
            for block in range(0, w.shape[1], LANES):
                for i in range(len(w) - 1):
                    for j in range(LANES):
                        turned[np.uintp(block + j), i] = w[i, np.uintp(block + j)]
            _multiply(back, above, turned)
            if layer:
                sums = tape[copy, layer - 1, 0]
                for i in range(rows):
                    along = f32(0)
                    for j in range(width):
                        s = sums[i, j]
                        back[i, j] *= s * f32(1 / 3) + f32(0.5) if abs(s) < f32(3) else f32(s > 0)
                        along += back[i, j] * s
                    gain, along = gains[copy, layer - 1, i], along / f32(GAIN * GAIN * width)
                    for j in range(width):
                        back[i, j] = gain * (back[i, j] - along * sums[i, j])
            above = back


def _adam(average: Any, state: Any, gradient: Any, lr: float, follow: float) -> None:
    """One step of AdamW on `state`, which is the weights and their two moments. `average` follows the weights.

    The small terms keep idle weights and their moments from going denormal.
    """
    weights, mean, square = state[0], state[1], state[2]
    rate, keep, share = f32(lr), f32(1 - 0.01 * lr), f32(follow)
    for i in range(len(weights)):
        g = gradient[i]
        mean[i] = m = f32(0.9) * mean[i] + f32(0.1) * g + f32(1e-30)
        square[i] = v = f32(0.99) * square[i] + f32(0.01) * g * g + f32(1e-20)
        weights[i] = w = keep * weights[i] - rate * m / np.sqrt(v)
        average[i] += share * (w - average[i])


forward, backward, adam = (kernel(function, fastmath=REORDER["fastmath"]) for function in (_forward, _backward, _adam))
