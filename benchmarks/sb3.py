"""Our tuned recipes beside Stable-Baselines3, and that with and without ViaPointAction, on one thread.

    python benchmarks/sb3.py                  train what is missing (about an hour), then print tables and draw
    python benchmarks/sb3.py 'miyamoto/*'     only these learners
    python benchmarks/sb3.py --seeds 0        only print and draw what is there

Each finished run is kept as OUT/TASK/LEARNER/SEED.json and is not run again. docs/sb3.md gives the method.
"""

import argparse
import fnmatch
import json
from pathlib import Path

import torch
from beside_sb3 import report
from beside_sb3.learners import LEARNERS

ROOT, FIRST_SEED = Path(__file__).parents[1], 1000


def train_missing(names: list[str], most_seeds: int, out: Path) -> None:
    """Every learner gets its first seed before any gets its second."""
    for index in range(most_seeds):
        for name in names:
            path = out / name / f"{FIRST_SEED + index}.json"
            if index < LEARNERS[name].seeds and not path.exists():
                result = LEARNERS[name].run(name.partition("/")[0], FIRST_SEED + index)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.with_suffix(".part").write_text(json.dumps(result))
                path.with_suffix(".part").replace(path)
                figures = f"score {result['score']:.3g}, {result['steps']:,} steps, {result['cpu_seconds']:.3g} s"
                print(f"{name}, seed {path.stem}: {figures}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("patterns", nargs="*", default=["*"], help="of these names:\n" + "\n".join(LEARNERS))
    parser.add_argument("--seeds", type=int, default=20, help="train at most this many of each learner")
    parser.add_argument("--out", type=Path, default=ROOT / "runs" / "sb3", help="where results are kept")
    parser.add_argument("--pictures", type=Path, help="where to draw; by default OUT, and docs/img for the manual")
    args = parser.parse_args()
    names = [name for name in LEARNERS if any(fnmatch.fnmatch(name, pattern) for pattern in args.patterns)]
    if not names:
        parser.error(f"no learner matches {' '.join(args.patterns)}: --help lists them")
    torch.set_num_threads(1)
    train_missing(names, args.seeds, args.out)
    results = report.read(args.out)
    print(report.tables(results))
    report.draw(results, args.pictures or args.out)


if __name__ == "__main__":
    main()
