"""The search for the next few via-points, and for the time of the first."""

import functools
import math
from typing import Annotated, NamedTuple

import numpy as np
import torch
from pydantic import Field
from torch import nn

from viatorch.checks import Count, NonNegative, checked
from viatorch.jit import Compilable
from viatorch.kernels.segments import play
from viatorch.learners.auto.learner import CALM, SegmentLearner
from viatorch.learners.auto.parts import LONGEST
from viatorch.learners.auto.scales import SLOWEST

FEWEST, MOST = 4, 6  # segments: the most only where a decision can last for ROOMY samples, which share its cost
ROOMY = 12
ROUNDS, CANDIDATES, ELITE = 2, 48, 6
FIRSTS = 0.25, 0.5, 0.75, 1, 1.5, 2, 3, LONGEST  # the durations that the first segment may have, in paces
DRAWS = 61  # sets of noise, used in turn
WIDEST, FINEST = 1.2, 0.15  # the noise's size is log-uniform, down to FINEST of the policy's own change
FINENESS = np.arange(CANDIDATES, dtype="f4")[:, None] // 2 * 0.618 % 1  # of each pair of candidates, from 0 to 1
SHRINK = 0.4  # of the noise, from one round to the next
RISK = 0.5  # what each further pace without feedback costs, as a share of the gap between the elite's first and last

Interval = Annotated[Count, Field(le=SLOWEST)] | None


class Schedules(NamedTuple):
    """The ways to cut the horizon into segments: one for each duration that the first may have."""

    knots: np.ndarray  # (schedules, segments + 1), in samples from now
    lengths: np.ndarray  # (segments, schedules), in samples
    curves: np.ndarray  # (schedules, samples + 1, segments + 1): from the action at the knots to that at each sample
    usual: int  # the schedule whose first segment is nearest to one pace


@functools.lru_cache(16)
def schedules(pace: int, longest: int, interval: int | None) -> Schedules:
    """All end together, so that the critic's errors favour none. `longest` is in paces."""
    segments = MOST if longest * pace >= ROOMY else FEWEST
    firsts = np.unique(interval or np.maximum(1, np.round(pace * np.minimum(FIRSTS, longest)))).astype(int)
    horizon, later = max((segments - 1 + longest) * pace, firsts[-1] + segments - 1), np.arange(segments)
    spare = (horizon - firsts[:, None] - later[-1]) * (later / later[-1]) ** 1.3
    knots = np.pad(firsts[:, None] + later + spare.round().astype(int), [(0, 0), (1, 0)])
    curves = [[np.interp(np.arange(horizon + 1), row, unit) for unit in np.eye(segments + 1)] for row in knots]
    lengths, usual = np.diff(knots).T.astype("f4", "C"), int(abs(firsts - pace).argmin())
    return Schedules(knots, lengths, np.array(curves, "f4").transpose(0, 2, 1).copy(), usual)


class ViaPointSearch(Compilable):
    """Samples chains of via-points, plays them on the model, and lets the critic value what lies beyond.

    The first round tries the actor's chain and the rest of the last plan, each with noise. Later rounds try noise and
    other timings around the best so far.

    Args:
        price: the share of the mean reward's `standing` that one decision a pace costs.
        interval: fixes the samples to the first via-point.
    """

    @checked
    def __init__(self, actions: Count, *, price: NonNegative, interval: Interval = None) -> None:
        super().__init__()
        self.price, self.interval = price, interval
        self.plan = nn.Buffer(torch.zeros((MOST + LONGEST) * SLOWEST, actions, dtype=torch.float32))  # a row a sample
        noise = np.random.default_rng(0).standard_normal((DRAWS, MOST, CANDIDATES // 2, actions))
        noise[:, :, ::2] = noise[:, :, ::2].cumsum(1) / 1.5  # half of it drifts
        noise[:, 1:] *= 0.7
        noise[:, :, 0] = 0
        noise = np.stack([noise, -noise], 3).reshape(DRAWS, MOST, CANDIDATES, actions)
        self.noise = nn.Buffer(torch.from_numpy(noise).float(), persistent=False)

    def reset(self) -> None:
        self.plan.zero_()

    def forward(
        self, learner: SegmentLearner, state: np.ndarray, draw: int = 0, curiosity: float = 0.0
    ) -> tuple[np.ndarray, int]:
        """The next via-point from one state, and the samples until it. `draw` picks the noise."""
        scales, actions = learner.scales, self.plan.shape[1]
        if state.shape != (scales.features + actions,) or actions != scales.actions:
            raise ValueError(f"a state of shape {state.shape} and {actions} actions do not fit this learner")
        stage, pace, stake = learner.stage(curiosity), scales.pace, 0.0
        knots, lengths, curves, best = schedules(pace, learner.model.trusted(), self.interval)
        plan, state, draws = self.plan.numpy()[: curves.shape[1]], state.astype("f4"), self.noise.numpy()
        fees = -scales.standing * self.price * (1 - stage.discount) * pace**2 / lengths[0].astype(float)
        blind = RISK * np.maximum(lengths[0] / pace - 1, 0)
        finest = FINEST * math.sqrt(learner.change + CALM**2) / WIDEST
        leader, sizes = None, WIDEST * finest**FINENESS
        for round_ in range(ROUNDS):
            noise = draws[(draw * ROUNDS + round_) % DRAWS, : len(lengths)] * (sizes * SHRINK**round_)
            which = np.full(CANDIDATES, best)
            if round_:
                which[CANDIDATES // 2 :] = (np.arange(CANDIDATES // 2) + draw) % len(knots)
            points = np.add(plan[knots[which, 1:].T], noise, order="C").clip(-1, 1)
            if round_:
                points[:, 1] = leader
            worth = fees[which]
            play(stage, state, points, lengths.take(which, 1), noise[:0] if round_ else noise, worth)
            worth -= stake * blind[which]
            elite = (-worth).argsort(kind="stable")[:ELITE]
            best, leader, behind = which[elite[0]], points[:, elite[0]], worth[elite[0]] - worth[elite]
            stake = behind[-1] + 1e-12
            chain = leader
            if round_:
                shares = np.exp(-2.5 * behind / stake) * (which[elite] == best)
                chain = (shares / shares.sum()) @ points[:, elite]
            plan[:] = curves[best] @ np.concatenate([state[None, -actions:], chain])
        first = int(knots[best, 1])
        plan[:-first], plan[-first:] = plan[first:].copy(), plan[-1]
        return chain[0], first
