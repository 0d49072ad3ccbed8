"""Kill runs of every agent at random moments, resume them, and compare with runs left alone. Then kill `online`.

python benchmarks/kills.py [KILLS FOR EACH JOB [WORD IN THE JOBS TO RUN]]
"""

import random
import subprocess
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
    "agent=via_point_auto steps=3000 agent.wander=20 agent.updates=0.1",
    "agent=via_point_fast env=pendulum steps=150000 env.test_episodes=2",
    "agent=kimura env=mountain_car steps=400000 env.test_episodes=2",
]
ONLINE = """
import sys, time, gymnasium, viatorch
env = gymnasium.make("Pendulum-v1")
learner = viatorch.online(env.observation_space, env.action_space, "kimura", folder=sys.argv[1], checkpoint_seconds=0.2)
steps, action = learner.summary["steps"], learner.reset(env.reset()[0])
while True:
    print(steps, time.monotonic(), flush=True)
    for _ in range(200):
        seen, reward, _, truncated, _ = env.step(action)
        action, steps = learner.step(seen, reward, False, truncated and sys.argv[2] == "episodes"), steps + 1
    if sys.argv[2] == "episodes":
        action = learner.reset(env.reset()[0])
"""


def online_loses(task: str, kills: int, scratch: Path) -> float:
    """The most seconds of learning that a kill has cost. Each start must go on from what the last one saved."""
    saved, losses = 0, []
    for _ in range(kills):
        process = subprocess.Popen([sys.executable, "-c", ONLINE, scratch, task], stdout=subprocess.PIPE, text=True)
        lines = [process.stdout.readline()]
        time.sleep(random.uniform(0.5, 1.5))
        process.kill()
        marks = [(int(steps), float(at)) for steps, at in map(str.split, lines + process.stdout.readlines())]
        assert process.wait() == -9 and marks[0][0] == saved
        saved = learned(scratch / "checkpoints/seed_0.pt")["loop"]["steps"]
        losses.append(marks[-1][1] - max(at for steps, at in marks if steps <= saved))
    return max(losses)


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
    word = "".join(sys.argv[2:])
    for job in (job for job in JOBS if word in job):
        with tempfile.TemporaryDirectory() as scratch:
            survives(job, kills, Path(scratch))
        print(f"{job}: identical after {kills} kills", flush=True)
    for task in ("episodes", "no episodes") if word in "online" else ():
        with tempfile.TemporaryDirectory() as scratch:
            lost = online_loses(task, kills, Path(scratch))
        print(f"online, {task}, saving each 0.2 s: {kills} kills lost at most {lost:.2f} s each", flush=True)
