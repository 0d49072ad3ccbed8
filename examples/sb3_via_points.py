"""Train Stable-Baselines3's PPO on the mountain car through ViaPointAction: python examples/sb3_via_points.py

It needs the sb3 extra. Random via-points push the same way for long enough to reach the flag; random steps seldom do.
"""

import gymnasium as gym
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

from viatorch.envs import ViaPointAction


def make_env() -> gym.Env:
    return ViaPointAction(gym.make("MountainCarContinuous-v0"), min_duration=5, max_duration=25)


def main(decisions: int = 4096) -> float:
    """Returns the mean return of 10 noise-free episodes. Standing still earns 0, and the flag 100 less the fuel."""
    model = PPO("MlpPolicy", make_env(), n_steps=512, seed=0, device="cpu").learn(decisions)
    score = float(evaluate_policy(model, Monitor(make_env()), n_eval_episodes=10)[0])
    print(f"mean return {score:.1f} after {model.num_timesteps:,} via-points")
    return score


if __name__ == "__main__":
    torch.set_num_threads(1)
    main()
