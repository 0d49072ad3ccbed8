"""Compile the marked methods of an `nn.Module`, to run on the module's own memory."""

import functools
import inspect
import itertools
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import torch
from numba.core.errors import NumbaError
from torch import Tensor, nn

from viatorch.jit.functions import F, inline, kernel
from viatorch.jit.view import RULES, View

NUMBER = (int, float, np.number, np.bool_)
_serial = itertools.count()


class CompileError(TypeError):
    """A rule uses something that Numba cannot compile."""


def rule(method: F) -> F:
    """Mark a method as compilable. Called from Python, it is ordinary torch code under `torch.no_grad`."""
    eager: Any = torch.no_grad()(method)
    eager.source = inline(method)
    return eager


class Compilable(nn.Module):
    """A module whose `@rule` methods can call each other, and those of its submodules, as machine code.

    A rule sees the module's parameters, buffers, numbers and `Compilable` submodules. Whatever changes must live in
    a tensor. Read an element with `float(t[i])` or `int(t[i])`: a bare `t[i]` is a view in torch and a copy when
    compiled.
    """

    _key: str  # names the class to Numba
    _constants: list[str]  # the numbers that the class itself holds

    def __init_subclass__(cls) -> None:
        ours = cls.__module__.startswith("viatorch.")  # a user's class may be redefined under the same name
        cls._key = f"{cls.__module__}.{cls.__qualname__}" + ("" if ours else f"#{next(_serial)}")
        members = [(name, member) for name, member in inspect.getmembers(cls) if not hasattr(nn.Module, name)]
        cls._constants = [name for name, member in members if isinstance(member, NUMBER)]
        RULES[cls._key] = {name: member.source for name, member in members if hasattr(member, "source")}

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        self.__dict__["_edit"] = object()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_compiled"}

    def reserve(self) -> None:
        """Make room for what rules may add. Compiled code cannot grow a tensor, so this runs before each call."""

    def compiled(self, name: str) -> "CompiledRule":
        """Rule `name` as machine code. It follows the module through growth, `.to()` and `load_state_dict`."""
        rules = self.__dict__.setdefault("_compiled", {})
        if name not in rules:
            rules[name] = CompiledRule(self, name)
        return rules[name]


class CompiledRule:
    """A rule of one module. Call it with numbers, generators, NumPy arrays or CPU tensors, by position."""

    def __init__(self, module: Compilable, name: str) -> None:
        if name not in RULES[module._key]:
            raise AttributeError(f"{type(module).__name__}.{name} is not a @rule")
        self.module, self.name = module, name
        self._bind()

    def __call__(self, *args: Any) -> Any:
        for part in self.parts:
            part.reserve()
        if self._fingerprint() != self.fingerprint:
            self._bind()
        args = self.view, *(a.detach().numpy() if isinstance(a, Tensor) else a for a in args)
        try:
            return self.entry(*args)
        except Exception as error:
            if not isinstance(error, NumbaError) and _compiled_for(self.entry, args):
                raise  # the rule's own
            raise CompileError(
                f"{type(self.module).__name__}.{self.name} does not compile. A rule can use numbers, tensors, other "
                "@rule methods and @inline functions; it cannot use super(), properties or module(x), or assign to "
                f"an attribute of self. engine=eager runs it as it is. Numba says: {_root_cause(error)}"
            ) from error

    def frozen(self) -> Callable[..., Any]:
        """The same with no checks, for a module that nobody else holds and that cannot grow. It takes no tensors."""
        return functools.partial(self.entry, self.view)

    def _bind(self) -> None:
        self.parts = [part for part in self.module.modules() if isinstance(part, Compilable)]
        self.fingerprint, self.view = self._fingerprint(), _view(self.module)
        # A user's rule may read globals and call code from anywhere, which no cache key could cover.
        ours = all("#" not in part._key for part in self.parts)
        self.entry = _entry(RULES[self.module._key][self.name], ours)

    def _fingerprint(self) -> list[Any]:
        tensors = [t for part in self.parts for t in (*part._parameters.values(), *part._buffers.values())]
        return [part.__dict__.get("_edit") for part in self.parts] + [t.data_ptr() for t in tensors if t is not None]


@functools.cache
def _entry(method: Callable[..., Any], cache: bool) -> Any:
    return kernel(method, cache=cache)


def _compiled_for(entry: Any, args: tuple[Any, ...]) -> bool:
    """Whether the call got as far as running. Numba also fails with plain Python errors."""
    given = tuple(map(numba.typeof, args))
    return any(signature[: len(given)] == given for signature in entry.signatures)


def _view(module: Compilable) -> View:
    constants = {name: getattr(module, name) for name in module._constants}
    values: dict[str, Any] = {}
    for name, value in sorted(
        (constants | vars(module) | module._buffers | module._parameters | module._modules).items()
    ):
        if isinstance(value, Compilable):
            values[name] = _view(value)
        elif isinstance(value, Tensor):
            values[name] = value.detach().numpy()
        elif isinstance(value, NUMBER) and name != "training":
            values[name] = value.item() if isinstance(value, np.generic) else value
    return View(module._key, values)


def _root_cause(error: Exception) -> str:
    """Numba nests one report in another for each call. The innermost has the fault and its place."""
    lines = [line.strip() for line in str(error).split("Failed in nopython mode pipeline")[-1].splitlines()]
    said = [line for line in lines if line and not line.startswith("(step")]
    return " ".join(said[:1] + [line for line in said if line.startswith("File ")][:1])
