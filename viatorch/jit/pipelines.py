"""Shorter ways through LLVM.

Numba optimises each function, with all that it calls, and makes machine code of it. A rule nests ten deep, and only
the outermost function is ever run, so that spends most of the time on code that is thrown away.
"""

import contextlib
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from llvmlite import binding as llvm
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, compile_result
from numba.core.environment import Environment

from viatorch.jit.cache import PartCache, stamped
from viatorch.jit.view import ViewType

# Numba's passes for array expressions, comprehensions, `with` and its own inlining.
_UNUSED = "nopython_rewrites", "inline_closure_likes", "with_lifting", "inline_inlinables", "inline_overloads"


class _Optimised(JITCodeLibrary):
    """A function that is only ever linked into others, and so needs no machine code of its own."""

    codegen = SimpleNamespace(set_env=lambda *_: None)
    _shared_module: Any

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0


class _Plain(_Optimised):
    """The same, left for its outermost caller to link and to optimise."""

    def _optimize_functions(self, module: Any) -> None:
        """As Numba does, which also builds its passes anew for each function that is only declared."""
        module.data_layout = self._codegen._data_layout
        for function in module.functions:
            if not function.is_declaration:
                passes, builder = self._codegen._function_pass_manager()
                passes.run(function, builder)

    def finalize(self) -> None:
        self._finalized = True

    def _get_module_for_linking(self) -> Any:
        if self._shared_module is None:
            plain, others = dict[Any, None](), dict[Any, None]()
            self._gather(plain, others)
            module = llvm.parse_assembly(str(self._codegen._create_empty_module(self.name)))
            for part in plain:
                module.link_in(part._final_module, preserve=True)
            for part in others:  # last, since the linker drops those of their functions that are not yet wanted
                module.link_in(part._get_module_for_linking(), preserve=True)
            for function in module.functions:
                if not function.is_declaration and function.linkage == llvm.Linkage.external:
                    function.linkage = "linkonce_odr"
            self._shared_module = module
        return self._shared_module

    def _gather(self, plain: dict[Any, None], others: dict[Any, None]) -> None:
        plain[self] = None
        for library in self._linking_libraries:
            if not isinstance(library, _Plain):
                others[library] = None
            elif library not in plain:
                library._gather(plain, others)


class _ShortLoops(JITCodeLibrary):
    """Our rules loop over a few numbers, for which SIMD only costs. Their long loops are `_Optimised` beforehand."""

    def _optimize_final_module(self) -> None:
        first = llvm.create_new_module_pass_manager()  # cheap, and the later passes are slow on what these remove
        for name in "always_inliner", "global_dead_code_eliminate", "sroa", "instruction_combine", "simplify_cfg":
            getattr(first, f"add_{name}_pass")()
        first.run(self._final_module, self._codegen._pass_builder())
        tuning = llvm.create_pipeline_tuning_options(speed_level=3)
        tuning.loop_vectorization = tuning.loop_unrolling = False
        builder = llvm.create_pass_builder(self._codegen._tm, tuning)
        passes = builder.getModulePassManager()
        passes.add_refprune_pass()
        passes.run(self._final_module, builder)


class _Pipeline(Compiler):
    library_class: type = JITCodeLibrary

    def __init__(self, typing: Any, target: Any, library: Any, *args: Any) -> None:
        super().__init__(typing, target, self.library_class(target.codegen(), "viatorch"), *args)
        self.state.library.enable_object_caching()


class _ForUser(_Pipeline):
    """For what no cache may keep. The rules that it calls on modules that are all ours are kept in its place."""

    is_calling = False  # Numba compiles one thing at a time

    def compile_extra(self, function: Any) -> Any:
        with _user_is_calling(True):
            return super().compile_extra(function)


@contextlib.contextmanager
def _user_is_calling(value: bool) -> Iterator[None]:
    before, _ForUser.is_calling = _ForUser.is_calling, value
    try:
        yield
    finally:
        _ForUser.is_calling = before


class _PlainPipeline(_Pipeline):
    library_class = _Plain
    done: dict[Any, Any] = {}

    def define_pipelines(self) -> list[Any]:
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [step for step in pipeline.passes if step[0].name() not in _UNUSED]
        pipeline.finalize()
        return [pipeline]

    def compile_extra(self, function: Any) -> Any:
        """Numba would compile it again for each caller with other flags."""
        key = self.state.args, self.state.flags.get_mangle_string()
        if (function, key) not in self.done:
            self.done[function, key] = self._compile_or_fetch(function, key)
        return self.done[function, key]._replace(metadata=None)  # Numba times a result only once

    def _compile_or_fetch(self, function: Any, key: Any) -> Any:
        views = [kind for kind in self.state.args if isinstance(kind, ViewType)]
        if not (_ForUser.is_calling and views and all(view.is_builtin for view in views)):
            return super().compile_extra(function)
        try:
            cache = PartCache(stamped(function))
        except RuntimeError:  # no folder is writable
            return super().compile_extra(function)
        if stored := cache.fetch(key, self.state.targetctx.codegen()):
            return _revive(self.state.targetctx, *stored)
        with _user_is_calling(False):
            cache.keep(key, result := super().compile_extra(function))
        return result


def _revive(target: Any, description: Any, signature: Any, module: Any, environments: list[Any]) -> Any:
    """What compiling would have given. An error that holds a number finds its environment through a global."""
    holder, library = target.codegen().create_library("environments"), _Optimised(target.codegen(), "viatorch")
    variables = holder.create_ir_module("environments")
    for environment in environments:
        target.declare_env_global(variables, environment.env_name)
    holder.add_ir_module(variables)
    holder.finalize()
    for environment in environments:
        holder.codegen.set_env(environment.env_name, environment)
    library._shared_module, library._finalized, library.kept_alive = module, True, (holder, environments)
    entry = target.get_executable(library, description, Environment.from_fndesc(description))
    target.insert_user_function(entry, description, [library])
    fields = {"entry_point": entry, "library": library, "signature": signature, "fndesc": description}
    return compile_result(target_context=target, objectmode=False, **fields)


def _options(library_class: type, base: type = _Pipeline) -> dict[str, Any]:
    return {"pipeline_class": type("Pipeline", (base,), {"library_class": library_class})}


PLAIN: dict[str, Any] = {"pipeline_class": _PlainPipeline}
OPTIMISED, SHORT_LOOPS = _options(_Optimised), _options(_ShortLoops)
OURS_FOR_USER, USERS = _options(_ShortLoops, _ForUser), _options(JITCodeLibrary, _ForUser)
