"""Replay buffers that make Stable-Baselines3's SAC and TD3 discount each action by `info["discount"]`.

    SAC("MlpPolicy", ViaPointAction(env, gamma=0.99), replay_buffer_class=DiscountBuffer)

The wrapper's `gamma` then takes the place of the learner's. Nothing else in viatorch imports this module.
"""

from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.buffers import DictReplayBuffer, ReplayBuffer
from stable_baselines3.her import HerReplayBuffer


class DiscountBuffer(ReplayBuffer):
    """For a Box of observations. The discount is kept as one more column of the action, so it is sampled with it."""

    def __init__(self, buffer_size: int, observation_space: Any, action_space: Any, *args: Any, **options: Any) -> None:
        if isinstance(observation_space, spaces.Dict) != isinstance(self, DictReplayBuffer):
            raise ValueError(
                "DiscountBuffer goes with flat observations, and DictDiscountBuffer and HerDiscountBuffer with a Dict, "
                f"from ViaPointAction(flatten=False): not {type(self).__name__} with {observation_space}"
            )
        wider = spaces.Box(-np.inf, np.inf, (spaces.flatdim(action_space) + 1,))
        super().__init__(buffer_size, observation_space, wider, *args, **options)

    def add(self, obs: Any, next_obs: Any, action: Any, reward: Any, done: Any, infos: list[dict[str, Any]]) -> None:
        discounts = [info.get("discount", 1) for info in infos]
        if max(discounts) >= 1:
            raise ValueError(
                "info['discount'] should be below 1: wrap the environment in ViaPointAction, with a gamma such as "
                "0.99, which takes the place of the learner's"
            )
        super().add(obs, next_obs, np.c_[action.reshape(len(infos), -1), discounts], reward, done, infos)

    def sample(self, batch_size: int, env: Any = None) -> Any:
        batch = super().sample(batch_size, env)
        return batch._replace(actions=batch.actions[:, :-1], discounts=batch.actions[:, -1:])


class DictDiscountBuffer(DiscountBuffer, DictReplayBuffer):  # type: ignore[misc]
    """For a Dict of observations, from `ViaPointAction(flatten=False)`."""


class HerDiscountBuffer(DiscountBuffer, HerReplayBuffer):  # type: ignore[misc]
    """Hindsight replay. It keeps each `info`, from which the wrapper finds an action's reward for a new goal."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **{"copy_info_dict": True} | options)
