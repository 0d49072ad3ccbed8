"""Learning smooth motor control: via-points, minimum jerk and growing Gaussian networks."""

from viatorch.layers.minimum_jerk import MinimumJerk, MinimumJerkPath
from viatorch.motion.fitting import fit_via_points
from viatorch.motion.timing import optimize_timing

__all__ = ["MinimumJerk", "MinimumJerkPath", "fit_via_points", "optimize_timing"]
