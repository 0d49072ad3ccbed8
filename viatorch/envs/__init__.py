"""Gymnasium in both directions."""

from viatorch.envs.gym_plant import GymPlant

__all__ = ["GymPlant"]
