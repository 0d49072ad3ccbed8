"""A run's learning curves."""

import bisect
from dataclasses import dataclass, field

import numpy as np

from viatorch.agents.loop import Loop

History = dict[str, list[float]]


@dataclass
class Curves:
    history: History = field(default_factory=dict)  # one value a log point in each; "at" has the points' marks
    totals: dict[str, float] = field(default_factory=dict)  # the loop's and the agent's, at the last point

    def __post_init__(self) -> None:
        if len({*map(len, self.history.values())}) > 1:
            raise ValueError("its curves differ in length")

    def measure(self, loop: Loop) -> dict[str, float]:
        """Means over the training since the last point."""
        totals = loop.totals() | loop.agent.noted()
        since = {name: np.float64(total - self.totals.get(name, 0)) for name, total in totals.items()}
        with np.errstate(all="ignore"):  # a mean over nothing is NaN, and is left out of the curves
            point = loop.plant.curves(since, has_episodes=loop.trials > 0)
            point |= {name: since[name] / since["updates"] for name in ("td_error", "noise")}
        return point | {f"units/{name}": net.num_units for name, net in loop.agent.networks().items()}

    def add(self, mark: int, loop: Loop, point: dict[str, float]) -> None:
        self.totals = loop.totals() | loop.agent.noted()
        for name, value in (point | {"steps": loop.steps, "at": mark}).items():  # "at" last, for `after`
            self.history.setdefault(name, []).append(float(value))

    def after(self, mark: int) -> dict[int, dict[str, float]]:
        """The points past `mark`. It is safe to call while the run trains."""
        marks = self.history.get("at", [])
        rows = range(bisect.bisect(marks, mark), len(marks))
        return {int(marks[row]): {name: curve[row] for name, curve in self.history.items()} for row in rows}
