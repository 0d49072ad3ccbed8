"""Three ways to hand a plain function to Numba, and the disk cache behind them."""

import contextlib
import functools
import hashlib
import pickle
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Any, TypeVar

import numba
import torch
from numba import extending
from numba.core.caching import FunctionCache, IndexDataCacheFile
from torch import Tensor
from torch.autograd import forward_ad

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
    """Compile a function of arrays and numbers on its first call. It releases the GIL.

    Numba's cache watches one file, so the entry is named after all the source that it could reach.
    """
    entry = FunctionType(function.__code__, function.__globals__, None, function.__defaults__, function.__closure__)
    entry.__qualname__ = f"{function.__qualname__}.{_source_stamp(function.__module__.startswith('viatorch.kernels.'))}"
    dispatcher = numba.njit(entry, nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options)
    if cache:
        with contextlib.suppress(RuntimeError):  # no folder is writable: compile in each process
            dispatcher._cache = _Cache(entry)
    return dispatcher


@functools.cache
def _source_stamp(is_kernel: bool) -> str:
    """Imports point down, so a kernel reaches only the bridge and other kernels. No experiment is compiled."""
    folders = [f for f in Path(__file__).parents[1].iterdir() if f.name != "experiment"]
    reached = [f for f in folders if f.name in ("jit", "kernels") or not is_kernel]
    sources = sorted(source for folder in reached for source in folder.rglob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()[:12]


class _Cache(FunctionCache):
    """A cache that cannot be read or written, as after a power cut or on a full disk, only costs a compile."""

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        self._cache_file = _CacheFiles(self.cache_path, self._impl.filename_base, None)

    def _guard_against_spurious_io_errors(self) -> Any:
        return contextlib.suppress(OSError)


class _CacheFiles(IndexDataCacheFile):
    """A file is named after its signature. Numba's own index needs a lock, or processes swap their code."""

    def save(self, key: Any, data: Any) -> None:
        code = self._dump(data)
        with self._open_for_write(self._path(key)) as file:
            file.write(hashlib.sha256(code).digest() + code)

    def load(self, key: Any) -> Any:
        stored = self._path(key).read_bytes()
        return pickle.loads(stored[32:]) if hashlib.sha256(stored[32:]).digest() == stored[:32] else None

    def _path(self, key: Any) -> Path:
        name = hashlib.sha256(repr((key, self._version)).encode()).hexdigest()[:16]
        return Path(self._index_path).with_suffix(f".{name}.nbc")
