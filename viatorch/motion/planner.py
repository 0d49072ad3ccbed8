"""The trajectory generator: plays minimum-jerk curves from via-point to via-point, a sample at a time."""

import math
from typing import Annotated, Literal

import torch
from torch import Tensor, nn

from viatorch.checks import Count, Finite, Positive, checked, per_item
from viatorch.jit import OUT, Compilable, Constant, Scalar, clip, flat, rule, unpack
from viatorch.kernels import quintic

Drives = Literal["position", "velocity", "acceleration"]
POSITION, VELOCITY, ACCELERATION = range(3)
Dimension = Annotated[int, "dimensions"]
Via = Annotated[Tensor, "via_size"]


class Planner(Compilable):
    """Joins via-points by minimum-jerk curves (Miyamoto et al. 2004, section 2.2), and turns them into actions.

    Args:
        drives: what the action is: the curve's `position` at the end of each sample, or its mean `velocity` or
            `acceleration` over the sample.
        low, high: limits on the action: one number, or one a dimension. The curve itself may overshoot them.

    `motion` is (3, dimensions): the curve's position, velocity and acceleration now. It starts at rest at zero, or as
    near zero as the limits of a position allow. Once it has arrived, it holds its position until the next via-point;
    or, if it drives the acceleration, that is zero.
    """

    @checked
    def __init__(
        self,
        dimensions: Count,
        dt: Positive,
        *,
        drives: Drives = "position",
        low: float | list[float] | None = None,
        high: float | list[float] | None = None,
    ) -> None:
        low, high = -math.inf if low is None else low, math.inf if high is None else high
        super().__init__()
        self.dimensions, self.dt, self.order = dimensions, dt, ("position", "velocity", "acceleration").index(drives)
        self.low = Constant(torch.tensor(per_item("low", low, dimensions), dtype=torch.float64))
        self.high = Constant(self.low.new_tensor(per_item("high", high, dimensions)))
        if not (self.low < self.high).all():
            raise ValueError(f"high should be above low, not {high} against {low}")
        self.motion = nn.Buffer(self.low.new_zeros(3, dimensions))
        self.curve = nn.Buffer(self.low.new_zeros(dimensions, 6))  # x0, v0, a0, c3, c4, c5
        self.tentative = nn.Buffer(self.low.new_zeros(dimensions))  # the position of the via-point after the next
        self.played, self.length, self.via_size = Scalar(0), Scalar(0), dimensions + 1  # the first two in samples

    @rule
    def reset(self) -> None:
        flat(self.motion).zero_()
        if self.order == POSITION:
            self.motion[POSITION].clamp_(self.low, self.high)
        self.played = self.length = 0

    @rule
    def arrived(self) -> bool:
        """Whether the segment is played out, so that a new via-point is due."""
        return self.played >= self.length

    @rule
    def begin(self, duration: Finite) -> float:
        """Start a segment, and return its duration rounded to whole samples. Then `aim` each dimension."""
        self.played, self.length = 0, round(min(duration / self.dt, 2.0**53)) if duration > self.dt else 1
        return self.length * self.dt

    @rule
    def aim(self, i: Dimension, distance: Finite, velocity: Finite, acceleration: Finite) -> None:
        """End the segment, in dimension `i`, this far from here and with this velocity and acceleration."""
        x0, v0, a0 = unpack(self.motion[:, i])
        c3, c4, c5 = quintic.coefficients(distance, v0, a0, velocity, acceleration, self.length * self.dt)
        curve = self.curve[i]
        curve[0], curve[1], curve[2], curve[3], curve[4], curve[5] = x0, v0, a0, c3, c4, c5

    @rule
    def glide(self, i: Dimension, acceleration: Finite) -> None:
        """`aim` at a via-point with nothing fixed beyond it, placed so that the curve arrives with this acceleration.

        The least jerk then has no jerk or snap at the via-point. The acceleration moves straight from its present
        value to the new one, with a gap that shrinks as the cube of the time left.
        """
        _, v0, a0 = unpack(self.motion[:, i])
        distance, velocity = quintic.glide(v0, a0, acceleration, self.length * self.dt)
        self.aim(i, distance, velocity, acceleration)

    @rule
    def head_for(self, i: Dimension, via: Finite, beyond: Finite, t2: Finite) -> None:
        """`aim` so that the driven quantity ends at `via`: to stay, or as if to go on and stay at `beyond` after t2.

        The derivatives below the driven one are left free, so they take the values with the least jerk: a position is
        a quintic between via-points, a velocity a cubic, and an acceleration a straight line. A `t2` of 0 is to stay.
        """
        self.motion[: self.order, i].zero_()  # they have no effect on the action, and would drift without limit
        (x0, v0, a0), t1 = unpack(self.motion[:, i]), self.length * self.dt
        if self.order == POSITION:
            v1, a1 = quintic.via_point(v0, a0, via - x0, t1, beyond - via, t2) if t2 else (0.0, 0.0)  # eqs 5 and 7
            self.aim(i, via - x0, v1, a1)
        elif self.order == VELOCITY:
            a1 = quintic.via_velocity(v0, a0, via, t1, beyond, t2) if t2 else 0.0
            self.aim(i, quintic.free_distance(v0, a0, via, a1, t1), via, a1)
        else:
            distance, v1 = quintic.ramp(v0, a0, via, t1)
            self.aim(i, distance, v1, via)

    @rule
    def plan(self, via: Via, tentative: Via) -> None:
        """Eqs 4-7: head for one via-point, as if to stop at a second. Each is (mean velocity..., duration)."""
        if tentative[-1] <= 0:
            raise ValueError("tentative should end with a duration above 0")
        t1, t2 = self.begin(float(via[-1])), float(tentative[-1])
        for i in range(self.dimensions):
            here, v0, a0 = unpack(self.motion[:, i])
            there = self._reachable(i, here + t1 * float(via[i]))  # eq. 4
            self.tentative[i] = beyond = self._reachable(i, there + t2 * float(tentative[i]))  # eq. 6
            velocity, acceleration = quintic.via_point(v0, a0, there - here, t1, beyond - there, t2)
            self.aim(i, there - here, velocity, acceleration)

    @rule
    def advance(self, action: Annotated[Tensor, "dimensions", OUT]) -> bool:
        """Play one sample into `action`. Returns whether it had to be clipped."""
        if self.arrived():
            self._hold()
        self.played += 1
        t, clipped = self.played * self.dt, False
        for i in range(self.dimensions):
            x0, v0, a0, c3, c4, c5 = unpack(self.curve[i])
            x = quintic.derivative(POSITION, t, x0, v0, a0, c3, c4, c5)
            v = quintic.derivative(VELOCITY, t, x0, v0, a0, c3, c4, c5)
            if self.order == POSITION:
                wanted = x
            else:
                wanted = ((x if self.order == VELOCITY else v) - float(self.motion[self.order - 1, i])) / self.dt
            action[i] = allowed = clip(wanted, float(self.low[i]), float(self.high[i]))
            clipped |= allowed != wanted
            self.motion[POSITION, i], self.motion[VELOCITY, i] = x, v
            self.motion[ACCELERATION, i] = quintic.derivative(ACCELERATION, t, x0, v0, a0, c3, c4, c5)
        return clipped

    @rule
    def _hold(self) -> None:
        """One sample with no via-point to head for. Past its end, a quintic would run away."""
        self.played, self.length = 0, 1
        flat(self.curve).zero_()
        self.curve[:, POSITION].copy_(self.motion[POSITION])
        if self.order == ACCELERATION:
            self.curve[:, VELOCITY].copy_(self.motion[VELOCITY])

    @rule
    def _reachable(self, i: int, position: float) -> float:
        """The nearest position that the action's limits allow."""
        return clip(position, float(self.low[i]), float(self.high[i])) if self.order == POSITION else position
