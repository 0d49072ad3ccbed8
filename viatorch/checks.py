"""Argument checks whose errors start with the argument's name."""

import functools
import inspect
import math
from collections.abc import Callable
from typing import Annotated, Any, TypeVar, get_type_hints

import numpy as np
import torch
from pydantic import ConfigDict, Field, TypeAdapter, ValidationError
from torch import Tensor

F = TypeVar("F", bound=Callable[..., Any])

Finite = Annotated[float, Field(allow_inf_nan=False)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Count = Annotated[int, Field(gt=0, lt=2**62)]
Whole = Annotated[int, Field(ge=0, lt=2**62)]
Period = NonNegative | None | list[NonNegative | None]  # of each feature; None or 0 where it does not wrap


def checked(function: F) -> F:
    """Convert a function's arguments to their annotated types, or raise a `ValueError` that names the bad one."""
    signature = inspect.signature(function)
    hints = functools.cache(lambda: get_type_hints(function, include_extras=True))

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        bound = signature.bind(*args, **kwargs)
        for name in bound.arguments:
            if name in hints() and signature.parameters[name].kind != inspect.Parameter.VAR_KEYWORD:
                bound.arguments[name] = convert(name, bound.arguments[name], hints()[name])
        return function(*bound.args, **bound.kwargs)

    return wrapper  # type: ignore[return-value]


def convert(name: str, value: Any, annotation: Any) -> Any:
    """`value` as the annotated type: 1e4 is a fine integer, and an array is a fine list."""
    plain = (
        value.tolist() if isinstance(value, np.ndarray | np.generic | Tensor) and annotation is not Tensor else value
    )
    try:
        result = _adapter(annotation).validate_python(plain)
    except ValidationError as error:
        if value is None:
            raise ValueError(f"{name} needs a value") from None
        # A union reports on each of its members: prefer one that the value had the type of.
        fault = min(error.errors(), key=lambda fault: fault["type"].endswith("_type"))
        raise ValueError(f"{name} {fault['msg'].removeprefix('Input ')}, not {plain!r}") from None
    if isinstance(plain, bool) and not isinstance(result, bool):
        raise ValueError(f"{name} should be a number, not {plain!r}")
    return result


@functools.cache
def _adapter(annotation: Any) -> TypeAdapter[Any]:
    own_config = hasattr(annotation, "__dataclass_fields__")
    return TypeAdapter(annotation, config=None if own_config else ConfigDict(arbitrary_types_allowed=True))


def per_item(name: str, value: Any, count: int) -> list[Any]:
    """One value for all, or one each, as a list of `count`."""
    values = list(value) if isinstance(value, list | tuple) else [value] * count
    if len(values) != count:
        raise ValueError(f"{name} should be one value or {count}, not {len(values)}: {values}")
    return values


def each_period(period: Any, features: int) -> list[float]:
    """A `Period` as one number a feature, with 0 where it does not wrap."""
    return [value or 0.0 for value in per_item("period", period, features)]


def require_finite(name: str, tensor: Tensor) -> None:
    """Refuse NaN and infinity. Inside `torch.compile` this is skipped, since it would break the graph."""
    if torch.compiler.is_compiling():
        return
    values = torch.func.debug_unwrap(tensor)  # vmap cannot branch on a value
    few = values is tensor and 0 < values.ndim < 3 and values.numel() <= 32  # Python adds those up sooner than torch
    total = sum(values.tolist() if values.ndim == 1 else map(sum, values.tolist())) if few else values.detach().sum()
    if not math.isfinite(total) and not (finite := values.isfinite()).all():
        raise ValueError(f"{name} is not finite at index {(~finite).nonzero()[0].tolist()}")
