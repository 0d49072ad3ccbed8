"""`online` and `via_point_auto` on a small plant and a large one: python benchmarks/control.py"""

import time
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3 import SAC
from timing import Row, show

import viatorch

SIZES = {"via_point": (2, 5), "via_point_fast": (2, 8), "kimura": (2, 5), "kimura_fast": (2, 5)}  # observations


class Drift(gym.Env):
    """A cheap linear plant, to be held at its origin."""

    def __init__(self, features: int, actions: int) -> None:
        self.observation_space = gym.spaces.Box(-2, 2, (features,), np.float64)
        self.action_space = gym.spaces.Box(-1, 1, (actions,))
        self.gain = np.random.default_rng(1000).normal(0, 0.1, (features, actions))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, ...]:
        super().reset(seed=seed)
        self.state, self.age = self.np_random.uniform(-1, 1, len(self.gain)), 0
        return self.state, {}

    def step(self, action: np.ndarray) -> tuple[Any, ...]:
        self.state, self.age = (0.98 * self.state + self.gain @ action).clip(-2, 2), self.age + 1
        return self.state, -float(self.state @ self.state), False, self.age == 100, {}


def times_of(env: gym.Env, reset: Callable[..., Any], step: Callable[..., Any], steps: int) -> np.ndarray:
    """The CPU time of each `step`, which gets all but `info`. `reset` gives an episode's first action."""
    action, times = reset(env.reset(seed=1000)[0]), np.empty(steps)
    for i in range(steps):
        *outcome, _ = env.step(action)
        started = time.thread_time()
        action = step(*outcome)
        times[i] = time.thread_time() - started
        if outcome[-1]:
            action = reset(env.reset()[0])
    return times


def driven(env: gym.Env, control: Callable[..., Any], reset: Callable[[], Any] = lambda: None) -> np.ndarray:
    return times_of(env, lambda seen: reset() or control(seen), lambda seen, *_: control(seen), 500)


def online_rows(agent: str, features: int) -> Iterator[Row]:
    env, name = Drift(features, 1 + features // 4), f"`online`, `{agent}`, {features} observations"
    with viatorch.online(env.observation_space, env.action_space, agent, seed=1000) as learner:
        times = times_of(env, learner.reset, learner.step, 20_000)
    yield f"{name}: a step, mean", times.mean(), "the limit", 20e-6
    yield f"{name}: 99th percentile", np.percentile(times, 99), "the limit", 100e-6


def auto_rows(features: int, actions: int) -> Iterator[Row]:
    env, name = Drift(features, actions), f"`via_point_auto`, {features} observations"
    sac, started = SAC("MlpPolicy", env, seed=1000, device="cpu").learn(200), time.process_time()
    sac.learn(200, reset_num_timesteps=False)
    theirs = (time.process_time() - started) / 200
    trained = viatorch.train(env, "via_point_auto", seed=1000, steps=1000, checks=False)
    yield f"{name}: a plant step of training", trained.summary["cpu_seconds"] / 1000, "SB3's SAC", theirs
    with viatorch.online(env.observation_space, env.action_space, trained.agent, seed=1000) as learner:
        times = times_of(env, learner.reset, learner.step, 300)
    yield f"{name}: `online`, 99th percentile", np.percentile(times, 99), "the limit", 2e-3
    full, quick = trained.agent.controller(), trained.agent.controller(search=False)
    yield (
        f"{name}: `controller()`, 99th percentile",
        np.percentile(driven(env, full, full.reset), 99),
        "the limit",
        2e-3,
    )
    theirs = driven(env, lambda seen: sac.predict(seen, deterministic=True)[0]).mean()
    yield f"{name}: `controller(search=False)`, mean", driven(env, quick, quick.reset).mean(), "SAC's `predict`", theirs


def rows() -> Iterator[Row]:
    for agent, sizes in SIZES.items():
        for features in sizes:
            yield from online_rows(agent, features)
    for features, actions in (3, 1), (40, 8):
        yield from auto_rows(features, actions)


if __name__ == "__main__":
    show(rows())
