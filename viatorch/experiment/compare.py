"""`viatorch compare FOLDER ...`: finished run folders side by side, in a table and a plot."""

import argparse
import statistics
from pathlib import Path
from typing import Any

from viatorch.experiment.config import flatten
from viatorch.experiment.errors import FolderError
from viatorch.experiment.figures import new_figure, plot_band, save
from viatorch.experiment.folder import RunFolder
from viatorch.experiment.run import rank
from viatorch.experiment.tables import median, printable, table


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("viatorch compare", description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, help="run folders, or a sweep's or an experiment's folder")
    parser.add_argument("--plot", type=Path, help="the picture to write; by default a new runs/compare_N.png")
    options = parser.parse_args(arguments)
    folders = [RunFolder(run) for path in options.folders for run in _finished_runs(path)]
    configs = [folder.read_config() for folder in folders]
    figure, axes = new_figure(1, 1, 9, 4.5)
    summaries, rows = [folder.read_summary() for folder in folders], []
    measured = [key for s in summaries for run in s["runs"] for key, value in run.items() if isinstance(value, float)]
    keys = [key for key in dict.fromkeys(["first_success_steps", *measured]) if key != "score"]
    for folder, summary, config, differences in zip(folders, summaries, configs, _differences(configs), strict=True):
        runs, label = summary["runs"], " ".join([str(config["agent_name"]), *differences])
        solved = f"{sum(run['solved'] for run in runs)} of {len(runs) + len(summary.get('failed', ()))}"
        medians = (median(runs, key) for key in keys)
        score = statistics.fmean(rank(run)[0] for run in runs)
        rows.append([folder.path, label, solved, score, *medians, summary["train_cpu_seconds"] / len(runs)])
        plot_band(axes, folder.read_histories(), "score", f"{folder.path.name}: {label}"[:90], against="steps")
    header = ["folder", "settings", "solved", "mean score", *(key.replace("_", " ") for key in keys)]
    print(table([*header, "CPU s a run"], rows))
    axes.set(xlabel="plant steps", ylabel="score without noise: mean and 95% band", xscale="log")
    figure.legend(loc="outside upper center", frameon=False, fontsize="small")
    unused = (path for n in range(1, 10**6) if not (path := Path("runs", f"compare_{n}.png")).exists())
    picture = options.plot or next(unused)
    print(printable(f"Plot: {save(figure, picture)}"))


def _finished_runs(path: Path) -> list[Path]:
    found = [summary.parent for pattern in ("summary.json", "*/summary.json") for summary in path.glob(pattern)]
    if not found:
        raise FolderError(f"{path} holds no finished run: there is no summary.json in it")
    return sorted(found, key=lambda run: (len(run.name), run.name))


def _differences(configs: list[dict[str, Any]]) -> list[list[str]]:
    """For each config, the settings in which it differs from another of the same agent and plant.

    Most of a recipe follows from its plant, so plants that differ are only named.
    """
    flat = [flatten(config) for config in configs]
    plants = [str(f.get("env.id") or f.get("env.object") or f.get("env._target_")).split(".")[-1] for f in flat]
    kinds, words = [(f["agent_name"], plant) for f, plant in zip(flat, plants, strict=True)], []
    for mine, kind in zip(flat, kinds, strict=True):
        peers = [other for other, its in zip(flat, kinds, strict=True) if its == kind]
        changed = [f"{key}={value}" for key, value in mine.items() if any(other.get(key) != value for other in peers)]
        words.append([kind[1], *changed] if len({*plants}) > 1 else changed)
    return words
