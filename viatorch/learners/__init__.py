"""Critics, actors and local controllers: the TD and LMS rules."""

from viatorch.learners.actor import PerturbedActor, ViaPointActor
from viatorch.learners.box_actor_critic import BoxActorCritic
from viatorch.learners.box_critic import BoxCritic
from viatorch.learners.box_features import BoxFeatures
from viatorch.learners.chain import ViaPointChain
from viatorch.learners.chain_optimizer import ChainOptimizer
from viatorch.learners.critic import TDCritic
from viatorch.learners.local_actor_critic import LocalActorCritic
from viatorch.learners.local_features import LocalFeatures
from viatorch.learners.local_linear import LocalLinearGaussian
from viatorch.learners.local_models import LocalModels
from viatorch.learners.model import QuadraticModel

__all__ = [
    "BoxActorCritic",
    "BoxCritic",
    "BoxFeatures",
    "ChainOptimizer",
    "LocalActorCritic",
    "LocalFeatures",
    "LocalLinearGaussian",
    "LocalModels",
    "PerturbedActor",
    "QuadraticModel",
    "TDCritic",
    "ViaPointActor",
    "ViaPointChain",
]
