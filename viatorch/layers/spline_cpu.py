"""The heavy functions of `spline`, by CPU kernels wherever those can stand in.

The kernels give values and first derivatives. They are registered as torch operators, so `torch.compile` calls them
too. Other devices, higher and forward derivatives, `torch.func` and `torch.export` get the torch definition.
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, library

from viatorch.jit import kernels_apply
from viatorch.kernels import spline as kernels
from viatorch.layers import spline

Gradients = tuple[Tensor, Tensor, Tensor]

_ops = torch.ops.viatorch
_requires_grad = operator.attrgetter("requires_grad")


def solve(points: Tensor, durations: Tensor, given: Tensor, places: list[int]) -> Tensor:
    if not kernels_apply(points):
        return spline.solve(points, durations, given, places)
    if torch.compiler.is_compiling():
        return _ops.solve(points, durations, given, places)
    return (_Solve.apply if tracked(points, durations, given) else _solve)(points, durations, given, places)


def evaluate(coefficients: Tensor, times: Tensor, t: Tensor, order: int, grace: float, dtype: torch.dtype) -> Tensor:
    if not kernels_apply(t):
        return spline.evaluate(coefficients, times, t, order, grace, dtype)
    if torch.compiler.is_compiling():
        return _ops.evaluate(coefficients, times, t, order, grace, dtype)
    function = _Evaluate.apply if tracked(coefficients, times, t) else _evaluate
    return function(coefficients, times, t, order, grace, dtype)


def locate_bounds(coefficients: Tensor, durations: Tensor, order: int) -> tuple[Tensor, Tensor]:
    locate = _ops.locate_bounds if kernels_apply(coefficients) else spline.locate_bounds
    return locate(coefficients.detach(), durations.detach(), order)[:2]


def bounds(coefficients: Tensor, durations: Tensor, order: int) -> Tensor:
    """The lowest and the highest value of the derivative of that order, (..., 2, D)."""
    if is_plain(coefficients, durations):
        return _locate_bounds(coefficients, durations, order)[2]
    return spline.bounds(coefficients, durations, order, *locate_bounds(coefficients, durations, order))


def peak(coefficients: Tensor, durations: Tensor, order: int) -> Tensor:
    """Its largest size, (..., D)."""
    return bounds(coefficients, durations, order).abs().amax(-2)


def is_plain(*tensors: Tensor) -> bool:
    """Whether a kernel may be called on these tensors with torch none the wiser."""
    return kernels_apply(tensors[0]) and not tracked(*tensors)


def tracked(*tensors: Tensor) -> bool:
    """Whether torch has to see the call."""
    return torch.compiler.is_compiling() or (torch.is_grad_enabled() and any(map(_requires_grad, tensors)))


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
    kernels.solve(
        *system(points.shape[-2], points.shape[-1], places),
        *arrays(durations.shape[:-1], points, durations, given, out),
    )
    return out


@_operator(_new_samples)
def _evaluate(coefficients: Tensor, times: Tensor, t: Tensor, order: int, grace: float, dtype: torch.dtype) -> Tensor:
    out = _new_samples(coefficients, times, t, order, grace, dtype)
    kernels.evaluate(order, grace, np.empty(t.shape[-1]), *arrays(t.shape[:-1], coefficients, times, t, out))
    return out


@_operator(_new_places)
def _locate_bounds(coefficients: Tensor, durations: Tensor, order: int) -> tuple[Tensor, Tensor, Tensor]:
    out = _new_places(coefficients, durations, order)
    kernels.locate_bounds(order, *arrays(durations.shape[:-1], coefficients, durations, *out))
    return out


@_operator(_new_gradients)
def _solve_backward(
    points: Tensor, durations: Tensor, given: Tensor, places: list[int], coefficients: Tensor, grad: Tensor
) -> Gradients:
    out = _new_gradients(points, durations, given)
    kernels.solve_backward(
        *system(points.shape[-2], points.shape[-1], places),
        *arrays(durations.shape[:-1], durations, coefficients, grad, *out),
    )
    return out


@_operator(_new_gradients)
def _evaluate_backward(
    coefficients: Tensor, times: Tensor, t: Tensor, order: int, grace: float, grad: Tensor
) -> Gradients:
    out = _new_gradients(coefficients, times, t)
    work = np.empty((2, t.shape[-1]))
    kernels.evaluate_backward(order, grace, work, *arrays(t.shape[:-1], coefficients, times, t, grad, *out))
    return out


def _save_solve(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:3], output)
    ctx.places = inputs[3]


def _save_evaluate(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:3])
    ctx.order, ctx.grace, ctx.dtype = inputs[3:]


def _differentiate_solve(backward: Callable[..., Gradients], ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    *inputs, coefficients = ctx.saved_tensors
    if backward_kernels_apply(grad):
        return *backward(*inputs, ctx.places, coefficients, grad), None
    return *backward_by_definition(partial(spline.solve, places=ctx.places), grad, *inputs), None


def _differentiate_evaluate(backward: Callable[..., Gradients], ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    if backward_kernels_apply(grad):
        return *backward(*ctx.saved_tensors, ctx.order, ctx.grace, grad), None, None, None
    definition = partial(spline.evaluate, order=ctx.order, grace=ctx.grace, dtype=ctx.dtype)
    return *backward_by_definition(definition, grad, *ctx.saved_tensors), None, None, None


def _with_gradient(function: Any, backward: Any, save: Any, differentiate: Any) -> Any:
    """Give an operator its gradient. Returns the same as an autograd function, which eager mode calls far quicker."""
    name, as_operator = f"viatorch::{function.__name__[1:]}", getattr(_ops, backward.__name__[1:])
    library.register_autograd(name, partial(differentiate, as_operator), setup_context=save)

    def forward(ctx: Any, *inputs: Any) -> Tensor:
        save(ctx, inputs, output := function(*inputs))
        return output

    methods = {"forward": staticmethod(forward), "backward": staticmethod(partial(differentiate, backward))}
    return type(function.__name__[1:].title(), (torch.autograd.Function,), methods)


_Solve = _with_gradient(_solve, _solve_backward, _save_solve, _differentiate_solve)
_Evaluate = _with_gradient(_evaluate, _evaluate_backward, _save_evaluate, _differentiate_evaluate)


def backward_kernels_apply(grad: Tensor) -> bool:
    """Not if the gradient will be differentiated in turn, or is one of a batch (`is_grads_batched`)."""
    return not torch.is_grad_enabled() and kernels_apply(grad) and torch._C._has_storage(grad)


def backward_by_definition(
    definition: Callable[..., Tensor], grad: Tensor, *inputs: Tensor
) -> tuple[Tensor | None, ...]:
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        views = [tensor.view_as(tensor) for tensor in inputs]  # partial derivatives, even if one input feeds another
        wanted = [view for view in views if view.requires_grad]
        grads = iter(torch.autograd.grad(definition(*views), wanted, grad, create_graph=create_graph))
    return tuple(next(grads) if view.requires_grad else None for view in views)


def system(count: int, dims: int, places: Sequence[int]) -> tuple[np.ndarray, ...]:
    """The rows of the given values, and the solver's scratch."""
    return _rows(count, tuple(places)), np.empty((5, count, dims)), np.empty((count, 4))


@lru_cache(8)
def _rows(count: int, places: tuple[int, ...]) -> np.ndarray:
    rows = np.full(2 * count, -1)
    rows[list(places)] = range(len(places))
    return rows.reshape(count, 2)


def arrays(batch: torch.Size, *tensors: Tensor) -> list[np.ndarray]:
    """Contiguous arrays with one batch dimension. They share memory with the tensors that are contiguous."""
    views = [np.ascontiguousarray(tensor.numpy()) for tensor in tensors]
    if len(batch) < 2:  # the usual cases, which are quicker so
        return views if batch else [view[None] for view in views]
    return [view.reshape(math.prod(batch), *view.shape[len(batch) :]) for view in views]
