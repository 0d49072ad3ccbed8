"""via_point_auto with its defaults on standard tasks, beside SAC. It needs the extras `mujoco` and `sb3`.

    python benchmarks/via_point_auto.py                     run what is missing (about two hours), and print the table
    python benchmarks/via_point_auto.py 'suite/*' 'gym/*'   only these cases
    python benchmarks/via_point_auto.py --seeds 0           only print and draw what is there

Each run is kept as OUT/CASE/SEED.json and is not run again. docs/via_point_auto.md gives the method.
"""

import argparse
import fnmatch
import json
import multiprocessing
import os
from pathlib import Path
from typing import Any

import numpy as np
from auto_tasks.cases import CASES
from auto_tasks.measure import measure
from matplotlib.figure import Figure

ROOT, FIRST_SEED = Path(__file__).parents[1], 4000
MEDIANS = "score", "action_change", "interval", "actor_score", "step_ms", "decision_ms", "megabytes"
DRAWN = {"suite/cartpole-swingup": 400, "suite/pendulum-swingup": 600, "gym/mountain_car": 80}  # samples of each


def run(name: str, seed: int, path: Path) -> None:
    result = measure(CASES[name], seed)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.with_suffix(".part").write_text(json.dumps(result))
    path.with_suffix(".part").replace(path)
    print(name, seed, {key: round(value, 4) for key, value in result.items() if isinstance(value, int | float)})


def run_missing(names: list[str], most_seeds: int, out: Path) -> None:
    """Every case gets its first seed before any gets its second. Each run has a process of its own, on one thread."""
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MUJOCO_GL="disable")
    for index in range(most_seeds):
        for name in names:
            path = out / name / f"{FIRST_SEED + index}.json"
            if index < CASES[name].seeds and not path.exists():
                process = multiprocessing.get_context("spawn").Process(target=run, args=(name, int(path.stem), path))
                process.start()
                process.join()
                if process.exitcode:
                    raise SystemExit(f"{name} failed on seed {path.stem}")


def table(results: dict[str, list[dict[str, Any]]]) -> str:
    lines = [f"| case | steps | scores | {' | '.join(MEDIANS)} | |", "|---" * (len(MEDIANS) + 4) + "|"]
    for name, runs in results.items():
        cells = [name, f"{runs[0]['steps']:,}", ", ".join(f"{run['score']:.4g}" for run in runs)]
        cells += [f"{np.median([run[key] for run in runs]):.4g}" if key in runs[0] else "" for key in MEDIANS]
        counts = [f"{key} {sum(run[key] for run in runs)}" for key in ("solved", "recovers") if key in runs[0]]
        firsts = [f"first success {[run['first_success_steps'] for run in runs]}"] if counts else []
        lines.append(f"| {' | '.join(cells)} | {', '.join(counts + firsts)} |")
    if suite := [np.median([run["score"] for run in runs]) for name, runs in results.items() if "suite/" in name]:
        lines.append(f"\nThe mean of {len(suite)} suite tasks' medians: {np.mean(suite):.0f}")
    return "\n".join(lines)


def draw(results: dict[str, list[dict[str, Any]]], path: Path) -> None:
    figure = Figure((8, 5), layout="constrained")
    for axes, (name, samples) in zip(figure.subplots(len(DRAWN)), DRAWN.items(), strict=True):
        actions, knots = (np.array(results[name][0]["first"][key]) for key in ("actions", "knots"))
        axes.plot(actions, color="grey")
        axes.plot(knots, actions[knots], "o", markersize=4)
        axes.set(title=name, xlim=(0, samples), ylim=(-1.1, 1.1), ylabel="action")
    axes.set_xlabel("sample; the dots are via-points")
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("patterns", nargs="*", default=["*"], help="of these names:\n" + "\n".join(CASES))
    parser.add_argument("--seeds", type=int, default=10, help="run at most this many of each case")
    parser.add_argument("--out", type=Path, default=ROOT / "runs" / "via_point_auto", help="where results are kept")
    parser.add_argument("--pictures", type=Path, help="where to draw; by default OUT, and docs/img for the manual")
    args = parser.parse_args()
    names = [name for name in CASES if any(fnmatch.fnmatch(name, pattern) for pattern in args.patterns)]
    if not names:
        parser.error(f"no case matches {' '.join(args.patterns)}: --help lists them")
    run_missing(names, args.seeds, args.out)
    stored = {name: sorted((args.out / name).glob("*.json")) for name in CASES}
    results = {name: [json.loads(path.read_text()) for path in paths] for name, paths in stored.items() if paths}
    print(table(results))
    if DRAWN.keys() <= results.keys():
        draw(results, (args.pictures or args.out) / "via_point_auto.png")


if __name__ == "__main__":
    main()
