"""Call a module's rule as machine code, from Python."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import torch
from numba.core.errors import NumbaError
from torch import Tensor
from torch.autograd.graph import increment_version
from torch.nn import Module

from viatorch.jit.binding import STALE, Binding, Fingerprint
from viatorch.jit.border import declared
from viatorch.jit.functions import is_builtin, kernel
from viatorch.jit.pipelines import OURS_FOR_USER, SHORT_LOOPS, USERS
from viatorch.jit.view import RULES, View

NUMBER = (int, float, np.number, np.bool_)


class CompileError(TypeError):
    """A rule uses something that Numba cannot compile."""


class CompiledRule:
    """A rule of one module. Call it with numbers, generators, NumPy arrays or CPU tensors, by position."""

    def __init__(self, module: Any, name: str) -> None:
        source = RULES[module._key].get(name)
        if source is None or (name.startswith("_") and is_builtin(source)):  # ours of that kind declare nothing
            raise AttributeError(f"{type(module).__name__}.{name} is not a @rule that Python may call")
        self.module, self.name, self.source = module, name, source
        self.arguments = declared(type(module), self.source)
        inputs = {argument.position for argument in self.arguments if not argument.is_output}
        self.writable = sorted(set(range(source.__code__.co_argcount - 1)) - inputs)
        self._bind()

    def __call__(self, *args: Any) -> Any:
        if torch.compiler.is_compiling():
            return torch.compiler.disable(self.__call__)(*args)
        values, free = [as_array(a) if isinstance(a, Tensor) else a for a in args], {}  # type: ignore[var-annotated]
        for argument in self.arguments:
            if (i := argument.position) < len(values):
                if argument.kind is Tensor and type(values[i]) is not np.ndarray:
                    values[i] = argument.as_array(values[i])
                argument.check(self.module, values[i], free)
        before = [(i, values[i].tobytes()) for i in self.writable if i < len(args) and isinstance(args[i], Tensor)]
        try:
            return self.unchecked(*values)
        finally:
            for i, old in before:
                if values[i].tobytes() != old:
                    increment_version(args[i])

    def unchecked(self, *args: Any) -> Any:
        """The same, for a caller that has checked its arguments. It takes no tensors."""
        while (result := self.binding.call(args)) is STALE:
            self._bind()
        return result

    def frozen(self) -> Callable[..., Any]:
        """The same with no checks, for a module that nobody else holds and that cannot grow. It takes no tensors."""
        for part in self.binding.parts:
            part._refresh()
        entry, view = self._bind()
        return functools.partial(entry, view)

    def _run(self, entry: Any, *args: Any) -> Any:
        try:
            result = entry(*args)
        except Exception as error:
            if not isinstance(error, NumbaError) and _compiled_for(entry, args):
                raise  # the rule's own
            raise CompileError(
                f"{type(self.module).__name__}.{self.name} does not compile. A rule can use numbers, tensors, other "
                "@rule methods and @inline functions; it cannot use super(), properties or module(x), or assign to an "
                f"attribute that is not a Scalar. engine=eager runs it as it is. Numba says: {_root_cause(error)}"
            ) from error
        return result if result is None or isinstance(result, NUMBER) else _owned(result)

    def _bind(self) -> tuple[Any, View]:
        parts = [part for part in self.module.modules() if hasattr(type(part), "_key")]
        builtin = all(part.is_builtin for part in parts)
        learns = getattr(type(self.module), self.name).learns or not builtin
        with contextlib.ExitStack() as locks:
            for part in parts:
                locks.enter_context(part._lock)
            written = [
                tensor
                for part in parts
                for name, tensor in (part._buffers | (part._parameters if learns else {})).items()
                if tensor is not None and not (builtin and name in part._constants)
            ]
            code = _entry(self.source, builtin), _view(self.module)
            self.binding = Binding(functools.partial(self._run, *code), parts, written)
        return code


def as_array(tensor: Tensor) -> np.ndarray:
    """Over the memory of a CPU tensor."""
    return (tensor.detach() if tensor.requires_grad else tensor).numpy()


def _owned(result: Any) -> Any:
    """An array over a module's memory would not keep that alive, so the caller gets a copy."""
    if isinstance(result, np.ndarray):
        return result.copy() if result.base is None and not result.flags.owndata else result
    if isinstance(result, (tuple, list)):
        return getattr(result, "_make", type(result))(map(_owned, result))
    return result


@functools.cache
def _entry(method: Callable[..., Any], builtin: bool) -> Any:
    """A user's rule may read globals and call code from anywhere, which no cache key could cover."""
    if is_builtin(method):
        return kernel(method, cache=builtin, **(SHORT_LOOPS if builtin else OURS_FOR_USER))
    return kernel(method, cache=False, boundscheck=True, **USERS)


def _compiled_for(entry: Any, args: tuple[Any, ...]) -> bool:
    """Whether the call got as far as running. Numba also fails with plain Python errors."""
    given = tuple(map(numba.typeof, args))
    return any(signature[: len(given)] == given for signature in entry.signatures)


def _view(module: Any) -> View:
    """When one network grows, the views of the other modules stay as they are."""
    members = vars(module) | module._modules
    parts = {name: _view(part) for name, part in members.items() if isinstance(part, Module) and hasattr(part, "_key")}
    stamp = Fingerprint([module]).marks + [*parts.values()]
    kept = module.__dict__.setdefault("_compiled", {})
    if kept.get("_stamp") != stamp:
        fields = {name: getattr(module, name) for name in module._numbers} | vars(module) | module._buffers
        module.check_state(fields := fields | module._parameters)
        values: dict[str, Any] = {name: as_array(value) for name, value in fields.items() if isinstance(value, Tensor)}
        for name, value in fields.items():
            if isinstance(value, NUMBER) and name != "training":
                values[name] = value.item() if isinstance(value, np.generic) else value
        kept.update(_stamp=stamp, _view=View(module._key, dict(sorted((values | parts).items())), module._scalars))
    return kept["_view"]


def _root_cause(error: Exception) -> str:
    """Numba nests one report in another for each call. The innermost has the fault and its place."""
    lines = [line.strip() for line in str(error).split("Failed in nopython mode pipeline")[-1].splitlines()]
    said = [line for line in lines if line and not line.startswith("(step")]
    return " ".join(said[:1] + [line for line in said if line.startswith("File ")][:1])
