"""A slow way through the points that needs no search: brake to rest, move straight, and run up to the next state."""

import math

import numpy as np

from viatorch.kernels import profile, quintic
from viatorch.motion.limits import Array, Pieces, Request

Phases = list[tuple[float, float]]  # the duration and the jerk of each


def stop_and_go(request: Request) -> list[Pieces]:
    """The pieces of each segment, under finite limits. They can break a limit only if a given state cannot stop."""
    segments = []
    for k in range(len(request.knots) - 1):
        *leaving, here = _brake(request, request.knots[k], *request.states[k])
        velocity, acceleration = request.states[k + 1]
        *backwards, there = _brake(request, request.knots[k + 1], -velocity, acceleration)
        parts = leaving, _straight(request, here, there), _reverse(*backwards)
        segments.append((np.concatenate([part[0] for part in parts]), np.concatenate([part[1] for part in parts])))
    return segments


def _straight(request: Request, here: Array, there: Array) -> Pieces:
    step = there - here
    if not step.any():
        return _play(here, 0.0, 0.0, np.zeros(1), step[None])[:2]
    velocity, acceleration, jerk = (1 - 1e-9) / (np.abs(step) / request.high[1:]).max(1)
    velocity = np.minimum(velocity, (1 - 1e-9) * request.speed / math.hypot(*step))
    spans = profile.stop_to_stop(velocity, acceleration, jerk)
    return _play(here, 0.0, 0.0, spans, np.outer([1, 0, -1, 0, -1, 0, 1], jerk * step))[:2]


def _brake(request: Request, x: Array, v: Array, a: Array) -> tuple[Array, Array, Array]:
    """The pieces in which each dimension stops as soon as it can, and where that is."""
    plans = []
    for d in np.flatnonzero((v != 0) | (a != 0)):
        phases = _stop(v[d], a[d], *request.high[2:, d])
        if not request.low[0, d] <= _after(phases, x[d], v[d], a[d])[0] <= request.high[0, d]:
            phases = _turn(v[d], a[d], *request.high[2:, d])
            phases += _stop(*_after(phases, x[d], v[d], a[d])[1:], *request.high[2:, d])
        spans, jerks = np.array(phases).T
        plans.append((d, spans.cumsum(), np.append(jerks, 0.0)))
    ends = np.unique(np.concatenate([[0.0], *(times for _, times, _ in plans)]))
    jerks = np.zeros((len(ends) - 1, len(x)))
    for d, times, own in plans:
        jerks[:, d] = own[times.searchsorted(ends[:-1], "right")]
    return _play(x, v, a, np.diff(ends), jerks)


def _stop(v: float, a: float, most: float, jerk: float) -> Phases:
    """The quickest way to rest, with an acceleration of at `most`."""
    sign = -math.copysign(1, v + a * abs(a) / (2 * jerk))
    need = max(a * a / 2 - sign * v * jerk, 0.0)
    top = min(most, math.sqrt(need))
    return [
        (max(top - sign * a, 0) / jerk, sign * jerk),
        (max(need - most**2, 0) / (jerk * most), 0),
        (top / jerk, -sign * jerk),
    ]


def _turn(v: float, a: float, most: float, jerk: float) -> Phases:
    """The shortest way to a velocity of zero, which does not ease off as `_stop` does."""
    sign = -math.copysign(1, v + a * abs(a) / (2 * jerk))
    need = max(a * a - 2 * sign * v * jerk, 0.0)
    top = min(most, math.sqrt(need))
    return [(max(top - sign * a, 0) / jerk, sign * jerk), (max(need - most**2, 0) / (2 * jerk * most), 0)]


def _after(phases: Phases, x: float, v: float, a: float) -> tuple[float, float, float]:
    for span, jerk in phases:
        x, v, a = (quintic.derivative(order, span, x, v, a, jerk / 6, 0.0, 0.0) for order in range(3))
    return x, v, a


def _play(x: Array, v: Array | float, a: Array | float, spans: Array, jerks: Array) -> tuple[Array, Array, Array]:
    """The pieces that have these `jerks` (S, D) from a state on, and the position at their end."""
    curve = np.zeros((len(spans), 6, len(x)))
    for piece, span, jerk in zip(curve, spans, jerks, strict=True):
        piece[0], piece[1], piece[2], piece[3] = x, v, a, jerk / 6
        x, v, a = (quintic.derivative(order, span, *piece) for order in range(3))
    return curve, spans, x


def _reverse(curve: Array, spans: Array) -> Pieces:
    x, v, a = (quintic.derivative(order, spans[:, None], *curve.swapaxes(0, 1)) for order in range(3))
    return np.stack([x, -v, a, -curve[:, 3], 0 * x, 0 * x], 1)[::-1], spans[::-1]
