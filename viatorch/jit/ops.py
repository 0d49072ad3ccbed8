"""The small operations that rules use. Importing this lets `torch.dot` and some of torch's in-place methods compile.

They stand in for array arithmetic, such as `a[:] += b`, which allocates and takes Numba seconds to compile. Compiled,
they take vectors of one length, and numbers where torch does.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import torch
from numba import extending, types
from numpy.lib.stride_tricks import as_strided
from numpy.random import Generator
from torch import Tensor

from viatorch.jit.functions import INLINE, for_any_types, inline, operation
from viatorch.jit.pipelines import PLAIN

NEGLIGIBLE = 1e-30  # far above the denormal numbers, which are slow


@inline
def clip(value: Any, low: Any, high: Any) -> Any:
    """`value` within its limits. NaN stays NaN."""
    return low if value < low else high if value > high else value


@inline
def wrap(value: float, period: float) -> float:
    """`value` in [-period / 2, period / 2)."""
    return value if -period / 2 <= value < period / 2 else (value + period / 2) % period - period / 2


@inline
def wrap_(x: Any, period: Any) -> Any:
    """`wrap` each element that has a period above 0, and return `x`."""
    for k in range(len(x)):
        if period[k] > 0:
            x[k] = wrap(float(x[k]), float(period[k]))
    return x


@inline
def sign(value: float) -> float:
    return 1.0 if value > 0 else -1.0 if value < 0 else 0.0


@operation(lambda vector: vector)
def unpack(vector: Tensor) -> list[float]:
    """For `x, v = unpack(vector)`, and for nothing else: compiled, it makes no copy."""
    return vector.tolist()


def _flat(matrix: Any) -> Any:
    if not matrix.flags.c_contiguous:
        raise ValueError("a matrix should be contiguous")
    return as_strided(matrix, (matrix.size,), (matrix.itemsize,))


@operation(_flat, **PLAIN)
def flat(matrix: Tensor) -> Tensor:
    """A view as one vector."""
    return matrix.view(-1)


def _largest(x: Any) -> float:
    size = 0.0
    for k in range(len(x)):
        size = max(size, abs(x[k]))
    return size


@operation(_largest, **PLAIN)
def largest(x: Tensor) -> float:
    """The largest absolute value."""
    return _largest(x.tolist())


@inline
def uniform_(x: Any, rng: Generator) -> Any:
    """Fill `x` from [-1, 1), and return it."""
    for k in range(len(x)):
        x[k] = rng.uniform(-1.0, 1.0)
    return x


@inline
def normal_(x: Any, rng: Generator) -> Any:
    """Fill `x` from the standard normal distribution, and return it."""
    for k in range(len(x)):
        x[k] = rng.standard_normal()
    return x


def _is_finite(x: Any) -> bool:
    probe = 0.0
    for k in range(len(x)):
        probe += x[k] * 0.0
    return probe == 0


@operation(_is_finite, **PLAIN)
def is_finite(x: Tensor) -> bool:
    return all(map(math.isfinite, x.tolist()))


def _follow_trace(weight: Any, trace: Any, step: float, decay: float) -> None:
    for k in range(len(trace)):
        decayed = trace[k] * decay
        weight[k] += step * trace[k]
        trace[k] = 0.0 if abs(decayed) < NEGLIGIBLE else decayed


@operation(_follow_trace)
def follow_trace_(weight: Tensor, trace: Tensor, step: float, decay: float) -> None:
    """weight += step * trace, and then trace *= decay. What has died away is flushed to zero."""
    weight.add_(trace, alpha=step)
    trace.mul_(decay).masked_fill_(trace.abs() < NEGLIGIBLE, 0.0)


@extending.intrinsic
def _length(typing: Any, a: Any, b: Any) -> Any:
    """The length of vector `a`, which `b` must share unless it is a number."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs = [pair for pair in zip(signature.args, args, strict=True) if isinstance(pair[0], types.Array)]
        lengths = [builder.extract_value(context.data_model_manager[k].get(builder, v, "shape"), 0) for k, v in pairs]
        with builder.if_then(builder.icmp_signed("!=", lengths[0], lengths[-1]), likely=False):
            context.call_conv.return_user_exc(builder, ValueError, ("two vectors should have one length",))
        return lengths[0]

    return types.intp(a, b), build


@extending.intrinsic
def _at(typing: Any, b: Any, k: Any) -> Any:
    """Element `k` of a vector, or the number itself."""
    if not isinstance(b, types.Array):
        return b(b, k), lambda context, builder, signature, args: args[0]
    return b.dtype(b, types.uintp), lambda context, *call: context.get_function(operator.getitem, call[1])(*call[::2])


@extending.intrinsic
def _borrow(typing: Any, array: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        twin = context.make_helper(builder, array, args[0])
        twin.meminfo = twin.meminfo.type(None)
        return twin._getvalue()

    return array(array), build


@operation(lambda argument: _borrow(argument), **PLAIN)
def borrowed(argument: Any) -> Any:
    """A tensor or a generator that then costs no reference counts. It must not outlive the call that was given it."""
    return argument


def _equal(a: Any, b: Any) -> bool:
    same = True
    for k in range(_length(a, b)):
        same &= a[k] == b[k]
    return same


@operation(_equal, **PLAIN)
def equal(a: Tensor, b: Tensor) -> bool:
    return a.tolist() == b.tolist()


def _dot(a: Any, b: Any) -> float:
    total = 0.0
    for k in range(_length(a, b)):
        total += a[k] * b[k]
    return total


operation(_dot)(torch.dot)


def _tensor_method(function: Callable[..., Any]) -> None:
    extending.overload_method(types.Array, function.__name__, jit_options=INLINE | PLAIN)(for_any_types(function))


@_tensor_method
def copy_(a: Any, b: Any) -> Any:
    for k in range(_length(a, b)):
        a[k] = b[k]
    return a


@_tensor_method
def zero_(a: Any) -> Any:
    for k in range(len(a)):
        a[k] = 0
    return a


@_tensor_method
def add_(a: Any, b: Any, alpha: float = 1.0) -> Any:
    for k in range(_length(a, b)):
        a[k] += alpha * _at(b, k)
    return a


@_tensor_method
def sub_(a: Any, b: Any) -> Any:
    for k in range(_length(a, b)):
        a[k] -= _at(b, k)
    return a


@_tensor_method
def mul_(a: Any, b: Any) -> Any:
    for k in range(_length(a, b)):
        a[k] *= _at(b, k)
    return a


@_tensor_method
def div_(a: Any, b: Any) -> Any:
    for k in range(_length(a, b)):
        a[k] /= _at(b, k)
    return a


@_tensor_method
def lerp_(a: Any, b: Any, weight: float) -> Any:
    for k in range(_length(a, b)):
        a[k] += weight * (b[k] - a[k])
    return a


@_tensor_method
def clamp_(a: Any, low: Any, high: Any) -> Any:
    for k in range(min(_length(a, low), _length(a, high))):
        a[k] = clip(a[k], _at(low, k), _at(high, k))
    return a


@_tensor_method
def addcmul_(a: Any, b: Any, c: Any, value: float = 1.0) -> Any:
    for k in range(min(_length(a, b), _length(a, c))):
        a[k] += value * b[k] * c[k]
    return a


@_tensor_method
def addmv_(a: Any, matrix: Any, b: Any) -> Any:
    for i in range(_length(a, matrix)):
        total = a[i]
        for k in range(_length(b, matrix[i])):
            total += matrix[i, k] * b[k]
        a[i] = total
    return a


def _gather(source: Any, index: Any, out: Any) -> Any:
    for k in range(_length(out, index)):
        out[k] = source[index[k]]
    return out


@operation(_gather, **PLAIN)
def gather(source: Tensor, index: Tensor, out: Tensor) -> Tensor:
    """Fill `out` with `source[index]`, and return it."""
    return out.copy_(source[index])
