"""Tables that read well in a terminal and as Markdown."""

import math
import re
import statistics
from collections.abc import Iterable, Sequence
from typing import Any

from viatorch.plants import Plant

MARKUP = r"[\\|<&*`~$]|(?<=\])[(\[]|(?<![^\W_])_|_(?![^\W_])"  # what Markdown obeys; not the _ within a word


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    cells = [[cell(value) for value in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in cells)


def cell(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if value is None or (isinstance(value, float) and not math.isfinite(value)):
        return "-"
    if isinstance(value, int | float):
        return f"{value:,.0f}" if isinstance(value, int) or abs(value) >= 100 else f"{value:.3g}"
    return re.sub(MARKUP, r"\\\g<0>", printable(" ".join(str(value).split())))


def printable(text: str) -> str:
    """With nothing in it that a terminal would obey."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def median(runs: list[dict[str, Any]], key: str) -> float:
    """A run that has no such figure, say because it never succeeded, counts as the worst."""
    return statistics.median(run[key] if isinstance(run.get(key), int | float) else math.inf for run in runs)


def runs_table(summary: dict[str, Any], plant: Plant) -> str:
    runs, keys = summary["runs"], ["score", "best_score", "solved", "first_success_steps", *plant.metrics]
    if plant.threshold is None and not any(run["first_success_steps"] for run in runs):  # nothing counts as solved
        del keys[2:4]
    medians = [f"{sum(r[key] for r in runs)} of {len(runs)}" if key == "solved" else median(runs, key) for key in keys]
    rows = [[str(run["seed"]), *(run.get(key) for key in keys)] for run in runs] + [["median", *medians]]
    steps, checks = (sum(run[key] for run in runs) for key in ("steps", "check_steps"))
    times = f"Trained for {steps:,} steps and checked for {checks:,}, in {summary['train_seconds']:.1f} s"
    times += f" ({summary['train_cpu_seconds']:.2f} s of CPU in learning)."
    return table(["seed", plant.score_name, *(key.replace("_", " ") for key in keys[1:])], rows) + "\n" + times
