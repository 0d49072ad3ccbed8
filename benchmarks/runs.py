"""The command, the agents and their controllers, each beside a stated baseline: python benchmarks/runs.py [AGENT ...]

With agents, it times only those. Times on the wall need an idle machine.
"""

import io
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from timing import Row, seconds, show
from torch.utils.tensorboard import SummaryWriter

import viatorch
from viatorch.agents.loop import NEVER
from viatorch.experiment import figures
from viatorch.experiment.board import Board
from viatorch.experiment.config import settings_for
from viatorch.experiment.folder import RunFolder
from viatorch.experiment.run import Run
from viatorch.experiment.training import make_runs, train_in_memory

TRAIN = str(Path(__file__).parents[1] / "train.py")
AGENTS = ["via_point", "fixed_interval", "kimura", "q_learning", "via_point_fast", "via_point_smooth", "kimura_fast"]
RADII = {"critic": [0.5, 5.0, 0.314, 1.571], "actor": [0.5, 0.5, 0.314, 1.571]}


def wall(*arguments: str, **environment: str) -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True, env=os.environ | environment)
    return time.perf_counter() - started


def command_rows(scratch: Path) -> Iterator[Row]:
    torch_alone, ours = (min(wall("-c", f"import {name}") for _ in range(3)) for name in ("torch", "viatorch"))
    yield "`import viatorch`", ours, "`import torch`", torch_alone
    cache = {"NUMBA_CACHE_DIR": str(scratch / "cache")}
    wall(TRAIN, "trials=10", f"hydra.run.dir={scratch / 'figures'}", **cache)
    whole, one = (wall(TRAIN, f"threads={n}", f"hydra.run.dir={scratch / str(n)}", **cache) for n in (2, 1))
    summaries = [json.loads((scratch / n / "summary.json").read_bytes()) for n in "21"]
    yield "The default command", whole, "the limit", 40
    yield "All of it but learning", whole - summaries[0]["train_cpu_seconds"] / 2, "a third of it", whole / 3
    yield "Its training, on two threads", summaries[0]["train_seconds"], "one thread", summaries[1]["train_seconds"]
    yield "All of it, on two threads", whole, "one thread", one


def trained(agent: str, folder: Path, *overrides: str) -> Run:
    settings = settings_for(agent, "seed=1000", "num_runs=1", *overrides)
    folder.mkdir()
    (run,) = runs = make_runs(settings, RunFolder(folder))
    train_in_memory(settings, runs)
    return run


def agent_rows(agent: str, run: Run) -> Iterator[Row]:
    """A training step, and a sample through `controller()` along the agent's own motion."""
    (eager,) = make_runs(settings_for(agent, "num_runs=1", "engine=eager"), None)
    started = time.process_time()
    while eager.loop.train_until(1500, NEVER, eager.rng):
        eager.agent.upkeep()
    slow = (time.process_time() - started) / 1500
    yield f"`{agent}`: a plant step of training", run.cpu_seconds / run.loop.steps, "`engine=eager`", slow
    control, states, times = run.agent.controller(), run.test()[0].states[:-1], []
    while len(times) < 20_000:
        control.reset()
        for state in states:
            started = time.perf_counter()
            control(state)
            times.append(time.perf_counter() - started)
    yield f"`{agent}`: `controller()`, mean", float(np.mean(times)), "the limit", 10e-6
    yield f"`{agent}`: `controller()`, 99th percentile", float(np.percentile(times, 99)), "the limit", 100e-6


def growth_rows() -> Iterator[Row]:
    """A decision of `via_point` with narrow units, beside one with wide units."""
    costs = []
    for share in 0.55, 1.45:
        radii = [f"agent.{net}.radius={[share * r for r in RADII[net]]}" for net in RADII]
        settings = settings_for("via_point", "seed=1000", "num_runs=1", "trials=4000", *radii)
        train_in_memory(settings, runs := make_runs(settings, None))
        (run,), started = runs, time.process_time()
        decisions = run.loop.decisions
        while run.loop.call("train_until")(NEVER, 4200, run.rng):
            run.agent.upkeep()
        units = sum(net.num_units for net in run.agent.networks().values())
        costs += f"{units:,} units", (time.process_time() - started) / (run.loop.decisions - decisions)
    yield f"`via_point`: a decision with {costs[0]}", *costs[1:]


def folder_rows(size: str, run: Run, scratch: Path) -> Iterator[Row]:
    bare = scratch / "bare.pt"
    plain = seconds(lambda: torch.save(run.loop.state_dict(), bare))
    yield f"Saving a checkpoint, {size}", seconds(run.save), "`torch.save` of its tensors", plain
    loading = seconds(lambda: viatorch.load(run.path)), "`torch.load` of its tensors", seconds(lambda: torch.load(bare))
    yield f"`load`, {size}", *loading

    def summary_writer() -> None:
        for name in "seed", "mean":
            with SummaryWriter(scratch / name) as writer:
                for step, point in run.curves.after(0).items():
                    for tag, value in point.items():
                        writer.add_scalar(tag, value, step)

    logging = seconds(lambda: Board(scratch / "tensorboard", run.settings, [run]))
    yield f"Logging {len(run.history['at']):,} points", logging, "`SummaryWriter`", seconds(summary_writer)


def figure_rows(run: Run, scratch: Path) -> Iterator[Row]:
    def empty_panels() -> None:
        for rows in 1, 2:
            Figure((10, 5), layout="constrained").subplots(rows, 2).flat[0].figure.savefig(io.BytesIO())

    drawing = seconds(lambda: figures.draw_run([run], scratch))
    yield "A run's figures and animation", drawing, "the same panels, empty", seconds(empty_panels)


def rows(*only: str) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        runs = {agent: trained(agent, scratch / agent) for agent in only or AGENTS}
        for agent, run in runs.items():
            yield from agent_rows(agent, run)
        yield from growth_rows() if "via_point" in runs else ()
        if only:
            return
        yield from command_rows(scratch)
        large = trained("kimura", scratch / "large", "agent.grid.boxes=20", "steps=1e5", "log_every=500")
        yield from folder_rows("`via_point`", runs["via_point"], scratch)
        yield from folder_rows("160,000 boxes", large, scratch)
        yield from figure_rows(runs["via_point"], scratch)


if __name__ == "__main__":
    show(rows(*sys.argv[1:]))
