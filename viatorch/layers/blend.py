"""A Gaussian network's output (Miyamoto et al. 2004, eq. 17): in plain torch, and by kernels that autograd knows."""

from typing import Any

import torch
from torch import Tensor

from viatorch.kernels import gaussian

CHUNK = 2**17  # the most numbers in one temporary, so that it stays in a CPU's cache. A GPU gets more.
Units = tuple[Tensor, Tensor, Tensor, Tensor]  # centres, radius, period and size


def basis(x: Tensor, units: Units) -> Tensor:
    """Eq. 16 over the whole capacity, so that no shape depends on a tensor's value: (rows, capacity)."""
    centres, radius, period, size = units
    used = torch.arange(centres.shape[1], device=x.device) < size
    distance = gaussian.squared_distance(x, centres, radius, period)
    return torch.softmax(torch.where(used, -distance / 2, torch.finfo(x.dtype).min), -1) * used


def chunks(x: Tensor, centres: Tensor) -> tuple[Tensor, ...]:
    if torch.compiler.is_compiling():
        return (x,)
    return x.split(max(1, CHUNK * (4 if x.is_cpu else 256) // centres.numel()))


def blend(x: Tensor, weight: Tensor, units: Units) -> Tensor:
    """For any device, any order of derivative and any transform: (rows, features) -> (rows, outputs)."""
    with torch.autocast(x.device.type, enabled=False):
        return torch.cat([basis(part, units) @ weight.T for part in chunks(x, units[0])])


def tracked(x: Tensor, weight: Tensor, index: Any) -> Tensor:
    """`blend` by the `UnitIndex` of the units. A small basis is kept for the backward pass, which is then a product."""
    if x.requires_grad or len(x) * weight.shape[1] > 4 * CHUNK:
        return KernelBlend.apply(x, weight, index)
    with torch.autocast("cpu", enabled=False):
        return index.basis(x) @ weight.T


class KernelBlend(torch.autograd.Function):
    """`blend` and its first derivatives. It keeps no (rows, units) matrix."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, index: Any) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.index = index.snapshot()
        return ctx.index.outputs(x, weight)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        if not torch.is_grad_enabled() and torch._C._has_storage(grad):  # not to be differentiated, nor one of a batch
            return *ctx.index.gradients(x, weight, grad, ctx.needs_input_grad[0]), None
        wanted, again = [tensor for tensor in (x, weight) if tensor.requires_grad], torch.is_grad_enabled()
        with torch.enable_grad():
            grads = iter(torch.autograd.grad(blend(x, weight, ctx.index.units()), wanted, grad, create_graph=again))
        return *(next(grads) if tensor.requires_grad else None for tensor in (x, weight)), None
