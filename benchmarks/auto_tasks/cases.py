"""What is run: each case is a task, a length, and what differs from the defaults."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import gymnasium as gym
import numpy as np

from viatorch.plants import KimuraCartPole, MiyamotoCartPole

SUITE = "cartpole-swingup acrobot-swingup pendulum-swingup reacher-hard ball_in_cup-catch finger-spin cheetah-run"
UNSEEN = "walker-walk reacher-easy finger-turn_easy"  # first run after the setting was frozen


@dataclass(frozen=True)
class Case:
    make: Callable[[], Any]
    steps: int
    episodes: int = 1  # of the final test
    seeds: int = 3
    keys: dict[str, Any] = field(default_factory=dict)  # of the agent
    sac: bool = False


class Imperfect(gym.Wrapper):
    """Sensor noise with a standard deviation of 2% of each range, and actions that arrive a step late."""

    def reset(self, **options: Any) -> Any:
        seen, info = self.env.reset(**options)
        self.waiting = np.zeros_like(self.action_space.low)
        return self.noisy(seen), info

    def step(self, action: np.ndarray) -> Any:
        seen, *rest = self.env.step(self.waiting)
        self.waiting = action.copy()
        return self.noisy(seen), *rest

    def noisy(self, seen: np.ndarray) -> np.ndarray:
        return seen + self.np_random.normal(0, 0.02 * (self.observation_space.high - self.observation_space.low))


def control_suite(name: str) -> gym.Env:
    return gym.make(f"shimmy:dm_control/{name}-v0")


def fast_pendulum() -> gym.Env:
    """Five steps for each of Pendulum-v1's, with a fifth of the reward each."""
    env: Any = gym.make("Pendulum-v1", max_episode_steps=1000)
    env.unwrapped.dt /= 5
    return gym.wrappers.TransformReward(env, lambda reward: float(reward) / 5)


def fast_double_pendulum() -> gym.Env:
    """The same for InvertedDoublePendulum-v5, whose step is five of the simulator's."""
    env = gym.make("InvertedDoublePendulum-v5", frame_skip=1, max_episode_steps=5000)
    return gym.wrappers.TransformReward(env, lambda reward: float(reward) / 5)


def _cases() -> dict[str, Case]:
    pendulum, double, reacher, car = (
        functools.partial(gym.make, name)
        for name in ("Pendulum-v1", "InvertedDoublePendulum-v5", "Reacher-v5", "MountainCarContinuous-v0")
    )
    cases = {
        "gym/pendulum": Case(pendulum, 1600, 100),
        "gym/double_pendulum": Case(double, 5000, 10),
        "gym/reacher": Case(reacher, 10_000, 100),
        "gym/mountain_car": Case(car, 10_000, 10),
        "gym/imperfect_pendulum": Case(lambda: Imperfect(pendulum()), 5000, 50),
        "paper/miyamoto": Case(MiyamotoCartPole, 5000, seeds=10),
        "paper/kimura": Case(KimuraCartPole, 10_000, seeds=10),
        "rate/pendulum": Case(fast_pendulum, 8000, 100),
        "rate/double_pendulum": Case(fast_double_pendulum, 25_000, 3),
        "long/pendulum": Case(pendulum, 16_000, 100),
        "long/double_pendulum": Case(double, 50_000, 10),
        "long/reacher": Case(reacher, 100_000, 100),
        "long/cartpole-swingup": Case(functools.partial(control_suite, "cartpole-swingup"), 500_000, 20, seeds=1),
    }
    for group, names in ("suite", SUITE), ("unseen", UNSEEN):
        cases |= {f"{group}/{n}": Case(functools.partial(control_suite, n), 50_000, 20) for n in names.split()}
    for name in "pendulum", "double_pendulum", "reacher":
        same = cases[f"gym/{name}"]
        cases[f"sac/{name}"] = Case(same.make, same.steps, same.episodes, sac=True)
        for interval in 1, 2, 4:
            cases[f"interval/{name}_{interval}"] = Case(
                same.make, same.steps, same.episodes, keys={"interval": interval}
            )
    for name, steps in ("pendulum", 5000), ("double_pendulum", 15_000), ("reacher", 30_000):
        cases[f"sac/{name}_longer"] = replace(cases[f"sac/{name}"], steps=steps, seeds=1)
    for key, value in ("price", 0.0), ("price", 0.05), ("roughness", 0.0), ("roughness", 0.05):
        cases[f"keys/pendulum_{key}_{value}"] = Case(pendulum, 1600, 100, keys={key: value})
    return cases


CASES = _cases()
