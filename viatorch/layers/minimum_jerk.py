"""The smoothest path through via-points, as a differentiable layer."""

from typing import Any

import torch
from torch import Tensor, nn

from viatorch.layers import plain, spline, spline_cpu
from viatorch.layers.arguments import Values, as_leader, as_points, as_tensor, broadcast, expand, require_positive
from viatorch.layers.conditions import ByPoint, Conditions, read_conditions
from viatorch.layers.path import MinimumJerkPath, read_order


class MinimumJerk(nn.Module):
    """The path through `points` that has the least integral of squared jerk (Miyamoto et al. 2004, appendix A).

    It has no parameters. Gradients of any order reach every argument, and batch shapes broadcast.

    Shape:
        - points: (..., N, D), the start, the via-points and the goal
        - durations: (..., N - 1), the time from each point to the next
        - t: (..., M), times since the start
        - output: (..., M, D)
    """

    def forward(self, points: Values, durations: Values, t: Values, order: int = 0) -> Tensor:
        """Position (order 0), velocity, acceleration or jerk (3) of the path that starts and ends at rest."""
        if not isinstance(points, Tensor):  # then the device may be that of t
            points = as_points(points, durations, t)
        if (values := plain.sample(points, durations, t, read_order(order))) is not None:
            return values
        return self.plan(points, durations)(t, order)

    def plan(
        self,
        points: Values,
        durations: Values,
        start_velocity: Values = None,
        start_acceleration: Values = None,
        end_velocity: Values = None,
        end_acceleration: Values = None,
        *,
        velocities: ByPoint = None,
        accelerations: ByPoint = None,
        pauses: ByPoint = None,
        closed: bool = False,
        period: Any = None,
    ) -> MinimumJerkPath:
        """Solve once, to evaluate often. Each velocity and acceleration broadcasts to (..., D).

        Args:
            start_velocity, start_acceleration, end_velocity, end_acceleration: None is zero, and "free" is whatever
                has the least jerk.
            velocities, accelerations: by the index of a point. Those that are not given are free.
            pauses: seconds (...) to stand still, by the index of a point. They add to the duration.
            closed: a smooth loop, with one more duration back to the first point. Its start is free unless given.
            period: of each dimension that is an angle, and None for the others. Angles go the short way.
        """
        ends = start_velocity, start_acceleration, end_velocity, end_acceleration
        if not isinstance(points, Tensor):
            points = as_leader("points", points, durations, ends, velocities, accelerations, pauses)
        if velocities is accelerations is pauses is period is None and closed is False:
            spans = durations if isinstance(durations, Tensor) else as_tensor("durations", durations, points, "points")
            if spline_cpu.is_plain(points, spans) and (planned := plain.plan(points, spans, ends, spline.SHORTEST)):
                path, rows, values, places, moving = planned
                curve, spans, knots, given, times = map(path.tensor, (path.curve, path.spans, rows, values, path.times))
                conditions = Conditions(places, given, moving, {}, False, None)
                return MinimumJerkPath(curve, spans, knots, conditions, points.dtype, times=times, plain=path)
        points = as_points(points)
        durations, count = as_tensor("durations", durations, points, "points"), points.shape[-2]
        segments = count if closed else count - 1
        if durations.shape[-1:] != (segments,):
            whose = f"a loop of {count}" if closed else count
            raise ValueError(
                f"durations should have shape (..., {segments}) for {whose} points, not {tuple(durations.shape)}"
            )
        share = require_positive("durations", durations, "segment", spline.SHORTEST)
        batch = broadcast("durations", durations.shape[:-1], points.shape[:-2])
        knots, conditions = read_conditions(points, batch, ends, velocities, accelerations, pauses, closed, period)
        durations = expand(durations.to(torch.float64, copy=True), (*knots.shape[:-2], segments))
        tied = spline.tie_repeats(knots, durations) if share < spline.BRIEF and knots.requires_grad else knots
        curve = conditions.solve(tied, durations, conditions.given)
        return MinimumJerkPath(curve, durations, knots, conditions, points.dtype)
