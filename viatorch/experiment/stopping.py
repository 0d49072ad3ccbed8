"""Treat SIGTERM as Ctrl-C."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any


class Terminated(KeyboardInterrupt):
    """SIGTERM has arrived."""


@contextlib.contextmanager
def stop_on_sigterm() -> Iterator[None]:
    """A launcher's own handler stays: submitit waits for its own signal, on which it requeues the job and exits."""

    def stop(*_: Any) -> None:
        raise Terminated

    ours = signal.getsignal(signal.SIGTERM) == signal.SIG_DFL and threading.current_thread() is threading.main_thread()
    if ours:
        signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        if ours:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
