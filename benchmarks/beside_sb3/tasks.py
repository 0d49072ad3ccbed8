"""The four tasks, and how a policy of anyone's is judged on them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

from viatorch.plants import Episode

TEST_SEED = 10**6  # of the first test episode: everyone gets the same starts


@dataclass(frozen=True)
class Task:
    title: str
    id: str
    score_name: str
    episodes: int = 1  # in a check during training
    final_episodes: int = 1
    training_horizon: int | None = None
    solvable: bool = True  # whether it has a threshold


TASKS = {
    "miyamoto": Task("Miyamoto's plant", "viatorch/MiyamotoSwingUp-v0", "t_up (s)"),
    "kimura": Task("Kimura's plant", "viatorch/KimuraSwingUp-v0", "occupancy", training_horizon=500),
    "pendulum": Task("Pendulum-v1", "Pendulum-v1", "mean return", 20, 200, solvable=False),
    "mountain_car": Task("MountainCarContinuous-v0", "MountainCarContinuous-v0", "mean return", 20, 200),
}


class Training(gym.Wrapper):
    """Counts plant steps, and ends an episode at a bump."""

    def __init__(self, task: Task) -> None:
        super().__init__(gym.make(task.id, task.training_horizon))
        self.steps = 0

    def step(self, action: np.ndarray) -> tuple:
        self.steps += 1
        seen, reward, terminated, truncated, info = self.env.step(action)
        return seen, reward, terminated or info.get("bump", False), truncated, info


class Recorder(gym.Wrapper):
    """Keeps one episode as the plant saw it, whatever wraps this."""

    def reset(self, **options: Any) -> tuple:
        seen, info = self.env.reset(**options)
        self.states, self.rows = [seen], []
        return seen, info

    def step(self, action: np.ndarray) -> tuple:
        seen, reward, terminated, truncated, info = self.env.step(action)
        self.states.append(seen)
        self.rows.append((np.array(action, float), reward, info.get("goal", False), info.get("bump", False)))
        return seen, reward, terminated, truncated, info

    def episode(self) -> Episode:
        columns, count = map(np.array, zip(*self.rows, strict=True)), len(self.rows)
        return Episode(np.array(self.states), *columns, np.zeros(count, bool), np.zeros((count, 2)))


def judge(recorders: list[Recorder]) -> dict[str, Any]:
    """What the plant's own `judge` says. On the others: the mean return, and how much the action changes a step."""
    env, episodes = recorders[0], [recorder.episode() for recorder in recorders]
    motion = {"states": episodes[0].states.tolist(), "actions": episodes[0].actions[:, 0].tolist()}
    if hasattr(env.unwrapped, "plant"):
        return env.unwrapped.plant.judge(episodes) | motion
    score, threshold = float(np.mean([e.rewards.sum() for e in episodes])), env.unwrapped.spec.reward_threshold
    changes = np.concatenate([np.diff(e.actions[:, 0], prepend=0.0) for e in episodes])
    jerks = {"rms_change": float(np.sqrt(np.mean(changes**2))), "peak_change": float(abs(changes).max())}
    return {"score": score, "solved": threshold is not None and score >= threshold} | jerks | motion


def test_model(model: Any, task: Task, view: Callable[[gym.Env], gym.Env], episodes: int) -> dict[str, Any]:
    """Noise-free episodes of an SB3 model, all in step, so that its network runs on batches."""
    recorders = [Recorder(gym.make(task.id, disable_env_checker=True)) for _ in range(episodes)]
    running = {env: env.reset(seed=TEST_SEED + i)[0] for i, env in enumerate(map(view, recorders))}
    while running:
        actions = model.predict(np.array(list(running.values())), deterministic=True)[0]
        results = {env: env.step(action) for env, action in zip(running, actions, strict=True)}
        running = {env: seen for env, (seen, _, *ends, _) in results.items() if not any(ends)}
    return judge(recorders)


def test_controller(control: Any, task: Task) -> dict[str, Any]:
    """The same of one of our agents."""
    recorders = [Recorder(gym.make(task.id)) for _ in range(task.final_episodes)]
    for i, env in enumerate(recorders):
        control.reset()
        seen, ends = env.reset(seed=TEST_SEED + i)[0], [False]
        while not any(ends):
            seen, _, *ends, _ = env.step(control(seen))
    return judge(recorders)
