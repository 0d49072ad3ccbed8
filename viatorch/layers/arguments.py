"""The array arguments of the minimum-jerk functions: read, checked, and named in any error."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from viatorch.checks import require_finite

Values = Any  # a tensor, an array, a nested list or a number

_CPU = torch.device("cpu")
_ARRAY_DTYPES: dict[Any, Any] = {torch.float32: np.dtype(np.float32), torch.float64: np.dtype(np.float64)}


class Kind(NamedTuple):
    """The dtype and device of a call's results."""

    dtype: torch.dtype
    device: torch.device


def as_points(points: Values, *others: Values) -> Tensor:
    """Finite (..., N, D) points in the dtype that results should have, on the device of the call's first tensor."""
    points = as_leader("points", points, *others)
    if points.ndim < 2 or points.shape[-2] < 2 or points.shape[-1] < 1:
        raise ValueError(f"points should have shape (..., N, D) with N >= 2 and D >= 1, not {tuple(points.shape)}")
    require_finite("points", points)
    return points


def as_leader(name: str, value: Values, *others: Values) -> Tensor:
    """The argument whose dtype the results have: float32 if it was, and otherwise float64."""
    like = _autocast(value) if isinstance(value, Tensor) else read_numbers(name, value, _device_in(others, None))
    if like.dtype not in (torch.float32, torch.float64):
        raise ValueError(f"{name} should be float32 or float64, not {like.dtype}")
    return like


def as_tensor(name: str, value: Values, like: Tensor | Kind, leader: str) -> Tensor:
    """A float32 or float64 tensor on the device of `like`, which errors call `leader`. Nothing is rounded.

    What is a tensor already may not be wider than `like`, whose dtype the results have.
    """
    if not isinstance(value, Tensor):
        return read_numbers(name, value, like.device)
    value = _autocast(value)
    if value.dtype not in (like.dtype, torch.float32) or value.device != like.device:
        raise ValueError(f"{name} is {value.dtype} on {value.device}, but {leader} is {like.dtype} on {like.device}")
    return value


def read_features(name: str, value: Values, features: int, like: Tensor, scale: Tensor | None = None) -> Tensor:
    """`value` as a finite (..., features) tensor with the dtype and device of a module's tensor `like`.

    A tensor must have those already, unless autocast has halved it. An array or a list is converted, unless that
    rounds it by a hundredth of `scale`.
    """
    exact = None if isinstance(value, Tensor) else read_numbers(name, value, like.device)
    tensor = value if exact is None else exact.to(like.dtype)
    if tensor.ndim == 0 or tensor.shape[-1] != features:
        raise ValueError(f"{name} should have shape (..., {features}), not {tuple(tensor.shape)}")
    if tensor.dtype != like.dtype or not (tensor.is_cpu and like.is_cpu or tensor.device == like.device):
        if _autocast(tensor) is tensor or tensor.device != like.device:
            raise ValueError(
                f"{name} is {tensor.dtype} on {tensor.device}, but the module is {like.dtype} on {like.device}"
            )
        tensor = tensor.to(like)
    require_finite(name, tensor)
    if exact is not None and scale is not None:
        require_digits(name, exact, like.dtype, scale)
    return tensor


def plain_row(values: tuple[Values, ...], sizes: tuple[int, ...], dtype: torch.dtype) -> np.ndarray | None:
    """A control loop's vectors, side by side in one row, if `read_features` would neither refuse nor round them."""
    row, kind = [], _ARRAY_DTYPES.get(dtype)
    for i, value in enumerate(values):
        if type(value) is Tensor:
            fits = value.dtype is dtype and value.is_cpu
        else:
            fits = type(value) is np.ndarray and value.dtype is kind
        if not (fits and value.shape == (sizes[i],)):
            return None
        row += value.tolist()
    return np.array(row, kind, ndmin=2) if kind is not None and math.isfinite(sum(row)) else None


def require_digits(name: str, exact: Tensor, dtype: torch.dtype, scale: Tensor) -> None:
    """Refuse values that `dtype` would round by a hundredth of the `scale` at which they matter."""
    if exact.dtype != dtype and ((exact.to(dtype) - exact).abs() > scale.to(exact.device) / 100).any():
        raise ValueError(f"{name} has more digits than {dtype} can hold: build the module with dtype=torch.float64")


def read_numbers(name: str, value: Values, device: torch.device | None = None) -> Tensor:
    """A copy of an array, a nested list or a number: float32 if it was, and otherwise float64.

    Tensors in a list keep their gradients.
    """
    try:
        if not torch.compiler.is_compiling() and np.ma.is_masked(value):
            raise ValueError("some of its entries are masked")
        if isinstance(value, list | tuple) and (own := _device_in(value, _CPU)) is not None:
            return _stack(value, device or own)
        if not hasattr(value, "__array__"):
            return torch.tensor(value, dtype=torch.float64, device=device)
        array = np.asarray(value)
        dtype = np.float32 if array.dtype == np.float32 else np.float64
        tensor = torch.from_numpy(array.astype(dtype, order="C", casting="same_kind"))
        return tensor if device is None else tensor.to(device)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} should be a tensor, or an array or list of real numbers: {error}") from None


def _device_in(value: Values, of_arrays: torch.device | None) -> torch.device | None:
    """The device of the first tensor in nested lists and dicts. Arrays count as being on `of_arrays`."""
    if isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            if not isinstance(item, float | int) and (device := _device_in(item, of_arrays)) is not None:
                return device
    return value.device if isinstance(value, Tensor) else of_arrays if isinstance(value, np.ndarray) else None


def _stack(items: list[Values] | tuple[Values, ...], device: torch.device) -> Tensor:
    rows = [_autocast(item) if isinstance(item, Tensor) else read_numbers("an item", item, device) for item in items]
    if any(row.shape != rows[0].shape or row.device != device or row.is_complex() for row in rows):
        raise ValueError(f"its items should be real, with one shape and on {device}")
    narrow = all(row.dtype == torch.float32 for row in rows)
    return torch.stack(rows if narrow else [row.double() for row in rows])


def _autocast(tensor: Tensor) -> Tensor:
    """Under autocast, half precision becomes float32, as it does for torch's own precise operations."""
    half = tensor.dtype in (torch.float16, torch.bfloat16)
    return tensor.float() if half and torch.is_autocast_enabled(tensor.device.type) else tensor


def require_positive(name: str, tensor: Tensor, entry: str = "entry", least_share: float = 0.0) -> float:
    """Refuse all but positive, finite values that are at least `least_share` of the largest in their row.

    The error calls a place in a row `entry`. Returns a share of the largest that no value is below.
    """
    if not torch.compiler.is_compiling() and tensor.numel() > 0:
        low, high = map(float, torch.func.debug_unwrap(tensor).detach().aminmax())  # vmap cannot branch on a value
        if low > least_share * high and low > 0:  # false for NaN and infinity too
            return low / high
    require(name, "positive and finite", (tensor > 0) & (tensor < math.inf), entry)
    if least_share and tensor.numel() > 0 and not torch.compiler.is_compiling():
        long_enough = tensor >= least_share * tensor.amax(-1, keepdim=tensor.ndim > 0)
        require(name, f"at least {least_share:g} of the largest", long_enough, entry)
    return 0.0


def require(name: str, rule: str, good: Tensor, entry: str = "entry") -> None:
    """Refuse an argument unless all of it is `good`. In a compiled graph that is an assertion."""
    if torch.compiler.is_compiling():
        if not torch._C._are_functorch_transforms_active():  # vmap has no rule for an assertion
            torch._assert_async(good.all(), f"{name} should be {rule}")
    elif not torch.func.debug_unwrap(good).all():
        raise ValueError(f"{name} should be {rule}, but {first_place(~good, entry)} is not")


def first_place(marked: Tensor, entry: str) -> str:
    """In words, where the first true value is. A place in a row is called `entry`."""
    # As a flat index, the place means the same with or without vmap's hidden dimensions.
    places = torch.arange(marked.numel(), device=marked.device).reshape(marked.shape)
    place = int(torch.func.debug_unwrap(torch.where(marked, places, marked.numel())).min())
    index = [int(i) for i in np.unravel_index(place, marked.shape)]
    item = f" of batch item {index[:-1]}" if len(index) > 1 else ""
    return f"{entry} {index[-1]}{item}" if index else "it"


def broadcast(name: str, shape: tuple[int, ...], other: tuple[int, ...]) -> tuple[int, ...]:
    """The batch shape of argument `name` and the `other` arguments together."""
    if not shape or same_shape(shape, other):
        return tuple(other)
    rank = max(len(shape), len(other))
    pairs = list(zip((1,) * (rank - len(shape)) + tuple(shape), (1,) * (rank - len(other)) + tuple(other), strict=True))
    if any(a != b and a != 1 and b != 1 for a, b in pairs):
        raise ValueError(f"{name} has batch shape {tuple(shape)}, which does not broadcast with {tuple(other)}")
    return tuple(b if a == 1 else a for a, b in pairs)


def per_dimension(name: str, value: Tensor, batch: tuple[int, ...], dims: int) -> tuple[int, ...]:
    """The batch shape once `value`, one number or one for each dimension, has joined it."""
    if value.ndim > 0 and value.shape[-1] not in (1, dims):
        raise ValueError(f"{name} should be a number or have shape (..., {dims}), not {tuple(value.shape)}")
    return broadcast(name, value.shape[:-1], batch)


def expand(tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
    """`tensor.expand`, with no new step for autograd where the shape is right already."""
    return tensor if same_shape(tensor.shape, shape) else tensor.expand(shape)


def between_graphs(search: Callable[..., Any]) -> Callable[..., Any]:
    """A search has no fixed graph, so `torch.compile` runs it between the parts that it compiles."""
    return torch.compiler.disable(search) if torch.compiler.is_compiling() else search


def same_shape(shape: tuple[int, ...], other: tuple[int, ...]) -> bool:
    """Ranks are compared first, or `torch.export` would have to assume that two unrelated sizes differ."""
    return len(shape) == len(other) and shape == other
