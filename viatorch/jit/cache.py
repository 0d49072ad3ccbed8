"""The disk cache of our own code: whole kernels, and the parts that a user's classes call."""

import contextlib
import copy
import functools
import hashlib
import pickle
import secrets
from pathlib import Path
from types import FunctionType
from typing import Any

from llvmlite import binding as llvm
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.environment import lookup_environment

_PROCESS = secrets.token_hex(4)


def stamped(function: Any) -> Any:
    """Numba's cache watches one file, so this copy is named after all the source that it could reach."""
    twin = FunctionType(function.__code__, function.__globals__, None, function.__defaults__, function.__closure__)
    twin.__qualname__ = f"{function.__qualname__}.{_source_stamp(function.__module__.startswith('viatorch.kernels.'))}"
    return twin


@functools.cache
def _source_stamp(is_kernel: bool) -> str:
    """Imports point down, so a kernel reaches only the bridge and other kernels. No experiment is compiled."""
    folders = [f for f in Path(__file__).parents[1].iterdir() if f.name != "experiment"]
    reached = [f for f in folders if f.name in ("jit", "kernels") or not is_kernel]
    sources = sorted(source for folder in reached for source in folder.rglob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()[:12]


class Cache(FunctionCache):
    """A cache that cannot be read or written, as after a power cut or on a full disk, only costs a compile."""

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        self._cache_file = _CacheFiles(self.cache_path, self._impl.filename_base, None)

    def _guard_against_spurious_io_errors(self) -> Any:
        return contextlib.suppress(OSError)


class PartCache(Cache):
    """For a function that is only linked into others. It keeps the function's description, and LLVM's code."""

    def fetch(self, key: Any, codegen: Any) -> Any:
        """The description, the signature, the module, and the environments through which it raises errors."""
        with self._guard_against_spurious_io_errors():
            if stored := self._cache_file.load(self._index_key(key, codegen)):
                description, signature, code, environments = stored
                return description, signature, llvm.parse_bitcode(code), environments
        return None

    def keep(self, key: Any, result: Any) -> None:
        module, description = result.library._get_module_for_linking().clone(), copy.copy(result.fndesc)
        for function in module.functions:  # Numba tells closures apart by a count, which each process starts anew
            if (
                function.name.startswith("_ZN")
                and not function.is_declaration
                and function.name != description.mangled_name
            ):
                function.name += _PROCESS
        found = (lookup_environment(variable.name) for variable in module.global_variables)
        description.typemap = description.calltypes = None
        stored = description, result.signature, module.as_bitcode(), [env for env in found if env and env.can_cache()]
        with self._guard_against_spurious_io_errors():
            self._impl.locator.ensure_cache_path()
            self._cache_file.save(self._index_key(key, result.codegen), stored)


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
