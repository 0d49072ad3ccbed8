"""Tables and pictures of whatever results there are."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from beside_sb3.learners import LEARNERS
from beside_sb3.tasks import TASKS
from viatorch.experiment.tables import cell, median, table
from viatorch.plants import miyamoto
from viatorch.plants.miyamoto import JERKS

Results = dict[str, list[dict[str, Any]]]  # the runs of each learner, by its name
COLOURS = {"via_point_fast": "C0", "kimura_fast": "C0", "via_point_smooth": "C9", "sac": "C1", "sac_informed": "C3"}
COLOURS |= {"ppo": "C7", "ppo_held": "C5", "ppo_via_points": "C2", "ppo_even_via_points": "C8", "sac_via_points": "C4"}
SHOWN_SECONDS = 6


def read(out: Path) -> Results:
    found = {name: [json.loads(path.read_text()) for path in sorted((out / name).glob("*.json"))] for name in LEARNERS}
    return {name: runs for name, runs in found.items() if runs}


def of_task(results: Results, task: str) -> Results:
    return {name: runs for name, runs in results.items() if name.startswith(f"{task}/")}


def tables(results: Results) -> str:
    """Medians, with the range over the seeds. A run that never succeeded counts as the slowest."""
    parts = []
    for task_name, task in TASKS.items():
        if not (group := of_task(results, task_name)):
            continue
        first = next(iter(group.values()))[0]
        jerks = [key for key in (*JERKS, "rms_change") if first.get(key) is not None]
        columns = {"first_success_steps": "first success (steps)", "steps": "steps trained", "cpu_seconds": "CPU (s)"}
        columns |= {"score": task.score_name} | {key: key.replace("_", " ") for key in jerks}
        rows = [
            [LEARNERS[name].label, len(runs), sum(run["solved"] for run in runs) if task.solvable else None]
            + [spread(runs, key) for key in columns]
            for name, runs in group.items()
        ]
        parts += [task.title, table(["learner", "runs", "solved", *columns.values()], rows)]
    return "\n\n".join(parts)


def spread(runs: list[dict[str, Any]], key: str) -> str:
    values = [np.inf if run[key] is None else run[key] for run in runs]
    ends = f" ({cell(min(values))} to {cell(max(values))})" if min(values) < max(values) else ""
    return cell(median(runs, key)) + ends


def draw(results: Results, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    figure = Figure((11, 7.5), layout="constrained")
    for axes, (task_name, task) in zip(figure.subplots(2, 2).flat, TASKS.items(), strict=True):
        axes.set(title=task.title, xlabel="plant steps", ylabel=task.score_name, xscale="log")
        axes.tick_params("x", which="minor", labelbottom=False)
        for name, runs in of_task(results, task_name).items():
            draw_curves(axes, name, runs)
            axes.legend(fontsize="small", frameon=False, ncols=3, loc="upper center", bbox_to_anchor=(0.5, -0.2))
    figure.savefig(folder / "sb3_curves.png", dpi=90)
    if group := of_task(results, "miyamoto"):
        motions(group).savefig(folder / "sb3_motions.png", dpi=90)


def draw_curves(axes: Axes, name: str, runs: list[dict[str, Any]]) -> None:
    """The median over the seeds and their quartiles. A run that has stopped keeps its last score."""
    curves = [np.array(run["curve"]).T for run in runs]
    steps = np.geomspace(max(curve[0, 0] for curve in curves), max(curve[0, -1] for curve in curves), 200)
    low, middle, high = np.percentile([np.interp(steps, *curve) for curve in curves], [25, 50, 75], axis=0)
    colour = COLOURS[name.partition("/")[2]]
    axes.plot(steps, middle, colour, label=f"{LEARNERS[name].label} ({len(runs)})")
    axes.fill_between(steps, low, high, color=colour, alpha=0.2, linewidth=0)


def motions(group: Results) -> Figure:
    """A column for each learner, from the solved run with the median swing jerk."""
    figure = Figure((1.7 * len(group) + 0.6, 5), layout="constrained")
    grid = figure.subplots(3, len(group), sharex=True, sharey="row", squeeze=False)
    for column, (name, runs) in zip(grid.T, group.items(), strict=True):
        solved = sorted([run for run in runs if run["solved"]] or runs, key=lambda run: run["swing_jerk"])
        run = solved[len(solved) // 2]
        states, t = np.array(run["states"])[1:], np.arange(len(run["actions"])) * miyamoto.DT
        for axes, values in zip(column, (abs(states[:, 2]), states[:, 0], run["actions"]), strict=True):
            axes.plot(t, values, COLOURS[name.partition("/")[2]], linewidth=1)
        column[0].set_title(LEARNERS[name].label, fontsize="medium")
        column[2].set(xlabel="time (s)", xlim=(0, SHOWN_SECONDS))
    for axes, label in zip(grid[:, 0], ("from upright (rad)", "cart (m)", "acceleration (m/s²)"), strict=True):
        axes.set_ylabel(label)
    return figure
