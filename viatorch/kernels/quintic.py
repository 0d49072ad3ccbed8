"""The one definition of a minimum-jerk curve (Miyamoto et al. 2004, appendix A).

A segment covers distance `d` in time `duration`, from velocity `v0` and acceleration `a0` to `v1` and `a1`, along
    x(t) = x0 + v0 t + a0 t^2 / 2 + c3 t^3 + c4 t^4 + c5 t^5.
All of it is plain arithmetic, so it serves tensors in the layer and numbers in kernels and rules alike.
"""

from typing import Any

import numpy as np

from viatorch.jit.functions import inline

Value = Any  # a number or a tensor

# Coefficient i adds FACTORS[order, i] * t ** (i - order) to the derivative of that order.
FACTORS = np.array([(1, 1, 0.5, 1, 1, 1), (0, 1, 1, 3, 4, 5), (0, 0, 1, 6, 12, 20), (0, 0, 0, 6, 24, 60)])
RATIOS = 1, 1, 1, 6, 24, 120  # of each derivative at the start, to its coefficient
# The nodes and weights of three-point Gauss-Legendre quadrature on [0, 1]. It is exact for squared jerk, a quartic.
GAUSS = (0.5 - 0.15**0.5, 0.5, 0.5 + 0.15**0.5), (5 / 18, 8 / 18, 5 / 18)
POWERS = (-2.5, -1.5, -0.5, -1.5, -0.5)  # of the duration, in the shares of (d, v0, a0, v1, a1) in the cost's root


@inline
def coefficients(d: Value, v0: Value, a0: Value, v1: Value, a1: Value, duration: Value) -> tuple[Value, Value, Value]:
    """c3, c4 and c5."""
    p = 1 / duration
    c3 = p * ((a1 - 3 * a0) / 2 + p * (10 * d * p - 6 * v0 - 4 * v1))
    c4 = p * p * (1.5 * a0 - a1 + p * (8 * v0 + 7 * v1 - 15 * d * p))
    c5 = p * p * p * ((a1 - a0) / 2 + p * (6 * d * p - 3 * (v0 + v1)))
    return c3, c4, c5


@inline
def pull_back(g3: float, g4: float, g5: float, h: float) -> tuple[float, float, float, float, float]:
    """The transpose of `coefficients`: from gradients in (c3, c4, c5) to gradients in (d, v0, a0, v1, a1)."""
    p = 1 / h
    g3, g4, g5 = g3 * p, g4 * p * p, g5 * p * p * p
    return (
        p * p * (10 * g3 - 15 * g4 + 6 * g5),
        p * (8 * g4 - 6 * g3 - 3 * g5),
        1.5 * (g4 - g3) - g5 / 2,
        p * (7 * g4 - 4 * g3 - 3 * g5),
        (g3 + g5) / 2 - g4,
    )


@inline
def derivative(order: int, t: Value, x0: Value, v0: Value, a0: Value, c3: Value, c4: Value, c5: Value) -> Value:
    """Position (order 0) or one of its first five derivatives, `t` into the segment."""
    if order == 0:
        return x0 + t * (v0 + t * (a0 / 2 + t * (c3 + t * (c4 + t * c5))))
    if order == 1:
        return v0 + t * (a0 + t * (3 * c3 + t * (4 * c4 + t * 5 * c5)))
    if order == 2:
        return a0 + t * (6 * c3 + t * (12 * c4 + t * 20 * c5))
    if order == 3:
        return 6 * c3 + t * (24 * c4 + t * 60 * c5)
    if order == 4:
        return 24 * c4 + t * 120 * c5
    return 120 * c5


# Jerk is least when snap and jerk are continuous at each via-point, that is when
#     arriving(the segment before) + leaving(the segment after) = (0, 0).
# That sum is half the gradient of the cost in the via-point's (v, a), so the equations are symmetric and definite.


@inline
def arriving(d: Value, v0: Value, a0: Value, v1: Value, a1: Value, duration: Value) -> tuple[Value, Value]:
    """Minus the snap, and the jerk, at a segment's end."""
    p = 1 / duration
    return (
        p * p * (24 * a0 - 36 * a1 + p * (168 * v0 + 192 * v1 - 360 * d * p)),
        p * (9 * a1 - 3 * a0 + p * (60 * d * p - 24 * v0 - 36 * v1)),
    )


@inline
def leaving(d: Value, v0: Value, a0: Value, v1: Value, a1: Value, duration: Value) -> tuple[Value, Value]:
    """The snap, and minus the jerk, at a segment's start: `arriving` with time reversed."""
    snap, jerk = arriving(-d, -v1, a1, -v0, a0, duration)
    return -snap, jerk


@inline
def less_jumps(g3: float, g4: float, g5: float, v0: float, a0: float, v1: float, a1: float, h: float) -> Value:
    """A gradient in (c3, c4, c5), less that of: v0 snap(0) - a0 jerk(0) - v1 snap(h) + a1 jerk(h)."""
    return g3 - 6 * (a1 - a0), g4 - 24 * (v0 - v1 + h * a1), g5 - 60 * h * (h * a1 - 2 * v1)


@inline
def stiffness(p: Value, q: Value) -> tuple[Value, Value, Value]:
    """The (v, v), (v, a) and (a, a) slopes of a via-point's equations in its own velocity and acceleration.

    `p` and `q` are one over the durations before and after it, and 0 where there is no such segment.
    """
    return 192 * (p * p * p + q * q * q), 36 * (q * q - p * p), 9 * (p + q)


@inline
def via_point(v0: Value, a0: Value, d1: Value, t1: Value, d2: Value, t2: Value) -> tuple[Value, Value]:
    """Velocity and acceleration at the one via-point of a curve that covers d1 in t1, then d2 in t2, and stops."""
    snap_in, jerk_in = arriving(d1, v0, a0, 0.0, 0.0, t1)
    snap_out, jerk_out = leaving(d2, 0.0, 0.0, 0.0, 0.0, t2)
    snap, jerk = snap_in + snap_out, jerk_in + jerk_out
    vv, va, aa = stiffness(1 / t1, 1 / t2)
    determinant = vv * aa - va * va
    return (va * jerk - aa * snap) / determinant, (va * snap - vv * jerk) / determinant


# Where a via-point leaves something free, the least jerk makes the quintic's matching derivatives vanish.


@inline
def glide(v0: Value, a0: Value, a1: Value, duration: Value) -> tuple[Value, Value]:
    """Distance and end velocity, where both are free: the curve arrives with no jerk or snap."""
    return duration * (v0 + duration * (0.2 * a0 + 0.3 * a1)), v0 + duration * (a0 + 3 * a1) / 4


@inline
def ramp(v0: Value, a0: Value, a1: Value, duration: Value) -> tuple[Value, Value]:
    """Distance and end velocity, where the acceleration runs straight from `a0` to `a1`."""
    v1 = v0 + duration * (a0 + a1) / 2
    return free_distance(v0, a0, v1, a1, duration), v1


@inline
def free_distance(v0: Value, a0: Value, v1: Value, a1: Value, duration: Value) -> Value:
    """The distance with the least jerk, for which the velocity is a cubic."""
    return duration * (v0 + v1) / 2 + duration * duration * (a0 - a1) / 12


@inline
def via_velocity(v0: Value, a0: Value, v1: Value, t1: Value, v2: Value, t2: Value) -> Value:
    """The acceleration at which such a velocity passes `v1` after `t1`, and then comes to stay at `v2` after `t2`."""
    return (3 * (v1 - v0) / t1**2 + 3 * (v2 - v1) / t2**2 - a0 / t1) / (2 / t1 + 2 / t2)
