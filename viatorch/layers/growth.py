"""Resize a tensor along its last dimension in place, so that whoever holds it, an optimiser too, can go on."""

import functools
import gc
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim.optimizer import register_optimizer_step_pre_hook


class ResizedParameter(nn.Parameter):
    """What a parameter becomes as it grows. `torch.compile` takes the shape of a plain one for a constant."""


def resize_(tensor: Tensor, length: int) -> None:
    """Cut `tensor` to `length`, or pad it with zeros; its gradient too."""
    with torch.inference_mode(tensor.is_inference()), torch.no_grad():
        data, gradient = _fit(tensor, length), tensor.grad
        tensor.grad = None
        if isinstance(tensor, nn.Parameter):
            # An earlier graph that is alive makes autograd expect the old shape. It forgets when the dtype changes.
            tensor.data = data.new_empty(0, dtype=torch.complex64)
            mark_resized(tensor)
        tensor.data = data
        if gradient is not None:
            tensor.grad = _fit(gradient, length)


def mark_resized(parameter: Tensor) -> None:
    if type(parameter) is nn.Parameter:
        parameter.__class__ = ResizedParameter
    _watch_optimizers()


def _fit(tensor: Tensor, length: int) -> Tensor:
    fitted = tensor.new_zeros(*tensor.shape[:-1], length)
    fitted[..., : tensor.shape[-1]] = tensor.detach()[..., :length]
    return fitted


@functools.cache
def _watch_optimizers() -> None:
    register_optimizer_step_pre_hook(_fit_optimizer_state)


def _fit_optimizer_state(optimizer: torch.optim.Optimizer, *_: Any) -> None:
    """Give the moments of a resized parameter its new length. Other parameters are left alone."""
    for parameter, state in optimizer.state.items():
        if isinstance(parameter, ResizedParameter):
            for name, value in state.items():
                if isinstance(value, Tensor) and value.ndim and value.shape[-1] not in (1, parameter.shape[-1]):
                    state[name] = _fit(value, parameter.shape[-1])


def is_data_parallel(module: nn.Module) -> bool:
    """Whether a `DistributedDataParallel` holds it. That leaves no mark, and silently drops a resized parameter."""
    if not (distributed.is_available() and distributed.is_initialized()):
        return False
    gc.collect()
    wrappers = (thing for thing in gc.get_objects() if issubclass(type(thing), DistributedDataParallel))
    return any(module in wrapper.modules() for wrapper in wrappers)


def follow_first_rank(module: nn.Module) -> None:
    """In the forward pass of a `DistributedDataParallel`, do for `module`'s state what that does for buffers."""
    wrapper: Any = DistributedDataParallel._active_ddp_module
    if wrapper is not None and wrapper.require_forward_param_sync and module in wrapper.modules():
        for tensor in module.state_dict().values():
            distributed.broadcast(tensor.data, group=wrapper.process_group, group_src=0)
