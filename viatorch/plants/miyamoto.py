"""The swing-up task of Miyamoto et al. 2004, section 3.1."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.random import Generator
from torch import Tensor

from viatorch.checks import Count, Finite, Fraction, Positive, checked
from viatorch.jit import Scalar, rule, unpack, wrap
from viatorch.plants.cart_pole import THETA, THETA_DOT, X_DOT, CartPole, X, broken_at_wraps
from viatorch.plants.plant import Episode, Outcome, plot_actions

DT, GRAVITY = 1 / 60, 9.81
UP = math.cos(math.pi / 4)
TRIAL, BALANCE, SOLVED = 720, 360, 600  # samples: a trial, its last 6 s, and the 10 s up that count as solved
JERKS = ("swing_jerk", "peak_jerk", "balance_jerk")


class MiyamotoCartPole(CartPole):
    """The action is the cart's acceleration over the sample, in m/s^2. It does not saturate.

    The reward is cos(theta). A bump ends the trial, which otherwise lasts 12 s.

    Args:
        later_length, change_after: the pole gets this length after this many trials.
    """

    config, score_name, score_label = "miyamoto", "t_up", "t_up (s)"
    metrics = ("bumps", *JERKS)
    lean = -1.0

    @checked
    def __init__(
        self,
        *,
        length: Positive = 0.35,
        viscosity: Fraction = 0.01,
        track: Positive = 2.4,
        bump_reward: Finite = -2.0,
        later_length: Positive | None = None,
        change_after: Count | None = None,
    ) -> None:
        if (later_length is None) != (change_after is None):
            raise ValueError("later_length and change_after should be set together")
        high = [track, 5.0, math.pi, 15.0]
        super().__init__(
            dt=DT,
            low=[-limit for limit in high],
            high=high,
            period=[0, 0, math.tau, 0],
            action_low=[-15.0],
            action_high=[15.0],
            horizon=TRIAL,
            threshold=SOLVED * DT,
        )
        self.length, self.viscosity, self.track, self.bump_reward = length, viscosity, track, bump_reward
        self.later_length, self.change_after = later_length or length, change_after or 0
        self.pole = self.later_length
        self.trials = Scalar(0)

    @rule
    def reset(self, rng: Generator) -> None:
        self.state.zero_()
        self.state[THETA] = -math.pi
        self.trials += 1

    @rule
    def step(self, action: Tensor, rng: Generator | None = None) -> Outcome:
        x, velocity, theta, spin = unpack(self.state)
        (acceleration,) = unpack(action)
        length = self.later_length if self.trials > self.change_after else self.length
        pull = GRAVITY * math.sin(theta) + acceleration * math.cos(theta)
        self.state[THETA_DOT] = (1 - self.viscosity) * spin + DT / length * pull
        self.state[THETA] = theta = wrap(theta + spin * DT, math.tau)
        self.state[X] = x = x + velocity * DT + acceleration * DT * DT / 2
        self.state[X_DOT] = velocity + acceleration * DT
        height, bump = math.cos(theta), abs(x) > self.track
        return Outcome(self.bump_reward if bump else height, terminated=bump, goal=height > UP, bump=bump)

    def training_score(self, steps: float, trials: float, goals: float, mean_return: float) -> float:
        return goals * DT / trials

    def judge(self, episodes: list[Episode]) -> dict[str, Any]:
        """t_up and the jerks. A trial that bumps in its first 6 s has no `balance_jerk`."""
        (episode,) = episodes
        jerk = jerk_of(episode)
        swing = int(episode.goal.argmax()) + 1 if episode.goal.any() else len(jerk)
        return {
            "score": int(episode.goal.sum()) / 60,
            "solved": bool(episode.goal.sum() >= SOLVED and not episode.bump.any()),
            "swing_jerk": _rms(jerk[:swing]),
            "peak_jerk": float(np.abs(jerk).max()),
            "balance_jerk": _rms(jerk[TRIAL - BALANCE :]),
        }

    def plot(self, figure: Any, episode: Episode, noisy: Iterable[Episode]) -> None:
        """Miyamoto's Fig. 5: a noise-free trial over trials with noise, and its actions. On the left, the swing."""
        axes = figure.subplots(3, 2, sharex="col", sharey="row", width_ratios=[2, 3])
        decisions, trials = np.flatnonzero(episode.decided), [*noisy, episode]
        for (cart, pole, action), size in zip(axes.T, (5, 2), strict=True):
            for trial in trials:
                style = {"c": "C0", "label": "no noise"} if trial is episode else {"c": "0.8", "lw": 0.6}
                style |= {"label": "with noise"} if trial is trials[0] is not episode else {}
                t = np.arange(len(trial.states)) * DT
                cart.plot(t, trial.states[:, X], **style)
                pole.plot(*broken_at_wraps(t, trial.states[:, THETA]), **style)
            cart.plot(
                decisions * DT,
                episode.states[decisions, X],
                "o",
                ms=size,
                c="k",
                mfc="none",
                mew=0.6,
                label="via-points",
            )
            if (marks := episode.marks[decisions]).any():
                cart.plot(decisions * DT + marks[:, 0], marks[:, 1], "x", ms=size, color="C3", label="tentative")
            plot_actions(action, episode, DT, size, ["no noise"])
            action.set(xlabel="time (s)")
        axes[0, 1].set(title="The whole trial")
        axes[0, 0].set(title="The swing", ylabel="x (m)", xlim=(0, max(2.5, episode.goal.argmax() * DT + 1)))
        axes[0, 1].legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
        axes[1, 0].set(ylabel="θ (rad)")
        axes[2, 0].set(ylabel="action (m/s²)")


def jerk_of(episode: Episode) -> np.ndarray:
    """The change of the applied acceleration between samples, over dt."""
    return np.diff(episode.actions[:, 0], prepend=0.0) / DT


def _rms(values: np.ndarray) -> float | None:
    return float(np.sqrt(np.mean(values**2))) if len(values) else None
