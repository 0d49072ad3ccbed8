"""Kill runs of every agent at random moments, resume them, and compare with runs left alone.

python benchmarks/kills.py [KILLS FOR EACH JOB]
"""

import random
import sys
import tempfile
import time
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support import assert_identical, command, curves, learned, start, wait_for_progress

JOBS = [  # each trains for a few seconds
    "agent=via_point trials=3000",
    "agent=via_point_eq12 trials=2000",
    "agent=fixed_interval trials=4000",
    "agent=kimura steps=3e7",
    "agent=q_learning steps=3e7",
    "agent=via_point_fast trials=4000",
    "agent=via_point_smooth trials=40",
    "agent=kimura_fast steps=8e5",
    "agent=via_point_fast env=pendulum steps=150000 env.test_episodes=2",
    "agent=kimura env=mountain_car steps=400000 env.test_episodes=2",
]


def survives(job: str, kills: int, scratch: Path) -> None:
    alone, killed = scratch / "alone", scratch / "killed"
    common = [*job.split(), "num_runs=2", "figures=false", "threads=1"]
    assert command(*common, f"hydra.run.dir={alone}", cwd=scratch)[0] == 0
    arguments = [*common, "checkpoint_seconds=0.02", f"hydra.run.dir={killed}"]
    for _ in range(kills):
        process = start(*arguments, cwd=scratch)
        wait_for_progress(process, killed / "checkpoints/seed_0.pt")
        time.sleep(random.uniform(0, 0.3))
        process.kill()
        process.communicate()
        assert process.returncode == -9, "the job ended before it was killed"
        arguments = [f"resume={killed}"]
    assert command(*arguments, cwd=scratch)[0] == 0
    for seed in 0, 1:
        assert_identical(*(learned(folder / f"checkpoints/seed_{seed}.pt") for folder in (alone, killed)))
    for name in "mean", "seed_0", "seed_1":
        assert curves(alone / "tensorboard" / name) == curves(killed / "tensorboard" / name)


if __name__ == "__main__":
    kills = int(sys.argv[1]) if sys.argv[1:] else 5
    for job in JOBS:
        with tempfile.TemporaryDirectory() as scratch:
            survives(job, kills, Path(scratch))
        print(f"{job}: identical after {kills} kills", flush=True)
