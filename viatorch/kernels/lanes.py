"""A vector of 16 float64 numbers, for kernels whose short, scattered loops the compiler would not vectorise.

LLVM maps it onto whatever the CPU has. `+`, `-`, `*` and `/` take a vector on the left, and a vector or a number on
the right. Loads and stores check no bounds.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.typing import templates

WIDTH = 16
_REAL = ir.DoubleType()
_VECTOR = ir.VectorType(_REAL, WIDTH)
_INT = ir.IntType(32)


def aligned_zeros(*shape: int) -> np.ndarray:
    """An array that starts a cache line, as NumPy's need not. A vector that lies across two is slow."""
    memory = np.zeros(math.prod(shape) + 8)
    return memory[-memory.ctypes.data % 64 // 8 :][: len(memory) - 8].reshape(shape)


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__("Lanes")


_LANES = _LanesType()


@extending.register_model(_LanesType)
class _Model(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _LanesType) -> None:
        super().__init__(manager, kind, _VECTOR)


def _vectors(context: Any, builder: Any, signature: Any, args: Any) -> list[Any]:
    """The arguments, with each number copied to every lane."""

    def spread(value: Any, kind: Any) -> Any:
        first = builder.insert_element(
            _VECTOR(ir.Undefined), context.cast(builder, value, kind, types.float64), _INT(0)
        )
        return builder.shuffle_vector(first, first, ir.VectorType(_INT, WIDTH)(None))

    return [value if kind == _LANES else spread(value, kind) for value, kind in zip(args, signature.args, strict=True)]


def _define(function: Any, build: Callable[..., Any], result: Any = _LANES) -> Any:
    """Give `function` a meaning, as LLVM instructions, when its first argument is a vector."""

    class Typing(templates.AbstractTemplate):
        def generic(self, args: Any, keywords: Any) -> Any:
            return result(*args) if args and args[0] == _LANES else None

    templates.infer_global(function)(Typing)
    extending.lower_builtin(function, _LanesType, types.VarArg(types.Any))(
        lambda context, builder, signature, args: build(builder, *_vectors(context, builder, signature, args))
    )
    return function


def _llvm(builder: Any, name: str, result: Any, *args: Any, flags: tuple[str, ...] = ()) -> Any:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v{WIDTH}f64")
    return builder.call(function, args, fastmath=flags)


def keep_below(value: Any, key: Any, limit: Any, otherwise: Any) -> Any:
    """`value` in the lanes where `key < limit`, and `otherwise` in the rest."""


def lanes_below(vector: Any, limit: Any) -> Any:
    """An integer with a bit set for each lane that is below `limit`."""


def _lanes_below(builder: Any, vector: Any, limit: Any) -> Any:
    return builder.zext(builder.bitcast(builder.fcmp_ordered("<", vector, limit), ir.IntType(WIDTH)), ir.IntType(64))


def times_power_of_two(vector: Any, whole: Any) -> Any:
    """vector * 2^whole, for whole numbers that leave the result a normal number."""


def _times_power_of_two(builder: Any, vector: Any, whole: Any) -> Any:
    bits = ir.VectorType(ir.IntType(64), WIDTH)
    exponent = builder.bitcast(builder.fadd(whole, _VECTOR([1.5 * 2**52] * WIDTH)), bits)  # now in the lowest bits
    return builder.bitcast(
        builder.add(builder.bitcast(vector, bits), builder.shl(exponent, bits([52] * WIDTH))), _VECTOR
    )


def scaled(vector: Any, factor: Any) -> Any:
    """vector * factor, rounded as if it had been stored: it is never fused with an addition."""


def total(vector: Any) -> Any:
    """The sum of the lanes."""


def least(vector: Any) -> Any:
    """The smallest lane. None may be NaN."""


_FUSE = ("contract",)
_define(operator.add, lambda builder, a, b: builder.fadd(a, b, flags=_FUSE))
_define(operator.sub, lambda builder, a, b: builder.fsub(a, b, flags=_FUSE))
_define(operator.mul, lambda builder, a, b: builder.fmul(a, b, flags=_FUSE))
_define(operator.truediv, lambda builder, a, b: builder.fdiv(a, b, flags=("arcp",)))
_define(scaled, lambda builder, a, b: builder.fmul(a, b, flags=("nsz",)))  # with no flags, Numba would add its own
_define(abs, lambda builder, a: _llvm(builder, "fabs", _VECTOR, a))
_define(round, lambda builder, a: _llvm(builder, "rint", _VECTOR, a))
_define(keep_below, lambda builder, a, key, limit, b: builder.select(builder.fcmp_ordered("<", key, limit), a, b))
_define(lanes_below, _lanes_below, types.int64)
_define(times_power_of_two, _times_power_of_two)
_define(total, lambda b, a: _llvm(b, "vector.reduce.fadd", _REAL, _REAL(0), a, flags=("reassoc",)), types.float64)
_define(least, lambda builder, a: _llvm(builder, "vector.reduce.fmin", _REAL, a, flags=("nnan",)), types.float64)


@extending.intrinsic
def full(typing: Any, value: Any) -> Any:
    """`value` in every lane."""
    return _LANES(value), lambda *call: _vectors(*call)[0]


@extending.intrinsic
def lane_numbers(typing: Any) -> Any:
    """0, 1, ..., 15."""
    return _LANES(), lambda *_: _VECTOR([float(lane) for lane in range(WIDTH)])


def _address(context: Any, builder: Any, kind: Any, array: Any, start: Any) -> Any:
    first = builder.gep(context.make_array(kind)(context, builder, array).data, [start])
    return builder.bitcast(first, ir.VectorType(context.get_data_type(kind.dtype), WIDTH).as_pointer())


@extending.intrinsic
def load(typing: Any, array: Any, start: Any) -> Any:
    """`array[start : start + WIDTH]`, of a contiguous float32 or float64 vector."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = builder.load(_address(context, builder, array, *args), align=4)
        return vector if array.dtype == types.float64 else builder.fpext(vector, _VECTOR)

    return (_LANES(array, types.intp), build) if array.layout == "C" else None


@extending.intrinsic
def store(typing: Any, array: Any, start: Any, vector: Any) -> Any:
    """`array[start : start + WIDTH] = vector`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, array, *args[:2])
        value = args[2] if array.dtype == types.float64 else builder.fptrunc(args[2], address.type.pointee)
        builder.store(value, address, align=4)

    return (types.void(array, types.intp, _LANES), build) if array.layout == "C" else None
