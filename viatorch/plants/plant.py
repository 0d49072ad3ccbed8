"""What every plant is: a state, a way to reset it and to step it, and a way to judge episodes."""

import contextlib
import hashlib
import inspect
import json
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from viatorch.checks import Count, Finite, Period, Positive, checked, each_period, per_item
from viatorch.jit import Compilable, operation, rule
from viatorch.jit.functions import CompiledConstructor
from viatorch.plants.observations import feature_names

REPORTED = ("bumps", "swing_jerk", "peak_jerk", "balance_jerk", "action_change", "interval")  # in every summary
LINES = 10  # the most in one panel


class PlantError(RuntimeError):
    """The plant has failed, through no fault of the agent's."""


class _Outcome(NamedTuple):
    reward: float
    terminated: bool = False
    truncated: bool = False
    goal: bool = False
    bump: bool = False


def _outcome(
    reward: float, terminated: bool = False, truncated: bool = False, goal: bool = False, bump: bool = False
) -> _Outcome:
    return _Outcome(float(reward), bool(terminated), bool(truncated), bool(goal), bool(bump))


@operation(_outcome)  # Numba's own constructor of named tuples ignores their defaults
class Outcome(_Outcome, metaclass=CompiledConstructor):
    """What one sample brought: `reward`, `terminated`, `truncated`, and for the reports `goal` and `bump`."""


@dataclass(frozen=True)
class PlantSpec:
    """All that an agent is told of a plant. A period of 0 means that the feature does not wrap.

    `low` and `high` are infinite where a feature's range is not known.
    """

    dt: float
    low: list[float]
    high: list[float]
    period: list[float]
    action_low: list[float]
    action_high: list[float]
    action_shape: list[int] | None = None  # these three are a Gymnasium environment's
    action_dtype: str = "float64"
    observation: dict[str, Any] | None = None  # the layout of a space that is not a box

    @property
    def features(self) -> int:
        return len(self.low)

    @property
    def actions(self) -> int:
        return len(self.action_low)

    def require_ranges(self) -> None:
        """For an agent that cannot do without them."""
        if unbounded := [i for i in range(self.features) if math.isinf(self.high[i] - self.low[i])]:
            raise ValueError(
                f"this agent needs ranges, and the observation space is unbounded at {unbounded}: set env.low and "
                f"env.high to its usual range, as one number or a list of {self.features} (null keeps a bound), or "
                "use the agent via_point_auto, which needs none"
            )


class Episode(NamedTuple):
    """One row a sample. `states` has one more row than the rest: it starts with the start state."""

    states: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    goal: np.ndarray
    bump: np.ndarray
    decided: np.ndarray  # whether the agent made a decision just before the sample
    marks: np.ndarray  # what `Agent.mark` wrote


class Plant(Compilable):
    """The base of all plants. A subclass writes the rules `reset` and `step`, which change `self.state` in place.

    Draw all randomness from their `rng`, so that one seed gives one result.

    Args:
        low, high: the usual range of each feature of the state, from which agents take their radii and grids.
            Only `via_point_auto` takes an infinite one.
        action_low, action_high: the range in which agents look for actions.
        horizon: the most samples in a training episode. None makes the task a continuing one.
        test_steps, test_episodes: the length and the number of the noise-free episodes that `judge` gets.
        threshold: the mean return that counts as solved, if there is one.
    """

    config = "own"  # its file in conf/env
    score_name, score_label, film_name = "return", "return", "motion"
    metrics: tuple[str, ...] = ("action_change", "interval")  # those of its report that the table of runs shows
    resumable = True  # whether all of its state is in buffers
    failure: BaseException | None = None  # what lay behind a `PlantError`

    @checked
    def __init__(
        self,
        *,
        dt: Positive,
        low: list[float],
        high: list[float],
        action_low: list[Finite],
        action_high: list[Finite],
        period: Period = None,
        horizon: Count | None = None,
        test_steps: Count | None = None,
        test_episodes: Count = 1,
        threshold: Finite | None = None,
    ) -> None:
        super().__init__()
        for name, lows, highs in ("high", low, high), ("action_high", action_low, action_high):
            if not lows or not all(a < b for a, b in zip(lows, per_item(name, highs, len(lows)), strict=True)):
                raise ValueError(f"{name} should be above its low in each place, not {highs} against {lows}")
        if (test_steps := test_steps or horizon) is None:
            raise ValueError("test_steps is needed where there is no horizon")
        periods = each_period(period, len(low))
        self.spec = PlantSpec(dt, low, high, periods, action_low, action_high)
        self.dt, self.horizon, self.test_steps, self.test_episodes = dt, horizon, test_steps, test_episodes
        self.threshold = threshold
        self.state = nn.Buffer(torch.zeros(len(low), dtype=torch.float64, device="cpu"))

    @rule
    def reset(self, rng: Generator) -> None:
        raise NotImplementedError("a plant needs a @rule reset(self, rng)")

    @rule
    def step(self, action: Annotated[Tensor, "spec.actions"], rng: Generator) -> Outcome:
        raise NotImplementedError("a plant needs a @rule step(self, action, rng)")

    def close(self) -> None:
        """Let go of whatever the plant has opened."""

    def settings(self) -> dict[str, Any]:
        """What a run folder records of a plant that was built in Python, so that no run goes on with another."""
        values: dict[str, Any] = {"object": f"{type(self).__module__}.{type(self).__qualname__}"}
        for place, part in self.named_modules():
            numbers = {name: x for name, x in vars(part).items() if isinstance(x, int | float) and name != "training"}
            values |= {f"{place}.{name}".lstrip("."): x for name, x in arguments_of(part, numbers).items()}
        return values

    def training_score(self, steps: float, trials: float, goals: float, mean_return: float) -> float:
        """The like of `judge`'s score, for a stretch of training with these totals."""
        return mean_return

    def judge(self, episodes: list[Episode]) -> dict[str, Any]:
        """`score`, `solved`, and any other figures for `summary.json`."""
        score = float(np.mean([episode.rewards.sum() for episode in episodes]))
        return {"score": score, "solved": self.threshold is not None and score >= self.threshold}

    def report(self, episodes: list[Episode]) -> dict[str, Any]:
        """`judge`'s figures as plain data, and those that every summary has."""
        verdict = {name: np.asarray(value).tolist() for name, value in self.judge(episodes).items()}
        if not {"score", "solved"} <= verdict.keys():
            raise ValueError(f"the plant's judge should give a score and solved, not only {list(verdict)}")
        half_range = np.subtract(self.spec.action_high, self.spec.action_low) / 2
        changes = np.concatenate([np.diff(episode.actions, axis=0) for episode in episodes]) / half_range
        decided = np.concatenate([episode.decided for episode in episodes])
        common = {
            "bumps": sum(int(episode.bump.sum()) for episode in episodes),
            "action_change": math.sqrt(np.square(changes).sum() / max(changes.size, 1)),
            "interval": len(decided) / max(int(decided.sum()), 1),
        }
        return common | verdict | {"solved": bool(verdict["solved"])}

    def curves(self, since: dict[str, Any], has_episodes: bool) -> dict[str, float]:
        """The points for a stretch of training, from how much the loop's totals have grown over it.

        Until an episode has ended, the return is that of a test's length of samples, or of 1,000.
        """
        steps, trials = since["steps"], since["trials"]
        if has_episodes and (self.horizon or not self.resumable):
            mean_return = since["returns"] / trials
        else:
            mean_return = since["reward"] / steps * (self.test_steps if self.horizon or self.resumable else 1000)
        score, interval = self.training_score(steps, trials, since["goals"], mean_return), steps / since["decisions"]
        return {"training_score": score, "return": mean_return, "interval": interval * self.dt, "bumps": since["bumps"]}

    def plot(self, figure: Any, episode: Episode, noisy: Iterable[Episode]) -> None:
        """Draw a noise-free episode on a Matplotlib figure: its start on the left, and all of it on the right."""
        panels = figure.subplots(2, 2, sharex="col", sharey="row", width_ratios=[2, 3])
        names, steps = feature_names(self.spec.observation, self.spec.features), len(episode.actions)
        for (above, below), size in zip(panels.T, (4, 1.5), strict=True):
            for i, name in enumerate(names[:LINES]):
                above.plot(episode.states[:, i], lw=1, label=name)
            plot_actions(below, episode, 1, size, [f"action {i}" for i in range(min(self.spec.actions, LINES))])
            below.set(xlabel="steps")
        place = {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False, "fontsize": "small"}
        for (left, right), name in zip(panels, ("features", "actions"), strict=True):
            count = getattr(self.spec, name)
            left.set(ylabel=name if count <= LINES else f"{LINES} of {count} {name}", xlim=(0, min(60, steps)))
            right.legend(**place)

    def frame_seconds(self) -> float | None:
        """The time that a sample takes in an animation, for a plant that has a `frame`."""
        return None if type(self).frame is Plant.frame else self.dt

    def frame(self) -> np.ndarray:
        """A picture of the plant as it is now, as (height, width, 3) bytes."""
        raise NotImplementedError


def plot_actions(axes: Any, episode: Episode, dt: float, size: float, names: list[str]) -> None:
    """The first actions, one for each name, with a ring of this size on each via-point."""
    actions = episode.actions[:, : len(names)]
    reached = np.flatnonzero(episode.decided[1:])  # a decision is taken where the last via-point is reached
    for name, action in zip(names, actions.T, strict=True):
        axes.plot(np.arange(len(action)) * dt, action, lw=1, label=name)
    marks = np.repeat(reached, len(names)) * dt, actions[reached].ravel()
    axes.plot(*marks, "ko", ms=size, mfc="none", mew=0.6, label="via-points")


def arguments_of(thing: Any, more: dict[str, Any]) -> dict[str, Any]:
    """`more`, and the attributes that are named after an argument of `thing`'s constructor, where they are data."""
    named = {name: getattr(thing, name) for name in inspect.signature(type(thing)).parameters if hasattr(thing, name)}
    values = {}
    for name, value in (named | more).items():
        with contextlib.suppress(TypeError, ValueError, AttributeError):
            text = json.dumps(value, default=lambda array: array.tolist())
            values[name] = json.loads(text) if len(text) < 1000 else hashlib.sha256(text.encode()).hexdigest()
    return {name: value for name, value in values.items() if not name.startswith(("_", "render"))}
