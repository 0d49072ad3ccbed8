"""How `fastest` moves from one point to the next: seven pieces of constant jerk, whose durations all dimensions share.

That is enough to speed up, cruise and brake, with a ramp of acceleration into and out of each push. The curve is a
cubic B-spline, so it and each of its derivatives lie between their own control points. Those are the `ROWS`, and to
keep them inside the limits is to keep the curve inside, everywhere.

One dimension has these `UNKNOWNS`:
    0 to 3      the velocity's control points in pieces 1, 2, 4 and 5; the others follow from the ends and the distance
    4 to 10     the durations of the pieces
    11 to 14    the velocity and the acceleration at the start, then at the end
"""

from typing import Any

import numpy as np

from viatorch.jit.functions import inline
from viatorch.kernels.fronts import Array, part
from viatorch.kernels.lanes import WIDTH, load, store

PIECES, INNER, UNKNOWNS = 7, 4, 15
STATES = INNER + PIECES
LANES = WIDTH  # 16 copies of the unknowns: one for a small change in each, and the last for none
VELOCITY, ACCELERATION, JERK, ROWS = 8, 17, 25, 32  # where each kind of row begins, after the positions


@part
def control_points(z: Array, distance: float, rows: Array) -> None:
    """From (UNKNOWNS, LANES) to `rows` (ROWS, LANES). Four positions count from the start, and four from the end."""
    w1, w2, w4, w5, h0 = load(z[0], 0), load(z[1], 0), load(z[2], 0), load(z[3], 0), load(z[4], 0)
    h1, h2, h3, h4, h5 = load(z[5], 0), load(z[6], 0), load(z[7], 0), load(z[8], 0), load(z[9], 0)
    h6, v0, a0, v7, a7 = load(z[10], 0), load(z[11], 0), load(z[12], 0), load(z[13], 0), load(z[14], 0)
    w0, w6 = v0 + a0 * h0 / 2, v7 - a7 * h6 / 2
    x0, x7 = v0 * h0 / 3, v7 * h6 / -3
    x1, x6 = x0 + w0 * (h0 + h1) / 3, x7 - w6 * (h5 + h6) / 3
    x2, x5 = x1 + w1 * (h0 + h1 + h2) / 3, x6 - w5 * (h4 + h5 + h6) / 3
    x3, x4 = x2 + w2 * (h1 + h2 + h3) / 3, x5 - w4 * (h3 + h4 + h5) / 3
    w3 = (x4 + distance - x3) * 3 / (h2 + h3 + h4)
    a1, a2, a3 = (w1 - w0) * 2 / (h0 + h1), (w2 - w1) * 2 / (h1 + h2), (w3 - w2) * 2 / (h2 + h3)
    a4, a5, a6 = (w4 - w3) * 2 / (h3 + h4), (w5 - w4) * 2 / (h4 + h5), (w6 - w5) * 2 / (h5 + h6)
    j0, j1, j2, j3 = (a1 - a0) / h0, (a2 - a1) / h1, (a3 - a2) / h2, (a4 - a3) / h3
    j4, j5, j6 = (a5 - a4) / h4, (a6 - a5) / h5, (a7 - a6) / h6
    _store_each(rows, 0, (x0, x1, x2, x3, x4, x5, x6, x7))
    _store_each(rows, VELOCITY, (v0, w0, w1, w2, w3, w4, w5, w6, v7))
    _store_each(rows, ACCELERATION, (a0, a1, a2, a3, a4, a5, a6, a7))
    _store_each(rows, JERK, (j0, j1, j2, j3, j4, j5, j6))


@inline
def _store_each(rows: Array, first: int, values: Any) -> None:
    for i, value in enumerate(values):
        store(rows, (first + i) * LANES, value)


def coefficients(starts: Array, spans: Array, rows: Array) -> Array:
    """The pieces (L, PIECES, 6, D) of L segments, from `starts` (L, D), `spans` (L, PIECES) and `rows` (L, D, ROWS)."""
    rows, h = rows.swapaxes(1, 2), spans[..., None]
    curve = np.zeros((len(spans), PIECES, 6, starts.shape[1]))
    x, v, a, c3 = curve[:, :, 0], curve[:, :, 1], curve[:, :, 2], curve[:, :, 3]
    a[:], c3[:] = rows[:, ACCELERATION : JERK - 1], rows[:, JERK:] / 6
    v[:] = rows[:, VELOCITY + 1 : ACCELERATION - 1] - a * h / 2
    v[:, 0] = rows[:, VELOCITY]
    x[:, 1:] = (h * (v + h * (a / 2 + h * c3)))[:, :-1].cumsum(1)
    x += starts[:, None]
    return curve


def stop_to_stop(velocity: Array, acceleration: Array, jerk: Array) -> Array:
    """The spans (..., PIECES) of the quickest move by a distance of 1, from rest to rest, under these limits (...)."""
    ramp = np.minimum(np.minimum(acceleration / jerk, np.sqrt(velocity / jerk)), np.cbrt(0.5 / jerk))
    top = jerk * ramp
    hold = np.minimum(velocity / top - ramp, (np.sqrt(ramp * ramp + 4 / top) - 3 * ramp) / 2).clip(0)
    cruise = (1 / (top * (ramp + hold)) - 2 * ramp - hold).clip(0)
    return np.stack([ramp, hold, ramp, cruise, ramp, hold, ramp], -1)
