"""The bridge from module methods to machine code, and the tuned kernels: the only code that knows Numba."""

from viatorch.jit.bridge import Compilable, CompileError, rule
from viatorch.jit.functions import inline, kernel, operation
from viatorch.jit.ops import clip, decay_, wrap

__all__ = ["Compilable", "CompileError", "clip", "decay_", "inline", "kernel", "operation", "rule", "wrap"]
