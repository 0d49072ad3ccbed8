"""The heavy functions of `spline`, by CPU kernels wherever those can stand in.

The kernels give values and first derivatives. Other devices, higher and forward derivatives, `torch.func` and
`torch.compile` get the torch definition.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd import forward_ad

from viatorch.jit import spline as kernels
from viatorch.layers import spline


def solve(points: Tensor, durations: Tensor, ends: Tensor) -> Tensor:
    if not _kernels_apply(points):
        return spline.solve(points, durations, ends)
    return (_Solve.apply if _tracked(points, durations, ends) else _solve)(points, durations, ends)


def evaluate(coefficients: Tensor, times: Tensor, t: Tensor, order: int) -> Tensor:
    if not _kernels_apply(t):
        return spline.evaluate(coefficients, times, t, order)
    return (_Evaluate.apply if _tracked(coefficients, times, t) else _evaluate)(coefficients, times, t, order)


def locate_peak(coefficients: Tensor, durations: Tensor, order: int) -> tuple[Tensor, Tensor]:
    if not _kernels_apply(coefficients):
        return spline.locate_peak(coefficients, durations, order)
    batch = durations.shape[:-1]
    time = durations.new_zeros(*batch, coefficients.shape[-1])
    segment = torch.zeros_like(time, dtype=torch.int64)
    kernels.locate_peak(order, *_arrays(batch, coefficients.detach(), durations.detach(), segment, time))
    return segment, time


def _solve(points: Tensor, durations: Tensor, ends: Tensor) -> Tensor:
    out = points.new_empty(*durations.shape, 6, points.shape[-1])
    kernels.solve(*_arrays(durations.shape[:-1], points, durations, ends, out))
    return out


def _evaluate(coefficients: Tensor, times: Tensor, t: Tensor, order: int) -> Tensor:
    out = t.new_empty(*t.shape, coefficients.shape[-1])
    kernels.evaluate(order, spline.GRACE[t.dtype], *_arrays(t.shape[:-1], coefficients, times, t, out))
    return out


class _Solve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, points: Tensor, durations: Tensor, ends: Tensor) -> Tensor:
        out = _solve(points, durations, ends)
        ctx.save_for_backward(points, durations, ends, out)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        points, durations, ends, out = ctx.saved_tensors
        if not _backward_kernels_apply(grad):
            return _backward_by_definition(spline.solve, grad, points, durations, ends)
        grads = tuple(tensor.new_zeros(tensor.shape) for tensor in (points, durations, ends))
        kernels.solve_backward(*_arrays(durations.shape[:-1], durations, out, grad, *grads))
        return grads


class _Evaluate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, coefficients: Tensor, times: Tensor, t: Tensor, order: int) -> Tensor:
        ctx.save_for_backward(coefficients, times, t)
        ctx.order = order
        return _evaluate(coefficients, times, t, order)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        inputs = ctx.saved_tensors
        if not _backward_kernels_apply(grad):
            return *_backward_by_definition(partial(spline.evaluate, order=ctx.order), grad, *inputs), None
        grads = [tensor.new_zeros(tensor.shape) for tensor in inputs]
        arrays = _arrays(grad.shape[:-2], *inputs, grad, *grads)
        kernels.evaluate_backward(ctx.order, spline.GRACE[grad.dtype], *arrays)
        return *grads, None


def _kernels_apply(tensor: Tensor) -> bool:
    """Whether this is eager work on the CPU, with nothing around it but reverse-mode autograd."""
    return (
        not (torch.compiler.is_compiling() or torch.jit.is_tracing())
        and tensor.is_cpu
        and not torch._C._are_functorch_transforms_active()
        and forward_ad._current_level < 0
    )


def _tracked(*tensors: Tensor) -> bool:
    """Whether autograd needs a node. Making one takes as long as solving a small path."""
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)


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
