"""`online` in a hand-written loop beside `train`: what each learns, and the time of a `step`.

python benchmarks/online.py [SEEDS [AGENT ...]]
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from omegaconf import OmegaConf

import viatorch
import viatorch.envs
from viatorch.experiment.tables import table

PENDULUM, MIYAMOTO = "Pendulum-v1", "viatorch/MiyamotoSwingUp-v0"


def on_the_cart_pole(agent: str, most: float) -> dict[str, Any]:
    """What was tuned on Miyamoto's plant, and what an environment does not say of it."""
    tuned = OmegaConf.to_container(OmegaConf.load(Path(__file__).parents[1] / f"conf/tuned/cart_pole/{agent}.yaml"))
    spec = viatorch.plants.MiyamotoCartPole().spec
    plant = {"low": spec.low, "high": spec.high, "period": spec.period, "action_low": -most, "action_high": most}
    keys = {f"agent.{key}": value for key, value in tuned["agent"].items()}
    return {"overrides": keys | {f"env.{key}": value for key, value in (plant | {"dt": spec.dt}).items()}}


JOBS: dict[str, tuple[str, int, dict[str, Any]]] = {  # the environment, the steps and the options
    "via_point": (MIYAMOTO, 1_500_000, on_the_cart_pole("via_point", 1000)),
    "via_point_smooth": (MIYAMOTO, 8000, on_the_cart_pole("via_point_smooth", 15)),
    "kimura": (PENDULUM, 100_000, {"preset": "pendulum"}),
    "kimura_fast": (PENDULUM, 50_000, {"preset": "pendulum"}),
    "via_point_fast": (PENDULUM, 50_000, {"preset": "pendulum"}),
    "via_point_auto": (PENDULUM, 4000, {}),
}


def score(agent: viatorch.Agent, name: str) -> float:
    """The mean return of 20 noise-free episodes, from starts that are the same for all."""
    env, control, total = gym.make(name), agent.controller(), 0.0
    for seed in range(20):
        (seen, _), ends = env.reset(seed=10**6 + seed), [False]
        control.reset()
        while not any(ends):
            seen, reward, *ends, _ = env.step(control(seen))
            total += float(reward)
    return total / 20


def learn_online(agent: str, seed: int, folder: str) -> tuple[viatorch.Agent, list[float]]:
    """Returns the agent, and the CPU time of each `step`, in µs."""
    (name, steps, options), times = JOBS[agent], list[float]()
    env = gym.make(name)
    spaces = env.observation_space, env.action_space
    with viatorch.online(*spaces, agent, seed=seed, folder=folder, figures=False, **options) as learner:
        action = learner.reset(env.reset(seed=seed)[0])
        for _ in range(steps):
            seen, reward, terminated, truncated, _ = env.step(action)
            started = time.thread_time()
            action = learner.step(seen, reward, terminated, truncated)
            times.append((time.thread_time() - started) * 1e6)
            if terminated or truncated:
                action = learner.reset(env.reset()[0])
    return learner.agent, times


def main(count: str = "5", *agents: str) -> None:
    torch.set_num_threads(1)
    rows = []
    for agent in agents or JOBS:
        (name, steps, options), scores, times = JOBS[agent], {"train": list[float](), "online": list[float]()}, []
        for seed in range(1000, 1000 + int(count)):
            trained = viatorch.train(gym.make(name), agent, seed=seed, steps=steps, checks=False, **options).agent
            with tempfile.TemporaryDirectory() as folder:
                learned, took = learn_online(agent, seed, folder)
            scores["train"].append(score(trained, name))
            scores["online"].append(score(learned, name))
            times.append(took)
        spread = [f"{statistics.median(s):.3g} ({min(s):.3g} to {max(s):.3g})" for s in scores.values()]
        first = max(took[0] for took in times)
        rows.append([agent, steps, *spread, float(np.mean(times)), float(np.percentile(times, 99)), first])
    print(table(["agent", "steps", "train", "online", "step, mean (µs)", "99th percentile", "slowest first"], rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
