"""The bridge from module methods to machine code."""

from viatorch.jit.bridge import Compilable, CompileError, rule
from viatorch.jit.functions import inline, is_plain, kernel, operation
from viatorch.jit.ops import clip, follow_trace_, is_vector, wrap

__all__ = [
    "Compilable",
    "CompileError",
    "clip",
    "follow_trace_",
    "inline",
    "is_plain",
    "is_vector",
    "kernel",
    "operation",
    "rule",
    "wrap",
]
