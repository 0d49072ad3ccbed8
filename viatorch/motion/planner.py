"""The trajectory generator: plays minimum-jerk curves from via-point to via-point, a sample at a time."""

import math
from typing import Literal

import torch
from torch import Tensor, nn

from viatorch.checks import Count, Positive, checked, per_item
from viatorch.jit import Compilable, clip, rule
from viatorch.kernels import quintic

Drives = Literal["position", "velocity", "acceleration"]
POSITION, VELOCITY, ACCELERATION = range(3)


class Planner(Compilable):
    """Joins via-points by minimum-jerk curves (Miyamoto et al. 2004, section 2.2), and turns them into actions.

    Args:
        drives: what the action is: the curve's `position` at the end of each sample, or its mean `velocity` or
            `acceleration` over the sample.
        low, high: limits on the action: one number, or one a dimension. The curve itself may overshoot them.

    `motion` is (3, dimensions): the curve's position, velocity and acceleration now. It starts at rest at zero, or as
    near zero as the limits of a position allow.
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
        self.low = nn.Buffer(torch.tensor(per_item("low", low, dimensions), dtype=torch.float64))
        self.high = nn.Buffer(self.low.new_tensor(per_item("high", high, dimensions)))
        if not (self.low < self.high).all():
            raise ValueError(f"high should be above low, not {high} against {low}")
        self.motion = nn.Buffer(self.low.new_zeros(3, dimensions))
        self.curve = nn.Buffer(self.low.new_zeros(dimensions, 6))  # x0, v0, a0, c3, c4, c5
        self.tentative = nn.Buffer(self.low.new_zeros(dimensions))  # the position of the via-point after the next
        self.clock = nn.Buffer(torch.zeros(2, dtype=torch.long))  # samples played, and the segment's length

    @rule
    def reset(self) -> None:
        for i in range(self.dimensions):
            self.motion[POSITION, i] = self.reachable(i, 0.0)
            self.motion[VELOCITY, i] = self.motion[ACCELERATION, i] = 0.0
        self.clock.zero_()

    @rule
    def arrived(self) -> bool:
        """Whether the segment is played out, so that a new via-point is due."""
        return int(self.clock[0]) >= int(self.clock[1])

    @rule
    def reachable(self, i: int, position: float) -> float:
        """The nearest position that the action's limits allow."""
        return clip(position, float(self.low[i]), float(self.high[i])) if self.order == POSITION else position

    @rule
    def begin(self, duration: float) -> float:
        """Start a segment, and return its duration rounded to whole samples. Then `aim` each dimension."""
        self.clock[0] = 0
        self.clock[1] = round(duration / self.dt) if duration > self.dt else 1
        return int(self.clock[1]) * self.dt

    @rule
    def aim(self, i: int, distance: float, velocity: float, acceleration: float) -> None:
        """End the segment, in dimension `i`, this far from here and with this velocity and acceleration."""
        x0, v0, a0 = float(self.motion[0, i]), float(self.motion[1, i]), float(self.motion[2, i])
        c3, c4, c5 = quintic.coefficients(distance, v0, a0, velocity, acceleration, int(self.clock[1]) * self.dt)
        curve = self.curve[i]
        curve[0], curve[1], curve[2], curve[3], curve[4], curve[5] = x0, v0, a0, c3, c4, c5

    @rule
    def glide(self, i: int, acceleration: float) -> None:
        """`aim` at a via-point with nothing fixed beyond it, placed so that the curve arrives with this acceleration.

        The least jerk then has no jerk or snap at the via-point. The acceleration moves straight from its present
        value to the new one, with a gap that shrinks as the cube of the time left.
        """
        t, v0, a0 = int(self.clock[1]) * self.dt, float(self.motion[VELOCITY, i]), float(self.motion[ACCELERATION, i])
        distance, velocity = quintic.glide(v0, a0, acceleration, t)
        self.aim(i, distance, velocity, acceleration)

    @rule
    def head_for(self, i: int, via: float, beyond: float, t2: float) -> None:
        """`aim` so that the driven quantity ends at `via`: to stay, or as if to go on and stay at `beyond` after t2.

        The derivatives below the driven one are left free, so they take the values with the least jerk: a position is
        a quintic between via-points, a velocity a cubic, and an acceleration a straight line. A `t2` of 0 is to stay.
        """
        for free in range(self.order):
            self.motion[free, i] = 0.0  # it has no effect on the action, and would drift without limit
        x0, v0, a0 = float(self.motion[POSITION, i]), float(self.motion[VELOCITY, i]), float(self.motion[2, i])
        t1 = int(self.clock[1]) * self.dt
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
    def plan(self, via: Tensor, tentative: Tensor) -> None:
        """Eqs 4-7: head for one via-point, as if to stop at a second. Each is (mean velocity..., duration)."""
        t1, t2 = self.begin(float(via[self.dimensions])), float(tentative[self.dimensions])
        for i in range(self.dimensions):
            here = float(self.motion[POSITION, i])
            there = self.reachable(i, here + t1 * float(via[i]))  # eq. 4
            self.tentative[i] = beyond = self.reachable(i, there + t2 * float(tentative[i]))  # eq. 6
            v0, a0 = float(self.motion[VELOCITY, i]), float(self.motion[ACCELERATION, i])
            velocity, acceleration = quintic.via_point(v0, a0, there - here, t1, beyond - there, t2)
            self.aim(i, there - here, velocity, acceleration)

    @rule
    def advance(self, action: Tensor) -> bool:
        """Play one sample into `action`. Returns whether it had to be clipped."""
        self.clock[0] += 1
        t, clipped = int(self.clock[0]) * self.dt, False
        for i in range(self.dimensions):
            c = self.curve[i]
            x0, v0, a0, c3, c4, c5 = float(c[0]), float(c[1]), float(c[2]), float(c[3]), float(c[4]), float(c[5])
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
