"""The bridge from module methods to machine code."""

from viatorch.jit.border import OUT
from viatorch.jit.bridge import CompileError
from viatorch.jit.functions import inline, is_plain, kernel, operation
from viatorch.jit.module import Compilable, Constant, Scalar, rule
from viatorch.jit.ops import clip, follow_trace_, gather, is_vector, largest, normal_, sign, uniform_, unpack, wrap

__all__ = [
    "OUT",
    "Compilable",
    "CompileError",
    "Constant",
    "Scalar",
    "clip",
    "follow_trace_",
    "gather",
    "inline",
    "is_plain",
    "is_vector",
    "kernel",
    "largest",
    "normal_",
    "operation",
    "rule",
    "sign",
    "uniform_",
    "unpack",
    "wrap",
]
