"""The checks on what Python hands to a rule, so that compiled code needs none.

A rule declares an argument with `Annotated`, which says that it is finite. Each string in it names a size, as an
attribute of the module:

    Annotated[Tensor, "in_features"]        a vector of that length
    Annotated[Tensor, "*rows", "actions"]   a matrix. A starred size is free, but the same in each argument.
    Annotated[Tensor, "actions", OUT]       a vector for the rule to fill, which need not be finite
    Annotated[int, "grid.num_boxes"]        an index below that

A rule that overrides another keeps the declarations of the arguments that have the same name.
"""

import functools
import inspect
import math
import operator
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

OUT = object()


@dataclass(slots=True)
class Argument:
    position: int
    name: str
    kind: type
    sizes: tuple[str, ...]
    is_output: bool
    _sizes_of: Any = None

    def __post_init__(self) -> None:
        if self.sizes and not any(size.startswith("*") for size in self.sizes):  # the usual case, which is quicker so
            self._sizes_of = operator.attrgetter(*self.sizes)

    def check(self, module: Any, value: Any, free: dict[str, int]) -> None:
        """`value` is a tensor or an array if it should be. `free` collects the starred sizes of one call."""
        if self.kind is Tensor:
            shape = value.shape
            if not (self._sizes_of and shape == (self._sizes_of(module),)):
                self._check_shape(module, tuple(shape), free)
            if self.is_output:
                if not (value.is_floating_point() if isinstance(value, Tensor) else value.dtype.kind == "f"):
                    raise ValueError(f"{self.name} should hold floating-point numbers, not {value.dtype}")
            elif not (len(shape) == 1 and math.isfinite(sum(value.tolist())) or (abs(value) < math.inf).all()):
                raise ValueError(f"{self.name} is not finite")
        elif self._sizes_of:
            limit = self._sizes_of(module)
            if not 0 <= operator.index(value) < limit:
                raise ValueError(f"{self.name} should be from 0 to {limit - 1}, not {value}")
        elif isinstance(value, tuple):
            if not all(finite := [*map(math.isfinite, value)]):
                raise ValueError(f"{self.kind._fields[finite.index(False)]} is not finite")  # type: ignore[attr-defined]
        elif not math.isfinite(value):
            raise ValueError(f"{self.name} is not finite")

    def _check_shape(self, module: Any, shape: tuple[int, ...], free: dict[str, int]) -> None:
        right = tuple(
            free.setdefault(size, given) if size.startswith("*") else operator.attrgetter(size)(module)
            for size, given in zip(self.sizes, shape + (1,) * len(self.sizes), strict=False)
        )
        if shape != right:
            raise ValueError(f"{self.name} should have shape {right}, not {shape}")

    def as_array(self, value: Any) -> np.ndarray:
        if self.is_output and not isinstance(value, np.ndarray):
            raise ValueError(f"{self.name} should be a tensor or an array to fill, not {type(value).__name__}")
        return np.asarray(value)


def _declared(cls: type, method: Any) -> list[Argument]:
    """The declared arguments of `method`, as a rule of `cls`. Positions leave out `self`."""
    overridden = [getattr(vars(base).get(method.__name__), "source", method) for base in reversed(cls.__mro__)]
    hints = {n: h for f in (*overridden, method) for n, h in f.__annotations__.items() if hasattr(h, "__metadata__")}
    return [
        Argument(i, name, hint.__origin__, tuple(s for s in marks if isinstance(s, str)), OUT in marks)
        for i, name in enumerate(list(inspect.signature(method).parameters)[1:])
        if (hint := hints.get(name)) and (marks := hint.__metadata__)
    ]


declared: Any = functools.cache(_declared)
