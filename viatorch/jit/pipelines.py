"""Shorter ways through LLVM.

Numba optimises each function, with all that it calls, and makes machine code of it. A rule nests ten deep, and only
the outermost function is ever run, so that spends most of the time on code that is thrown away.
"""

from types import SimpleNamespace
from typing import Any

from llvmlite import binding as llvm
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _Optimised(JITCodeLibrary):
    """A function that is only ever linked into others, and so needs no machine code of its own."""

    codegen = SimpleNamespace(set_env=lambda *_: None)

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0


class _Plain(_Optimised):
    """The same, left for its outermost caller to optimise."""

    def _optimize_final_module(self) -> None:
        pass


class _ShortLoops(JITCodeLibrary):
    """Our rules loop over a few numbers, for which SIMD only costs. Their long loops are `_Optimised` beforehand."""

    def _optimize_final_module(self) -> None:
        tuning = llvm.create_pipeline_tuning_options(speed_level=3)
        tuning.loop_vectorization = tuning.loop_unrolling = False
        builder = llvm.create_pass_builder(self._codegen._tm, tuning)
        passes = builder.getModulePassManager()
        passes.add_refprune_pass()
        passes.run(self._final_module, builder)


def _pipeline(library_class: type) -> type:
    class Pipeline(Compiler):
        def __init__(self, typing: Any, target: Any, library: Any, *args: Any) -> None:
            library = library_class(target.codegen(), "viatorch")
            library.enable_object_caching()
            super().__init__(typing, target, library, *args)

    return Pipeline


OPTIMISED: dict[str, Any] = {"pipeline_class": _pipeline(_Optimised)}
PLAIN: dict[str, Any] = {"pipeline_class": _pipeline(_Plain)}
SHORT_LOOPS: dict[str, Any] = {"pipeline_class": _pipeline(_ShortLoops)}
