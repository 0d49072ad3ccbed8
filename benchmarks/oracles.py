"""Our agents beside hand-written Numba programs of the same papers, in CPU time, on the same seeds.

python benchmarks/oracles.py FOLDER [RUNS]

FOLDER holds the oracles `via_point.py` and `kimura.py`, which are not part of this project.
"""

import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from timing import Row, show

from viatorch.experiment.config import settings_for
from viatorch.experiment.training import make_runs, train_in_memory


def ours(agent: str, seed: int, per: str) -> tuple[float, int]:
    settings = settings_for(agent, f"seed={seed}", "num_runs=1")
    summary = train_in_memory(settings, make_runs(settings, None))
    return summary["train_cpu_seconds"], summary["runs"][0][per]


def oracle(program: Path, seed: int) -> tuple[float, int]:
    command = [sys.executable, "-B", str(program), "paper", "--runs=1", f"--seed={seed}"]
    result = json.loads(subprocess.run(command, check=True, capture_output=True).stdout.splitlines()[-1])
    if "total_decisions" in result:
        return result["total_train_cpu_seconds"], result["total_decisions"]
    return result["train_cpu_seconds"], result["steps"]


def rows(folder: Path, runs: int = 3) -> Iterator[Row]:
    """Ours and the oracle take turns, so that both see the same machine."""
    for agent, per in ("via_point", "decisions"), ("kimura", "steps"):
        pairs = [(ours(agent, seed, per), oracle(folder / f"{agent}.py", seed)) for seed in range(1000, 1000 + runs)]
        mine, theirs = (sum(cpu for cpu, _ in side) / sum(n for _, n in side) for side in zip(*pairs, strict=True))
        yield f"agent={agent}, one of its {per}", mine, "the oracle", theirs


if __name__ == "__main__":
    show(rows(Path(sys.argv[1]), *map(int, sys.argv[2:])))
