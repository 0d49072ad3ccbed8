"""Modules whose marked methods run as ordinary torch code, or as machine code on the module's own memory."""

import functools
import inspect
import itertools
import threading
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from viatorch.jit.border import declared
from viatorch.jit.bridge import NUMBER, CompiledRule
from viatorch.jit.functions import inline, is_builtin
from viatorch.jit.view import RULES
from viatorch.migration import migrate

N = TypeVar("N", bool, int, float)
_serial = itertools.count()


class StateError(ValueError, RuntimeError):
    """A module's tensors, or stored ones, do not fit it."""


class _Declaration(NamedTuple):
    tensor: Tensor
    is_scalar: bool
    below: int | None
    persistent: bool


def Scalar(value: N, *, below: int | None = None, persistent: bool = True) -> N:
    """A buffer that is read and assigned as a plain number: `self.age = Scalar(0)`, and then `self.age += 1`.

    `below` makes it an index: a stored value outside its range is refused.
    """
    tensor = torch.tensor(value, dtype=torch.float64 if isinstance(value, float) else None)
    return _Declaration(tensor, True, below, persistent)  # type: ignore[return-value]


def Constant(tensor: Tensor, *, below: int | None = None, persistent: bool = True) -> Tensor:
    """A buffer that no rule changes, so that a compiled call does not invalidate a graph that has used it."""
    return _Declaration(tensor, False, below, persistent)  # type: ignore[return-value]


def rule(method: Any = None, *, learns: bool = True, inlined: bool = True) -> Any:
    """Mark a method as compilable. Called from Python, it is ordinary torch code under `torch.no_grad`.

    `learns=False` says that it changes no parameter, so that it may come between a forward and its backward pass.
    `inlined=False` compiles a long rule once, and not again for each place that calls it.
    """
    if method is None:
        return functools.partial(rule, learns=learns, inlined=inlined)

    without_grad = torch.no_grad()(method)  # which a rule inside another can do without, and so save time

    @functools.wraps(method)
    def eager(self: Compilable, *args: Any, **kwargs: Any) -> Any:
        values, free = list(args), dict[str, int]()
        for argument in declared(type(self), method):
            given, key = (values, argument.position) if argument.position < len(args) else (kwargs, argument.name)
            if (value := values[key] if given is values else kwargs.get(key)) is not None:  # type: ignore
                if argument.kind is Tensor and not isinstance(value, Tensor):
                    given[key] = value = torch.as_tensor(argument.as_array(value))  # type: ignore[index]
                argument.check(self, value, free)
        with self._lock:
            self._refresh()
            return (without_grad if torch.is_grad_enabled() else method)(self, *values, **kwargs)

    eager.__dict__.update(source=inline(method, inlined), learns=learns)
    return eager


class Compilable(nn.Module):
    """A module whose `@rule` methods can call each other, and those of its submodules, as machine code.

    A rule sees the module's parameters, buffers, numbers and `Compilable` submodules. Whatever changes must live in
    a tensor or a `Scalar`. To keep an element, read it with `float(t[i])` or `int(t[i])`: a bare `t[i]` is a view in
    torch and a copy when compiled. One thread at a time is inside a module's rules.
    """

    is_builtin = True  # whether the class is viatorch's own
    growing: tuple[str, ...] = ()  # the tensors that may change their shape
    _derives = False  # whether it has a `_refresh` or a `reserve` of its own
    _key: str  # names the class to Numba
    _numbers: list[str]  # those that the class itself holds

    def __init_subclass__(cls) -> None:
        cls.is_builtin = is_builtin(cls)
        cls._derives = cls._refresh is not Compilable._refresh or cls.reserve is not Compilable.reserve
        cls._key = f"{cls.__module__}.{cls.__qualname__}"
        cls._key += "" if cls.is_builtin else f"#{next(_serial)}"  # a user may redefine a class under the same name
        members = [(name, member) for name, member in inspect.getmembers(cls) if not hasattr(nn.Module, name)]
        cls._numbers = [name for name, member in members if isinstance(member, NUMBER)]
        RULES[cls._key] = {name: member.source for name, member in members if hasattr(member, "source")}

    def __init__(self) -> None:
        self.__dict__.update(_scalars=set(), _constants=set(), _below={}, _shapes={}, _lock=threading.RLock())
        super().__init__()

    def __getattr__(self, name: str) -> Any:
        own = self.__dict__
        if (tensor := own.get("_buffers", {}).get(name)) is None:
            modules = own.get("_modules", {})  # asked here, since Module's own search takes twice as long
            return modules[name] if name in modules else super().__getattr__(name)
        return tensor.item() if name in self._scalars else tensor

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, _Declaration):
            (self._scalars if value.is_scalar else self._constants).add(name)
            self._below.update({} if value.below is None else {name: value.below})
            value = nn.Buffer(value.tensor, persistent=value.persistent)
        elif name in self._scalars:
            self._buffers[name].fill_(value)  # type: ignore[union-attr]
            return
        super().__setattr__(name, value)
        self.__dict__["_edit"] = object()
        if isinstance(value, Tensor) and self.is_builtin and name not in self.growing:
            self._shapes.setdefault(name, value.shape)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name not in ("_compiled", "_lock")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state | {"_lock": threading.RLock()})

    def compiled(self, name: str) -> CompiledRule:
        """Rule `name` as machine code. It follows the module through growth, `.to()` and `load_state_dict`."""
        rules = self.__dict__.setdefault("_compiled", {})
        return rules.get(name) or rules.setdefault(name, CompiledRule(self, name))

    def _refresh(self) -> None:
        """Bring what the rules derive from the tensors up to date. It runs before each eager call."""

    def _is_ready(self) -> bool:
        """A quick way to know that `reserve` would do nothing."""
        return False

    def reserve(self) -> None:
        """`_refresh`, and make room for what rules may add. It runs before each compiled call, which cannot do that."""

    def check_state(self, tensors: dict[str, Any]) -> None:
        """Refuse tensors, the module's own or stored ones, that would lead a rule outside an array."""
        for name, shape in self._shapes.items():
            if (tensor := tensors.get(name)) is not None and tensor.shape != shape:
                raise StateError(f"{name} has shape {tuple(tensor.shape)}, where {self._get_name()} has {(*shape,)}")
        for name, limit in self._below.items():
            if not ((tensors[name] >= 0) & (tensors[name] < limit)).all():
                raise StateError(f"{name} should be from 0 to {limit - 1} in this {self._get_name()}")

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        migrate(self, state_dict, prefix)
        own = self._buffers | self._parameters
        self.check_state({name: state_dict.get(prefix + name, tensor) for name, tensor in own.items()})
        with self._lock:
            super()._load_from_state_dict(state_dict, prefix, *args)
