"""From the command's start until it trains, on the wall: python benchmarks/start.py [ANOTHER CHECKOUT]

Another version of the project, such as the last release, takes turns with this one.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from timing import Row, show

PLANT, RULE = "env=own env._target_=own_plant.Spring", "agent.critic._target_=own_rule.CautiousCritic"
OWN = {
    "plant, `kimura`": f"agent=kimura {PLANT}",
    "plant, `via_point`": PLANT,
    "rule, `kimura`": f"agent=kimura {RULE}",
}


def until_training(project: Path, arguments: str, cache: str) -> float:
    environment = {"NUMBA_CACHE_DIR": cache, "PYTHONPATH": f"{project}{os.pathsep}{project / 'examples'}"}
    with tempfile.TemporaryDirectory() as folder:
        started, command = (
            time.perf_counter(),
            [sys.executable, "train.py", f"hydra.run.dir={folder}", *arguments.split()],
        )
        with subprocess.Popen(command, cwd=project, stderr=subprocess.PIPE, env=os.environ | environment) as process:
            while not Path(folder, "tensorboard").exists():
                assert process.poll() is None, "the command ended before it trained"
                time.sleep(0.01)
            elapsed = time.perf_counter() - started
            process.kill()
    return elapsed


def rows(*others: Path) -> Iterator[Row]:
    projects = Path(__file__).resolve().parents[1], *others

    def row(what: str, times: list[float], limit: float) -> Row:
        return what, times[0], *((str(others[0]), times[1]) if others else ("the limit", limit))

    with tempfile.TemporaryDirectory() as scratch:

        def best(arguments: str, *caches: str) -> list[float]:
            rounds = [[until_training(p, arguments, f"{scratch}/{cache}") for p in projects] for cache in caches]
            return [min(times) for times in zip(*rounds, strict=True)]

        yield row("Until training starts, cold cache", best("", "a", "b"), 30)
        yield row("Until training starts, warm cache", warm := best("", "a", "a"), 5)
        for name, arguments in OWN.items():
            for when in "the first time", "again":
                extra = [own - plain for own, plain in zip(best(arguments, "a"), warm, strict=True)]
                yield row(f"What your own {name}, adds to that, {when}", extra, 10)


if __name__ == "__main__":
    show(rows(*(Path(name).resolve() for name in sys.argv[1:2])))
