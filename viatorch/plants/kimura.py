"""The swing-up task of Kimura & Kobayashi 1999, section 4."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.random import Generator
from torch import Tensor

from viatorch.checks import Fraction, NonNegative, Positive, checked
from viatorch.jit import clip, rule, unpack, wrap
from viatorch.plants.cart_pole import THETA, THETA_DOT, X_DOT, CartPole, X, broken_at_wraps
from viatorch.plants.plant import Episode, Outcome, plot_actions

DT, GRAVITY = 0.02, 9.8


class KimuraCartPole(CartPole):
    """The action is the force on the cart, in N, and saturates. The task is one continuing run, with bumpers."""

    config, score_name, score_label = "kimura", "occupancy", "share of steps in the +1 region"
    metrics = ("bumps", *CartPole.metrics)
    lean = 1.0

    @checked
    def __init__(
        self,
        *,
        cart_mass: Positive = 1.0,
        pole_mass: Positive = 0.1,
        half_length: Positive = 0.5,
        cart_friction: NonNegative = 0.05,
        pole_friction: NonNegative = 0.01,
        max_force: Positive = 10.0,
        track: Positive = 3.0,
        rebound: Fraction = 0.2,
    ) -> None:
        high = [track, 10.0, math.pi, 10.0]
        super().__init__(
            dt=DT,
            low=[-limit for limit in high],
            high=high,
            period=[0, 0, math.tau, 0],
            action_low=[-max_force],
            action_high=[max_force],
            test_steps=3000,
            threshold=0.8,
        )
        self.cart_mass, self.pole_mass, self.half_length = cart_mass, pole_mass, half_length
        self.cart_friction, self.pole_friction = cart_friction, pole_friction
        self.max_force, self.track, self.rebound, self.pole = max_force, track, rebound, 2 * half_length

    @rule
    def reset(self, rng: Generator) -> None:
        self.state.zero_()
        self.state[THETA] = 3.0

    @rule
    def step(self, action: Tensor, rng: Generator | None = None) -> Outcome:
        x, velocity, theta, spin = unpack(self.state)
        force = clip(float(action[0]), -self.max_force, self.max_force)
        sin, cos = math.sin(theta), math.cos(theta)
        per_mass, moment = 1 / (self.cart_mass + self.pole_mass), self.pole_mass * self.half_length
        friction = math.copysign(self.cart_friction, velocity) if velocity else 0.0
        push = (force + moment * spin * spin * sin - friction) * per_mass
        inertia = self.half_length * (4 / 3 - self.pole_mass * per_mass * cos * cos)
        angular = (GRAVITY * sin - cos * push - self.pole_friction / moment * spin) / inertia
        x, velocity = x + DT * velocity, velocity + DT * (push - moment * per_mass * cos * angular)
        theta, spin = wrap(theta + DT * spin, math.tau), spin + DT * angular
        bump = abs(x) > self.track
        if bump:
            x, velocity = math.copysign(self.track, x), -self.rebound * velocity
        self.state[X], self.state[X_DOT], self.state[THETA], self.state[THETA_DOT] = x, velocity, theta, spin
        goal = abs(theta) < 0.133 * math.pi and abs(spin) < 2
        reward = 1.0 * goal - 1.0 * (abs(theta) > 0.8 * math.pi) - 4.0 * bump - 3.0 * (abs(spin) > 10)
        return Outcome(reward, goal=goal, bump=bump)

    def training_score(self, steps: float, trials: float, goals: float, mean_return: float) -> float:
        return goals / steps

    def judge(self, episodes: list[Episode]) -> dict[str, Any]:
        """The share of samples in the +1 region."""
        (episode,) = episodes
        score = float(episode.goal.mean())
        return {"score": score, "solved": bool(score >= 0.8 and not episode.bump.any())}

    def plot(self, figure: Any, episode: Episode, noisy: Iterable[Episode]) -> None:
        """Kimura's Figs 7 and 8: 20 s of the greedy motion, and the force along its path in the pole's plane."""
        (over_time, plane, below), shown = figure.subplot_mosaic("ab;cb").values(), round(20 / DT)
        states, force = episode.states[:-1][:shown], episode.actions[:shown, 0]
        t = np.arange(len(states)) * DT
        over_time.plot(t, states[:, X], label="x (m)")
        over_time.plot(*broken_at_wraps(t, states[:, THETA]), label="θ (rad)")
        plot_actions(below, Episode._make(rows[:shown] for rows in episode), DT, 1.5, ["force (N)"])
        below.set(xlabel="time (s)")
        below.sharex(over_time)
        for axes in over_time, below:
            axes.legend(frameon=False, ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1))
        plane.plot(*broken_at_wraps(states[:, THETA_DOT], states[:, THETA])[::-1], color="0.7", lw=0.5, zorder=0)
        limit = np.abs(force).max()
        dots = plane.scatter(*states[:, [THETA, THETA_DOT]].T, c=force, s=10, cmap="coolwarm", vmin=-limit, vmax=limit)
        plane.set(xlabel="θ (rad)", ylabel="dθ/dt (rad/s)")
        figure.colorbar(dots, label="force (N)")
