"""The small operations that rules use. Importing this lets `torch.dot`, `add_`, `mul_`, `copy_` and `zero_` compile.

They stand in for slice arithmetic, such as `a[:] += b`, which takes Numba seconds to compile. Compiled, they take
vectors of one length, and check nothing.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from numba import extending, types
from torch import Tensor

from viatorch.jit.functions import INLINE, REORDER, for_any_types, inline, operation

NEGLIGIBLE = 1e-30  # far above the denormal numbers, which are slow


@inline
def clip(value: float, low: float, high: float) -> float:
    """`value` within its limits. NaN stays NaN."""
    return low if value < low else high if value > high else value


@inline
def wrap(value: float, period: float) -> float:
    """`value` in [-period / 2, period / 2)."""
    return value if -period / 2 <= value < period / 2 else (value + period / 2) % period - period / 2


def _is_vector(x: Any, length: int) -> bool:
    probe = 0.0
    for k in range(len(x)):
        probe += x[k] * 0.0
    return len(x) == length and probe == 0


@operation(_is_vector)
def is_vector(x: Tensor, length: int) -> bool:
    """Whether `x` is `length` finite numbers."""
    return tuple(x.shape) == (length,) and all(map(math.isfinite, x.tolist()))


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


def _dot(a: Any, b: Any) -> float:
    total = 0.0
    for k in range(len(a)):
        total += a[k] * b[k]
    return total


operation(_dot)(torch.dot)


def _tensor_method(function: Callable[..., Any]) -> None:
    extending.overload_method(types.Array, function.__name__, jit_options=INLINE | REORDER)(for_any_types(function))


@_tensor_method
def add_(a: Any, b: Any, alpha: float = 1.0) -> None:
    for k in range(len(a)):
        a[k] += alpha * b[k]


@_tensor_method
def mul_(a: Any, factor: float) -> None:
    for k in range(len(a)):
        a[k] *= factor


@_tensor_method
def copy_(a: Any, b: Any) -> None:
    for k in range(len(a)):
        a[k] = b[k]


@_tensor_method
def zero_(a: Any) -> None:
    for k in range(len(a)):
        a[k] = 0
