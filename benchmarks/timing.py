"""What the benchmarks share: a timer, and a table of rows that each hold our time beside a peer's."""

import time
import timeit
from collections.abc import Callable, Iterable

import torch

from viatorch.experiment.tables import table

Row = tuple[str, float, str, float]  # what is timed, our seconds, the peer, its seconds


def seconds(call: Callable[[], object]) -> float:
    """CPU time of one warm call: the best of up to five rounds, each of about 20 ms or one call."""
    timer = timeit.Timer(call, timer=time.process_time)
    first = timer.timeit(1)
    number = max(1, int(0.02 / timer.timeit(1)))
    return min(timer.repeat(5 if first < 0.3 or number > 1 else 2, number)) / number


def show(rows: Iterable[Row]) -> None:
    """Run `rows` on one thread, and print them."""
    torch.set_num_threads(1)
    cells = [
        [what.replace("`", ""), _time(ours), peer.replace("`", ""), _time(theirs), f"{theirs / ours:.3g}"]
        for what, ours, peer, theirs in rows
    ]
    print(table(["What", "Ours", "Beside", "Its time", "Times faster"], cells), end="\n\n", flush=True)


def _time(value: float) -> str:
    for unit in "s", "ms", "µs":
        if value >= 1:
            return f"{value:.3g} {unit}"
        value *= 1000
    return f"{value:.3g} ns"
