"""How each task is shown to Stable-Baselines3: its observations, its actions and its reward."""

import math
from typing import Any

import gymnasium as gym
import numpy as np

from viatorch.envs import ViaPointAction

HOLD = 4  # samples an action on the cart-poles
CAR_HOLD = 15  # and on the mountain car

NEAR_GOAL = np.array([2.0, 2.0, 0.2, 1.0])  # at this distance from the goal, the action has 76% of its size


class Hold(gym.Wrapper):
    """Repeat an action from [-1, 1], scaled to the inner space, and sum the rewards."""

    def __init__(self, env: gym.Env, samples: int) -> None:
        super().__init__(env)
        self.samples, self.action_space = samples, gym.spaces.Box(-1.0, 1.0, (1,))

    def step(self, action: np.ndarray) -> tuple:
        total, scaled = 0.0, action * self.env.action_space.high
        for _ in range(self.samples):
            seen, reward, terminated, truncated, info = self.env.step(scaled)
            total += reward
            if terminated or truncated:
                break
        return seen, total, terminated, truncated, info


class SwingUp(gym.Wrapper):
    """A cart-pole with features of about unit size, and a reward of (1 + cos theta) / 2 for every `HOLD` samples."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (5,))

    def reset(self, **options: Any) -> tuple:
        state, info = self.env.reset(**options)
        return features(state), info

    def step(self, action: np.ndarray) -> tuple:
        state, _, *rest = self.env.step(action)
        return features(state), (1 + math.cos(state[2])) / 2 / HOLD, *rest


class Informed(gym.Wrapper):
    """A cart-pole with what our recipes are told of it. It goes around a `Hold`, and sees the raw state.

    Mirror: states with a negative angle are reflected, and so is the action. Goal: the action fades to nothing as the
    state nears upright, at rest, in the middle. Limits: as `via_point_fast`, where they are given.
    """

    def __init__(self, env: gym.Env, action_limit: float = math.inf, speed_limit: float = math.inf) -> None:
        super().__init__(env)
        self.observation_space, self.speed_limit = gym.spaces.Box(-np.inf, np.inf, (5,)), speed_limit
        spec = env.unwrapped.plant.spec
        self.full, self.interval = spec.action_high[0], HOLD * spec.dt
        self.action_limit = min(action_limit, self.full)

    def reset(self, **options: Any) -> tuple:
        state, info = self.env.reset(**options)
        return self.fold(state), info

    def step(self, action: np.ndarray) -> tuple:
        distance = float(np.linalg.norm(self.state / NEAR_GOAL))
        wanted = self.side * float(action[0]) * self.action_limit * math.tanh(distance)
        low, high = ((limit - self.state[1]) / self.interval for limit in (-self.speed_limit, self.speed_limit))
        state, _, *rest = self.env.step(np.array([min(max(wanted, low), high) / self.full]))
        return self.fold(state), (1 + math.cos(state[2])) / 2 - 0.0012 * state[0] ** 2, *rest

    def fold(self, state: np.ndarray) -> np.ndarray:
        self.state, self.side = state, math.copysign(1, state[2])
        return features(self.side * state)


def features(state: np.ndarray) -> np.ndarray:
    x, velocity, theta, spin = state.tolist()
    return np.array([math.cos(theta), math.sin(theta), spin / 5, x, velocity / 2], np.float32)


def held(env: gym.Env) -> gym.Env:
    return Hold(SwingUp(env), HOLD)


def informed_miyamoto(env: gym.Env) -> gym.Env:
    return Informed(Hold(env, HOLD), action_limit=10, speed_limit=2.5)


def informed_kimura(env: gym.Env) -> gym.Env:
    return Informed(Hold(env, HOLD))


def via_points(env: gym.Env) -> gym.Env:
    return ViaPointAction(SwingUp(env), drives="acceleration", min_duration=HOLD - 2, max_duration=HOLD + 2)


def discounted_via_points(env: gym.Env) -> gym.Env:
    """The discount comes to SAC's default for every `HOLD` samples, as plain SAC has it."""
    return ViaPointAction(SwingUp(env), drives="acceleration", min_duration=4, max_duration=8, gamma=0.99 ** (1 / HOLD))


def even_via_points(env: gym.Env) -> gym.Env:
    return ViaPointAction(SwingUp(env), drives="acceleration", min_duration=HOLD, max_duration=HOLD)


def held_car(env: gym.Env) -> gym.Env:
    return Hold(env, CAR_HOLD)


def via_point_car(env: gym.Env) -> gym.Env:
    return ViaPointAction(env, min_duration=CAR_HOLD - 10, max_duration=CAR_HOLD + 10)


def as_it_is(env: gym.Env) -> gym.Env:
    return env
