"""Three ways to hand a plain function to Numba."""

import contextlib
import functools
import gc
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numba
import torch
from numba import extending
from torch import Tensor
from torch.autograd import forward_ad

from viatorch.jit.cache import Cache, stamped
from viatorch.jit.pipelines import OPTIMISED, PLAIN

F = TypeVar("F", bound=Callable[..., Any])

INLINE = {"forceinline": True, "error_model": "numpy", "no_cfunc_wrapper": True}
# Sums may be reordered, so that they vectorise; NaN and infinity keep their meaning.
REORDER = {"fastmath": {"reassoc", "contract", "nsz", "arcp"}}


def is_builtin(definition: Any) -> bool:
    """Whether a class or a function is viatorch's own."""
    return definition.__module__.startswith("viatorch.")


def inline(function: F, always: bool = True) -> F:
    """Let rules and kernels call a plain function. Called from Python, it is unchanged.

    Compiled, a user's function checks its indices.
    """
    options = PLAIN if is_builtin(function) else {"boundscheck": True}
    return extending.register_jitable(**INLINE | options | {"forceinline": always})(function)


def operation(compiled: Callable[..., Any], **options: Any) -> Callable[[F], F]:
    """Give a torch function a tuned twin, which compiled rules call in its place."""

    def register(function: F) -> F:
        extending.overload(function, jit_options=INLINE | REORDER | OPTIMISED | options)(for_any_types(compiled))
        return function

    return register


class CompiledConstructor(type):
    """The metaclass of a class whose constructor is an `operation`, where Numba would otherwise use its own."""


extending.typeof_impl.register(CompiledConstructor, lambda *_: None)


def kernels_apply(tensor: Tensor) -> bool:
    """Whether a kernel may stand in for torch: on the CPU, with nothing exporting, batching or pushing tangents."""
    return (
        not (torch.compiler.is_exporting() or torch.jit.is_tracing())
        and tensor.is_cpu
        and not torch._C._are_functorch_transforms_active()
        and forward_ad._current_level < 0
    )


def for_any_types(compiled: Callable[..., Any]) -> Callable[..., Any]:
    """What Numba's overloads ask for: a function of the argument types, with the signature of what it returns."""
    return functools.wraps(compiled)(lambda *_, **__: compiled)


def kernel(function: Any, *, cache: bool = True, **options: Any) -> Any:
    """Compile a function of arrays and numbers on its first call. It releases the GIL."""
    entry = stamped(function)
    dispatcher = numba.njit(entry, nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options)
    dispatcher.compile = _without_collections()(dispatcher.compile)
    if cache:
        with contextlib.suppress(RuntimeError):  # no folder is writable: compile in each process
            dispatcher._cache = Cache(entry)
    return dispatcher


@contextlib.contextmanager
def _without_collections() -> Iterator[None]:
    """Numba makes so many objects that Python would go through all of torch's several times."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
