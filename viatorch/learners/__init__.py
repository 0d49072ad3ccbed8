"""Critics, actors and local controllers: the TD and LMS rules."""

from viatorch.learners.auto.learner import SegmentLearner
from viatorch.learners.auto.parts import SegmentActor, SegmentCritic, SegmentModel
from viatorch.learners.auto.search import ViaPointSearch
from viatorch.learners.kimura.box_critic import BoxCritic
from viatorch.learners.kimura.local_linear import LocalLinearGaussian
from viatorch.learners.miyamoto.actor import PerturbedActor, ViaPointActor
from viatorch.learners.miyamoto.critic import TDCritic
from viatorch.learners.model_based.chain import ViaPointChain
from viatorch.learners.model_based.chain_optimizer import ChainOptimizer
from viatorch.learners.model_based.model import QuadraticModel
from viatorch.learners.replay.box_actor_critic import BoxActorCritic
from viatorch.learners.replay.box_features import BoxFeatures
from viatorch.learners.replay.local_actor_critic import LocalActorCritic
from viatorch.learners.replay.local_features import LocalFeatures
from viatorch.learners.replay.local_models import LocalModels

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
    "SegmentActor",
    "SegmentCritic",
    "SegmentLearner",
    "SegmentModel",
    "TDCritic",
    "ViaPointActor",
    "ViaPointChain",
    "ViaPointSearch",
]
