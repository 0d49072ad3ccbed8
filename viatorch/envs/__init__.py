"""Gymnasium in both directions. Importing this registers viatorch/MiyamotoSwingUp-v0 and viatorch/KimuraSwingUp-v0."""

from viatorch.envs.gym_plant import GymPlant
from viatorch.envs.plant_env import KimuraSwingUp, MiyamotoSwingUp
from viatorch.envs.via_point_action import ViaPointAction

__all__ = ["GymPlant", "KimuraSwingUp", "MiyamotoSwingUp", "ViaPointAction"]
