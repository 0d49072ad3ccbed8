"""Learning smooth motor control: via-points, minimum jerk and growing Gaussian networks."""

import importlib
from typing import TYPE_CHECKING, Any

from viatorch.agents import Agent, Controller
from viatorch.jit import Compilable, CompileError, Scalar, inline, rule
from viatorch.layers.agsbf import AGSBF
from viatorch.layers.box_grid import BoxGrid
from viatorch.layers.gaussian_units import UnitLimitError
from viatorch.layers.minimum_jerk import MinimumJerk, MinimumJerkPath
from viatorch.learners import BoxCritic, LocalLinearGaussian, PerturbedActor, TDCritic, ViaPointActor
from viatorch.motion.fastest import fastest
from viatorch.motion.fitting import fit_via_points
from viatorch.motion.planner import Planner
from viatorch.motion.timing import optimize_timing
from viatorch.plants import Outcome, Plant

if TYPE_CHECKING:
    from viatorch.experiment.api import load, train
    from viatorch.experiment.online import online

__all__ = [
    "AGSBF",
    "Agent",
    "BoxCritic",
    "BoxGrid",
    "Compilable",
    "CompileError",
    "Controller",
    "LocalLinearGaussian",
    "MinimumJerk",
    "MinimumJerkPath",
    "Outcome",
    "PerturbedActor",
    "Planner",
    "Plant",
    "Scalar",
    "TDCritic",
    "UnitLimitError",
    "ViaPointActor",
    "fastest",
    "fit_via_points",
    "inline",
    "load",
    "online",
    "optimize_timing",
    "rule",
    "train",
]


def __getattr__(name: str) -> Any:
    """`load`, `online` and `train` bring in Hydra and TensorBoard, which a user of the layers should not pay for."""
    if module := {"load": "api", "online": "online", "train": "api"}.get(name):
        return getattr(importlib.import_module(f"viatorch.experiment.{module}"), name)
    raise AttributeError(f"module 'viatorch' has no attribute {name!r}")
