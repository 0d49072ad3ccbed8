"""The bridge from module methods to machine code."""

# ruff: noqa: F401
from viatorch.jit.border import OUT
from viatorch.jit.bridge import CompileError, as_array
from viatorch.jit.functions import inline, kernel, kernels_apply, operation
from viatorch.jit.module import Compilable, Constant, Scalar, StateError, rule
from viatorch.jit.ops import (
    borrowed,
    clip,
    equal,
    flat,
    follow_trace_,
    gather,
    is_finite,
    largest,
    normal_,
    sign,
    uniform_,
    unpack,
    wrap,
    wrap_,
)
