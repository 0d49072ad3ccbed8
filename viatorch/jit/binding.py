"""The duties around a call of machine code: lock the modules, see that they are as they were, and tell autograd."""

import operator
from collections.abc import Callable, Iterable
from itertools import chain
from typing import Any

import torch
from torch import Tensor

STALE = object()
_data_ptr, _version_of = Tensor.data_ptr, operator.attrgetter("_version")


class Fingerprint:
    """Which tensors and attributes some modules have, and where those tensors lie."""

    def __init__(self, parts: list[Any]) -> None:
        self.tables = [table.values() for part in parts for table in (part._parameters, part._buffers) if table]
        self.tensors = [tensor for tensor in chain(*self.tables) if tensor is not None]
        self.fields = [*map(vars, parts)]
        self.marks = self.read()

    def read(self) -> list[Any]:
        marks: list[Any] = [*map(_data_ptr, self.tensors), *map(id, chain(*self.tables))]
        for fields in self.fields:
            marks.append(fields.get("_edit"))
        return marks


class Binding(Fingerprint):
    """`run`, for as long as `parts` stay as they are. After that a call does nothing, and returns STALE."""

    def __init__(self, run: Callable[..., Any], parts: list[Any], written: Iterable[Tensor]) -> None:
        super().__init__(parts)
        self.run, self.parts, self.written = run, parts, [*written]
        self.locks = [part._lock for part in parts]
        self.deriving = [part for part in parts if part._derives]
        self.trusted: list[Tensor] = []  # these need no `reserve` while torch has seen no edit but our own
        self.versions: list[int] = []

    def call(self, args: tuple[Any, ...]) -> Any:
        for lock in self.locks:
            lock.acquire()
        try:
            for part in self.deriving:
                if not part._is_ready():
                    part.reserve()
            if self.read() != self.marks or (self.trusted and [*map(_version_of, self.trusted)] != self.versions):
                return STALE
            try:
                return self.run(*args)
            finally:
                torch._C._increment_version(self.written)
                if self.trusted:
                    self.versions = [*map(_version_of, self.trusted)]
        finally:
            for lock in self.locks:
                lock.release()

    def shortcut(self, shared: Any) -> "Binding":
        """A quicker twin, to be made just after a call. It grows nothing, and misses edits through `.data`.

        To compare a network with its index would take most of a step's time, so it asks torch whether that was edited.
        It watches only the module `shared`: nobody else may hold the other parts.
        """
        parts, tensors = {*shared.modules()}, {*shared.parameters(), *shared.buffers()}
        twin = Binding(self.run, [p for p in self.parts if p in parts], (t for t in self.written if t in tensors))
        twin.trusted = [tensor for part in twin.deriving for tensor in part.buffers()]
        twin.deriving, twin.versions = [], [*map(_version_of, twin.trusted)]
        return twin
