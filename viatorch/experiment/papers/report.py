"""What the papers' reports share: studies, verdicts, and the page."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from viatorch.experiment.run import Run
from viatorch.experiment.tables import cell, table
from viatorch.plants import Episode

METHOD = (
    "Brackets and bands are 95% bootstrap intervals over runs. That one thing exceeds another is *reproduced* if the "
    "whole interval of the difference says so, and *partly* if only its mean does. Other claims give the two "
    "thresholds that they are held to: reproduced / partly."
)


@dataclass
class Study:
    """The finished runs of one config."""

    runs: list[Run]

    @functools.cached_property
    def episodes(self) -> list[Episode]:
        """Each run's final policy, without noise."""
        return [run.test()[0] for run in self.runs]

    @property
    def histories(self) -> list[dict[str, list[float]]]:
        return [run.history for run in self.runs]

    @property
    def best(self) -> Run:
        return max(self.runs, key=lambda run: (run.verdict["solved"], run.verdict["score"]))

    def final(self, key: str) -> np.ndarray:
        """One figure of `summary.json`, for each run."""
        return np.array([run.summary()[key] for run in self.runs], float)

    def curve(self, name: str, start: float = 0.0, end: float = 1.0) -> np.ndarray:
        """Each run's mean of a curve, between these shares of its log points."""
        points = len(self.histories[0]["at"])
        first = min(round(start * points), points - 1)
        return np.array(
            [np.mean(history[name][first : max(round(end * points), first + 1)]) for history in self.histories]
        )

    def solved(self) -> str:
        return f"{int(self.final('solved').sum())} of {len(self.runs)}"


class Claim(NamedTuple):
    claim: str
    measured: str
    verdict: str


def at_least(claim: str, what: str, value: float, full: float, part: float) -> Claim:
    return Claim(
        claim, f"{what}: {cell(float(value))} (at least {full:g} / {part:g})", _verdict(value >= full, value >= part)
    )


def at_most(claim: str, what: str, value: float, full: float, part: float) -> Claim:
    return Claim(
        claim, f"{what}: {cell(float(value))} (at most {full:g} / {part:g})", _verdict(value <= full, value <= part)
    )


def exceeds(claim: str, what: str, more: np.ndarray, less: np.ndarray, margin: float = 0.0) -> Claim:
    """That the mean of `more` is above that of `less`, or no further below it than `margin`."""
    more, less = more[np.isfinite(more)], less[np.isfinite(less)]
    if min(len(more), len(less)) < 2:
        return Claim(claim, f"{what}: too few runs to tell", "untested")
    rng = np.random.default_rng(0)
    gaps = rng.choice(more, (10_000, len(more))).mean(1) - rng.choice(less, (10_000, len(less))).mean(1)
    low, high = np.percentile(gaps, [2.5, 97.5]).tolist()
    measured = f"{what}: {cell(float(more.mean()))} against {cell(float(less.mean()))} [{cell(low)}, {cell(high)}]"
    allowance = f", allowing {margin:g}" if margin else ""
    return Claim(claim, measured + allowance, _verdict(low > -margin, more.mean() - less.mean() > -margin))


def _verdict(full: bool, part: bool) -> str:
    return "reproduced" if full else "partly" if part else "not"


def finite_median(values: np.ndarray) -> float:
    """Over the runs that have the figure at all."""
    return float(np.median(kept)) if len(kept := values[np.isfinite(values)]) else np.nan


class Report(NamedTuple):
    title: str
    claims: list[Claim]
    results: str
    figures: dict[str, tuple[str, Figure]]  # by file name: the caption and the picture

    def claims_table(self) -> str:
        return table(["The paper's claim", "Measured", "Verdict"], self.claims)

    def markdown(self, with_figures: bool) -> str:
        pictures = [f"## {caption}\n\n![](figures/{name}.png)" for name, (caption, _) in self.figures.items()]
        parts = [f"# {self.title}", "## Claims", self.claims_table(), METHOD, "## Results", self.results]
        return "\n\n".join(parts + pictures * with_figures) + "\n"
