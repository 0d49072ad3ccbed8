"""The heavy functions of `spline`, by CPU kernels wherever those can stand in.

The kernels give values and first derivatives. They are registered as torch operators, so `torch.compile` calls them
too. Other devices, higher and forward derivatives, `torch.func` and `torch.export` get the torch definition.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, library
from torch.autograd import forward_ad

from viatorch.kernels import spline as kernels
from viatorch.layers import spline

Gradients = tuple[Tensor, Tensor, Tensor]

_ops = torch.ops.viatorch


def solve(points: Tensor, durations: Tensor, given: Tensor, places: list[int]) -> Tensor:
    if not _kernels_apply(points):
        return spline.solve(points, durations, given, places)
    return (_ops.solve if _tracked(points, durations, given) else _solve)(points, durations, given, places)


def evaluate(coefficients: Tensor, times: Tensor, t: Tensor, order: int, grace: float, dtype: torch.dtype) -> Tensor:
    if not _kernels_apply(t):
        return spline.evaluate(coefficients, times, t, order, grace, dtype)
    function = _ops.evaluate if _tracked(coefficients, times, t) else _evaluate
    return function(coefficients, times, t, order, grace, dtype)


def locate_bounds(coefficients: Tensor, durations: Tensor, order: int) -> tuple[Tensor, Tensor]:
    locate = _ops.locate_bounds if _kernels_apply(coefficients) else spline.locate_bounds
    return locate(coefficients.detach(), durations.detach(), order)[:2]


def bounds(coefficients: Tensor, durations: Tensor, order: int) -> Tensor:
    """The lowest and the highest value of the derivative of that order, (..., 2, D)."""
    if _kernels_apply(coefficients) and not _tracked(coefficients, durations):
        return _locate_bounds(coefficients, durations, order)[2]
    return spline.bounds(coefficients, durations, order, *locate_bounds(coefficients, durations, order))


def peak(coefficients: Tensor, durations: Tensor, order: int) -> Tensor:
    """Its largest size, (..., D)."""
    return bounds(coefficients, durations, order).abs().amax(-2)


def _kernels_apply(tensor: Tensor) -> bool:
    return (
        tensor.is_cpu
        and not (torch.compiler.is_exporting() or torch.jit.is_tracing())
        and not torch._C._are_functorch_transforms_active()
        and forward_ad._current_level < 0
    )


def _tracked(*tensors: Tensor) -> bool:
    """Whether torch has to see the call. Going through an operator takes as long as solving a small path."""
    return torch.compiler.is_compiling() or (torch.is_grad_enabled() and any(each.requires_grad for each in tensors))


def _operator(outputs: Callable[..., Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Make `_name` the operator `viatorch::name`. `outputs` allocates its results, which is all a compiler needs."""

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        name = f"viatorch::{function.__name__[1:]}"
        library.define(name, library.infer_schema(function, mutates_args=()))
        library.impl(name, "cpu", function)
        library.register_fake(name, outputs)
        return function

    return register


def _new_coefficients(points: Tensor, durations: Tensor, given: Tensor, places: list[int]) -> Tensor:
    return points.new_empty(*durations.shape, 6, points.shape[-1])


def _new_samples(
    coefficients: Tensor, times: Tensor, t: Tensor, order: int, grace: float, dtype: torch.dtype
) -> Tensor:
    return t.new_empty(*t.shape, coefficients.shape[-1], dtype=dtype)


def _new_places(coefficients: Tensor, durations: Tensor, order: int) -> tuple[Tensor, Tensor, Tensor]:
    shape = *durations.shape[:-1], 2, coefficients.shape[-1]
    return durations.new_zeros(shape, dtype=torch.int64), durations.new_zeros(shape), durations.new_zeros(shape)


def _new_gradients(first: Tensor, second: Tensor, third: Tensor, *_: Any) -> Gradients:
    return first.new_zeros(first.shape), second.new_zeros(second.shape), third.new_zeros(third.shape)


@_operator(_new_coefficients)
def _solve(points: Tensor, durations: Tensor, given: Tensor, places: list[int]) -> Tensor:
    out = _new_coefficients(points, durations, given, places)
    kernels.solve(np.array(places, np.int64), *_arrays(durations.shape[:-1], points, durations, given, out))
    return out


@_operator(_new_samples)
def _evaluate(coefficients: Tensor, times: Tensor, t: Tensor, order: int, grace: float, dtype: torch.dtype) -> Tensor:
    out = _new_samples(coefficients, times, t, order, grace, dtype)
    kernels.evaluate(order, grace, *_arrays(t.shape[:-1], coefficients, times, t, out))
    return out


@_operator(_new_places)
def _locate_bounds(coefficients: Tensor, durations: Tensor, order: int) -> tuple[Tensor, Tensor, Tensor]:
    out = _new_places(coefficients, durations, order)
    kernels.locate_bounds(order, *_arrays(durations.shape[:-1], coefficients, durations, *out))
    return out


@_operator(_new_gradients)
def _solve_backward(
    points: Tensor, durations: Tensor, given: Tensor, places: list[int], coefficients: Tensor, grad: Tensor
) -> Gradients:
    out = _new_gradients(points, durations, given)
    kernels.solve_backward(
        np.array(places, np.int64), *_arrays(durations.shape[:-1], durations, coefficients, grad, *out)
    )
    return out


@_operator(_new_gradients)
def _evaluate_backward(
    coefficients: Tensor, times: Tensor, t: Tensor, order: int, grace: float, grad: Tensor
) -> Gradients:
    out = _new_gradients(coefficients, times, t)
    kernels.evaluate_backward(order, grace, *_arrays(t.shape[:-1], coefficients, times, t, grad, *out))
    return out


def _save_solve(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:3], output)
    ctx.places = inputs[3]


def _save_evaluate(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:3])
    ctx.order, ctx.grace, ctx.dtype = inputs[3:]


def _differentiate_solve(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    *inputs, coefficients = ctx.saved_tensors
    if _backward_kernels_apply(grad):
        return *_ops.solve_backward(*inputs, ctx.places, coefficients, grad), None
    return *_backward_by_definition(partial(spline.solve, places=ctx.places), grad, *inputs), None


def _differentiate_evaluate(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    if _backward_kernels_apply(grad):
        return *_ops.evaluate_backward(*ctx.saved_tensors, ctx.order, ctx.grace, grad), None, None, None
    definition = partial(spline.evaluate, order=ctx.order, grace=ctx.grace, dtype=ctx.dtype)
    return *_backward_by_definition(definition, grad, *ctx.saved_tensors), None, None, None


library.register_autograd("viatorch::solve", _differentiate_solve, setup_context=_save_solve)
library.register_autograd("viatorch::evaluate", _differentiate_evaluate, setup_context=_save_evaluate)


def _backward_kernels_apply(grad: Tensor) -> bool:
    """Not if the gradient will be differentiated in turn, or is one of a batch (`is_grads_batched`)."""
    return not torch.is_grad_enabled() and _kernels_apply(grad) and torch._C._has_storage(grad)


def _backward_by_definition(
    definition: Callable[..., Tensor], grad: Tensor, *inputs: Tensor
) -> tuple[Tensor | None, ...]:
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        views = [tensor.view_as(tensor) for tensor in inputs]  # partial derivatives, even if one input feeds another
        wanted = [view for view in views if view.requires_grad]
        grads = iter(torch.autograd.grad(definition(*views), wanted, grad, create_graph=create_graph))
    return tuple(next(grads) if view.requires_grad else None for view in views)


def _arrays(batch: torch.Size, *tensors: Tensor) -> list[np.ndarray]:
    """Contiguous arrays with one batch dimension. They share memory with the tensors that are contiguous."""
    arrays = [np.ascontiguousarray(tensor.numpy()) for tensor in tensors]
    if len(batch) < 2:  # the usual cases, which are quicker so
        return arrays if batch else [array[None] for array in arrays]
    return [array.reshape(math.prod(batch), *array.shape[len(batch) :]) for array in arrays]
