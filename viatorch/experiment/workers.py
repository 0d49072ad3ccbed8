"""Which thread a run's work is done on, and with what state of torch's."""

import contextlib
import itertools
import threading
from collections.abc import Callable, Iterator
from concurrent import futures
from typing import Any, TypeVar

import torch
from torch import nn

from viatorch.experiment.stopping import holding_signals

M = TypeVar("M", bound=nn.Module)


class Worker:
    """Some threads, or with none the caller's own. Ctrl-C can crash compiled code, so there it waits for the job."""

    def __init__(self, threads: int) -> None:
        self.pool = futures.ThreadPoolExecutor(threads, "viatorch", torch.set_num_threads, (1,)) if threads else None

    def submit(self, job: Callable[[], Any], stop: threading.Event | None = None) -> futures.Future[Any]:
        """`stop` asks the job to return soon."""
        if self.pool:
            return self.pool.submit(job)
        future: futures.Future[Any] = futures.Future()
        with holding_signals(stop or threading.Event()):
            future.set_result(job())
        return future

    def call(self, job: Callable[[], Any]) -> Any:
        return self.submit(job).result()


@contextlib.contextmanager
def plain_torch() -> Iterator[None]:
    """Torch as a new thread finds it, but with no threads of its own: they round differently from call to call."""
    threads = torch.get_num_threads()
    device = contextlib.nullcontext() if torch.get_default_device().type == "cpu" else torch.device("cpu")
    torch.set_num_threads(1)
    try:
        with torch.inference_mode(False), torch.enable_grad(), torch.autocast("cpu", enabled=False), device:
            yield
    finally:
        torch.set_num_threads(threads)


def trainable(module: M) -> M:
    """`module`, with ordinary CPU tensors in place of those made in `inference_mode` or on another device."""
    for part in module.modules():
        for name, old in [*itertools.chain(part.named_parameters(recurse=False), part.named_buffers(recurse=False))]:
            if old.is_inference() or not old.is_cpu:
                new = old.detach().cpu().clone()
                setattr(part, name, nn.Parameter(new, old.requires_grad) if isinstance(old, nn.Parameter) else new)
    return module
