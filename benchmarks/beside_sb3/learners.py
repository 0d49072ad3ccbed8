"""Who takes part, and how one seed of each is trained."""

import copy
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.logger import Logger

from beside_sb3 import views
from beside_sb3.tasks import TASKS, Training, test_controller, test_model
from viatorch.envs.sb3 import DiscountBuffer
from viatorch.experiment.config import settings_for
from viatorch.experiment.training import make_runs, raise_failures, train_in_memory


@dataclass(frozen=True)
class Peer:
    """An SB3 algorithm, with its defaults except for `options`. It stops at its first success, or at `cap` steps."""

    label: str
    seeds: int
    algorithm: Any
    view: Callable[[gym.Env], gym.Env]
    cap: int
    check_every: int = 625  # decisions; PPO rounds this up to whole rollouts of 2,048
    options: dict[str, Any] = field(default_factory=dict)
    stops: bool = True

    def run(self, task_name: str, seed: int) -> dict[str, Any]:
        task = TASKS[task_name]
        env = Training(task)
        model = self.algorithm("MlpPolicy", self.view(env), seed=seed, device="cpu", **copy.deepcopy(self.options))
        model.set_logger(Logger(None, []))  # the default makes a temporary folder at each call
        test_model(model, task, self.view, 1)  # compiles the plant and the wrapper
        cpu, curve, first = 0.0, [], None
        while env.steps < self.cap and not (self.stops and first):
            started = time.process_time()
            model.learn(self.check_every, reset_num_timesteps=False)
            cpu += time.process_time() - started
            verdict = test_model(model, task, self.view, task.episodes)
            curve.append((env.steps, verdict["score"]))
            first = first or (env.steps if verdict["solved"] else None)
        final = test_model(model, task, self.view, task.final_episodes)
        return {"steps": env.steps, "cpu_seconds": cpu, "curve": curve, "first_success_steps": first} | final


@dataclass(frozen=True)
class Recipe:
    """One of ours, with its defaults. It trains to its full length, and its CPU time is for all of that."""

    label: str
    seeds: int

    def run(self, task_name: str, seed: int) -> dict[str, Any]:
        settings = settings_for(
            self.label, f"env={task_name}", f"seed={seed}", "num_runs=1", "threads=1", "check_share=null"
        )
        (run,) = runs = make_runs(settings, None)
        train_in_memory(settings, runs)
        raise_failures(runs)
        curve = list(zip(run.history["steps"], run.history["score"], strict=True))
        final = test_controller(run.agent.controller(), TASKS[task_name])
        return run.summary() | {"cpu_seconds": run.cpu_seconds, "curve": curve} | final


DISCOUNTS = {"replay_buffer_class": DiscountBuffer}

# RL Baselines3 Zoo, hyperparams/sac.yml. Its lengths are the caps below.
ZOO_PENDULUM = {"learning_rate": 1e-3}
ZOO_CAR = {
    "learning_rate": 3e-4,
    "buffer_size": 50_000,
    "batch_size": 512,
    "ent_coef": 0.1,
    "train_freq": 32,
    "gradient_steps": 32,
    "gamma": 0.9999,
    "tau": 0.01,
    "learning_starts": 0,
    "use_sde": True,
    "policy_kwargs": {"log_std_init": -3.67, "net_arch": [64, 64]},
}

LEARNERS: dict[str, Peer | Recipe] = {
    "miyamoto/via_point_fast": Recipe("via_point_fast", 20),
    "miyamoto/via_point_smooth": Recipe("via_point_smooth", 20),
    "miyamoto/sac": Peer("SAC", 5, SAC, views.held, 100_000),
    "miyamoto/sac_informed": Peer("SAC, informed", 3, SAC, views.informed_miyamoto, 100_000),
    "miyamoto/sac_via_points": Peer("SAC, via-points", 5, SAC, views.discounted_via_points, 100_000, options=DISCOUNTS),
    "miyamoto/ppo": Peer("PPO", 5, PPO, views.held, 1_000_000),
    "miyamoto/ppo_via_points": Peer("PPO, via-points", 5, PPO, views.via_points, 1_000_000),
    "miyamoto/ppo_even_via_points": Peer("PPO, even via-points", 5, PPO, views.even_via_points, 1_000_000),
    "kimura/kimura_fast": Recipe("kimura_fast", 20),
    "kimura/sac": Peer("SAC", 3, SAC, views.held, 100_000),
    "kimura/sac_informed": Peer("SAC, informed", 3, SAC, views.informed_kimura, 100_000),
    "kimura/ppo": Peer("PPO", 3, PPO, views.held, 1_000_000),
    "pendulum/via_point_fast": Recipe("via_point_fast", 5),
    "pendulum/sac": Peer("SAC, RL Zoo", 2, SAC, views.as_it_is, 20_000, 2000, ZOO_PENDULUM, stops=False),
    "mountain_car/via_point_fast": Recipe("via_point_fast", 5),
    "mountain_car/sac": Peer("SAC, RL Zoo", 2, SAC, views.as_it_is, 50_000, 3125, ZOO_CAR, stops=False),
    "mountain_car/ppo": Peer("PPO", 5, PPO, views.as_it_is, 300_000, 10_000),
    "mountain_car/ppo_held": Peer("PPO, held", 5, PPO, views.held_car, 300_000),
    "mountain_car/ppo_via_points": Peer("PPO, via-points", 5, PPO, views.via_point_car, 300_000),
}
