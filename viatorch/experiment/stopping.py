"""Treat SIGTERM as Ctrl-C, and keep both out of compiled code."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any

STOPS = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGUSR1", "SIGUSR2")]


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


@contextlib.contextmanager
def holding_signals(stop: threading.Event) -> Iterator[None]:
    """A signal to stop only sets `stop`, and reaches its handler afterwards. A second one is not held."""
    on_main = threading.current_thread() is threading.main_thread()
    handlers: dict[int, Any] = {n: signal.getsignal(n) for n in STOPS if on_main and callable(signal.getsignal(n))}
    held: list[int] = []

    def release() -> None:
        while handlers:
            signal.signal(*handlers.popitem())

    def hold(number: int, _: Any) -> None:
        release()
        held.append(number)
        stop.set()

    for number in list(handlers):
        signal.signal(number, hold)
    try:
        yield
    finally:
        release()
        for number in held:
            signal.raise_signal(number)
            stop.clear()  # its handler has let the work go on
