"""Critics, actors and local controllers: the TD and LMS rules."""

from viatorch.learners.actor import PerturbedActor, ViaPointActor
from viatorch.learners.box_critic import BoxCritic
from viatorch.learners.critic import TDCritic
from viatorch.learners.local_linear import LocalLinearGaussian

__all__ = [
    "BoxCritic",
    "LocalLinearGaussian",
    "PerturbedActor",
    "TDCritic",
    "ViaPointActor",
]
