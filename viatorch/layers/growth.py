"""Resize a tensor along its last dimension in place, so that whoever holds it, an optimiser too, can go on."""

import functools
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_pre_hook


@torch.inference_mode(False)
@torch.no_grad()
def resize_(tensor: Tensor, length: int) -> None:
    """Cut `tensor` to `length`, or pad it with zeros; its gradient too."""
    data, gradient = _fit(tensor, length), tensor.grad
    tensor.grad = None
    if isinstance(tensor, nn.Parameter):
        # An earlier graph that is still alive makes autograd expect the old shape. It forgets when the dtype changes.
        tensor.data = data.new_empty(0, dtype=torch.complex64)
        mark_resized(tensor)
    tensor.data = data
    if gradient is not None:
        tensor.grad = _fit(gradient, length)


def mark_resized(parameter: Tensor) -> None:
    parameter.__dict__["resized"] = True
    _watch_optimizers()


def _fit(tensor: Tensor, length: int) -> Tensor:
    return nn.functional.pad(tensor.detach(), (0, length - tensor.shape[-1])).contiguous()


@functools.cache
def _watch_optimizers() -> None:
    register_optimizer_step_pre_hook(_fit_optimizer_state)


def _fit_optimizer_state(optimizer: torch.optim.Optimizer, *_: Any) -> None:
    """Give the moments of a resized parameter its new length. Other parameters are left alone."""
    for parameter, state in optimizer.state.items():
        if getattr(parameter, "resized", False):
            for name, value in state.items():
                if isinstance(value, Tensor) and value.ndim and value.shape[-1] not in (1, parameter.shape[-1]):
                    state[name] = _fit(value, parameter.shape[-1])
