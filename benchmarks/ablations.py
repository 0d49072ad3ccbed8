"""What each ingredient of a tuned recipe is worth: train it again with each entry of ablations/AGENT.yaml.

python benchmarks/ablations.py via_point_fast [KEY=VALUE ...]
"""

import sys
from pathlib import Path

import torch
import yaml

from viatorch.experiment.config import settings_for
from viatorch.experiment.tables import median, table
from viatorch.experiment.training import make_runs, train_in_memory
from viatorch.plants.miyamoto import JERKS


def main(agent: str, *common: str) -> None:
    torch.set_num_threads(1)
    variants = {
        "the whole recipe": [],
        **yaml.safe_load((Path(__file__).parent / "ablations" / f"{agent}.yaml").read_bytes()),
    }
    rows = []
    for label, overrides in variants.items():
        settings = settings_for(agent, "seed=1000", "num_runs=20", "log_every=1e12", *overrides, *common)
        runs = train_in_memory(settings, make_runs(settings, None))["runs"]
        solved = f"{sum(run['solved'] for run in runs)} of {settings.num_runs}"
        rows.append([label, solved, *(median(runs, key) if runs else None for key in ("first_success_steps", *JERKS))])
    print(table(["variant", "solved", "first success (steps)", "swing jerk", "peak jerk", "balance jerk"], rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
