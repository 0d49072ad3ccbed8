"""The array arguments of the minimum-jerk functions: read, checked, and named in any error."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from viatorch.checks import require_finite

Values = Any  # a tensor, an array, a nested list or a number


def as_tensors(**arguments: Values) -> list[Tensor]:
    """Tensors of one dtype, on one device: those of the first tensor given, which other tensors must match.

    Arrays, lists and numbers are converted. With no tensor to follow they become float64, unless the first is a
    float32 array.
    """
    leaders = [name for name, value in arguments.items() if isinstance(value, Tensor)]
    leader = (leaders or list(arguments))[0]
    like = arguments[leader] if leaders else read_numbers(leader, arguments[leader])
    if like.dtype not in (torch.float32, torch.float64):
        raise ValueError(f"{leader} should be float32 or float64, not {like.dtype}")
    return [as_tensor(name, value, like, leader) for name, value in arguments.items()]


def as_tensor(name: str, value: Values, like: Tensor, leader: str) -> Tensor:
    """A tensor with the dtype and device of `like`, which errors call `leader`."""
    if not isinstance(value, Tensor):
        return read_numbers(name, value).to(like)
    if value.dtype != like.dtype or value.device != like.device:
        raise ValueError(f"{name} is {value.dtype} on {value.device}, but {leader} is {like.dtype} on {like.device}")
    return value


def read_numbers(name: str, value: Values) -> Tensor:
    """A copy of an array, a nested list or a number: float32 if it was, and otherwise float64."""
    try:
        if not hasattr(value, "__array__"):
            return torch.tensor(value, dtype=torch.float64)
        array = np.asarray(value)
        dtype = np.float32 if array.dtype == np.float32 else np.float64
        return torch.from_numpy(array.astype(dtype, order="C", casting="same_kind"))
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} should be a tensor, or an array or list of real numbers: {error}") from None


def require_points(points: Tensor) -> None:
    if points.ndim < 2 or points.shape[-2] < 2 or points.shape[-1] < 1:
        raise ValueError(f"points should have shape (..., N, D) with N >= 2 and D >= 1, not {tuple(points.shape)}")
    require_finite("points", points)


def require_positive(name: str, tensor: Tensor, entry: str = "entry", least_share: float = 0.0) -> None:
    """Refuse all but positive, finite values that are at least `least_share` of the largest in their row.

    The error calls a place in a row `entry`.
    """
    if torch.compiler.is_compiling():
        if not torch._C._are_functorch_transforms_active():  # vmap has no rule for an assertion
            torch._assert_async(((tensor > 0) & tensor.isfinite()).all(), f"{name} should be positive and finite")
        return
    if tensor.numel() == 0:
        return
    low, high = map(float, torch.func.debug_unwrap(tensor).detach().aminmax())  # vmap cannot branch on a value
    if low > least_share * high and low > 0:  # false for NaN and infinity too
        return
    for rule, good in (
        ("positive and finite", (tensor > 0) & tensor.isfinite()),
        (f"at least {least_share:g} of the largest", tensor >= least_share * tensor.amax(-1, keepdim=tensor.ndim > 0)),
    ):
        # As a flat index into `tensor`, the place means the same with or without vmap's hidden dimensions.
        places = torch.arange(tensor.numel(), device=tensor.device).reshape(tensor.shape)
        place = int(torch.func.debug_unwrap(torch.where(good, tensor.numel(), places)).min())
        if place < tensor.numel():
            index = [int(i) for i in np.unravel_index(place, tensor.shape)]
            item = f" of batch item {index[:-1]}" if len(index) > 1 else ""
            raise ValueError(f"{name} should be {rule}, but {f'{entry} {index[-1]}{item}' if index else 'it'} is not")


def broadcast(name: str, shape: tuple[int, ...], other: tuple[int, ...]) -> tuple[int, ...]:
    """The batch shape of argument `name` and the `other` arguments together."""
    if shape == other or not shape:
        return tuple(other)
    rank = max(len(shape), len(other))
    pairs = list(zip((1,) * (rank - len(shape)) + tuple(shape), (1,) * (rank - len(other)) + tuple(other), strict=True))
    if any(a != b and a != 1 and b != 1 for a, b in pairs):
        raise ValueError(f"{name} has batch shape {tuple(shape)}, which does not broadcast with {tuple(other)}")
    return tuple(b if a == 1 else a for a, b in pairs)


def expand(tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
    """`tensor.expand`, with no new step for autograd where the shape is right already."""
    return tensor if tensor.shape == shape else tensor.expand(shape)
