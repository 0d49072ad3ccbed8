"""The quickest route for one request: it poses the search, and falls back on stops if that finds nothing legal."""

import numpy as np

from viatorch.kernels import interior_point, profile
from viatorch.kernels.profile import INNER, PIECES, STATES
from viatorch.motion.limits import Array, Request, find_breach
from viatorch.motion.stops import stop_and_go

Route = tuple[Array, Array, Array]  # coefficients (S, 6, D), spans (S,), and the number of pieces in each segment

# Each search in turn: how far above the move's own scale an absent limit is put; and how much shorter the first guess
# makes the pieces beside a moving state, which may have little room to brake.
_ATTEMPTS = (1e3, 0.3), (1e3, 0.05), (1e5, 1.0), (1e5, 0.005)
_SHARPEST = 1e6  # the first of these, for stops


def quickest_route(request: Request) -> Route:
    """No time is spent between repeated points, and a dimension that does not move stands exactly still."""
    kept, request = _without_repeats(request)
    counts = np.zeros(len(kept), np.int64)
    if not kept.any():
        curve = np.zeros((1, 6, request.knots.shape[1]))
        curve[0, 0], curve[0, 1:3], counts[0] = request.knots[0], request.states[0], 1
        return curve, np.zeros(1), counts
    moves = (request.knots != request.knots[0]).any(0) | request.states.any((0, 1))
    fields = ("knots", "states", "given", "low", "high")
    part = request if moves.all() else request._replace(**{name: getattr(request, name)[..., moves] for name in fields})
    for sharpness, haste in _ATTEMPTS:
        found = _search(_finite(part, sharpness), haste)
        if found is not None:
            curve = np.zeros((len(found[1]), 6, len(moves)))
            curve[:, 0], curve[..., moves], counts[kept] = request.knots[0], found[0], PIECES
            if find_breach(request, curve, found[1]) is None:
                return curve, found[1], counts
    curves, durations = zip(*stop_and_go(_finite(request, _SHARPEST)), strict=True)
    curve, spans, counts[kept] = np.concatenate(curves), np.concatenate(durations), list(map(len, durations))
    if breach := find_breach(request, curve, spans):
        point = counts.cumsum().searchsorted(breach.piece, "right")
        raise ValueError(
            f"{breach} even with the hardest braking, which is outside its limit: "
            f"the state given at point {point} or {point + 1} leaves no room"
        )
    return curve, spans, counts


def _without_repeats(request: Request) -> tuple[Array, Request]:
    """Which segments are kept, and the request without the others. Repeated points merge unless their states differ."""
    kept = (request.knots[1:] != request.knots[:-1]).any(1)
    if kept.all():
        return kept, request
    states, given, first = request.states.copy(), request.given.copy(), np.arange(len(kept) + 1)
    for k in np.flatnonzero(~kept):
        if request.closed and k == len(kept) - 1:
            states[-1], given[-1] = states[0], given[0]
        pair = [first[k], k + 1]
        kept[k] = (given[pair].all(0) & (states[pair[0]] != states[pair[1]])).any()
        if not kept[k]:
            first[k + 1] = first[k]
            states[first[k]], given[first[k]] = (
                np.where(given[k + 1], states[k + 1], states[first[k]]),
                given[pair].any(0),
            )
    rows = np.unique(first)
    if request.closed:
        source, target = (rows[-1], 0) if not kept[-1] else (0, rows[-1])
        states[target], given[target] = states[source], given[source]
    return kept, request._replace(knots=request.knots[rows], states=states[rows], given=given[rows])


def _finite(request: Request, sharpness: float) -> Request:
    """The request with a finite stand-in for each limit that is absent or far off. It costs about 1 / `sharpness`."""
    steps, sizes = np.abs(request.knots[1:] - request.knots[:-1]), np.abs(request.states)
    v, a = np.maximum(sizes[1:], sizes[:-1]).swapaxes(0, 1)
    velocity, acceleration, jerk = request.high[1:]
    velocity = np.minimum(velocity, request.speed)
    times = [steps / velocity, np.sqrt(4 * steps / acceleration), np.cbrt(32 * steps / jerk)]
    time = np.max([*times, v / acceleration, np.sqrt(v / jerk), a / jerk], (0, 2)).mean()
    if not time > 0:
        raise ValueError("fastest needs a finite velocity, acceleration, jerk or speed that bounds this move's time")
    least, most = request.knots.min(0), request.knots.max(0)
    extent = np.maximum(most - least, time * (v + time * a).max(0))
    extent[extent == 0] = 1.0
    high = np.empty_like(request.high)
    high[0] = np.minimum(request.high[0], most + sharpness * extent)
    high[1] = np.minimum(velocity, sharpness * extent / time)
    high[2] = np.minimum(acceleration, sharpness * high[1] / time)
    high[3] = np.minimum(jerk, sharpness * high[2] / time)
    low = -high
    low[0] = np.maximum(request.low[0], least - sharpness * extent)
    return request._replace(low=low, high=high)


def _search(request: Request, haste: float) -> tuple[Array, Array] | None:
    knots, states, _, low, high, speed, closed = request
    steps, (legs, dims) = knots[1:] - knots[:-1], (len(knots) - 1, knots.shape[1])
    ends = np.concatenate([states[:-1], states[1:]], 1).swapaxes(1, 2)  # (L, D, 4)

    # The first guess is a slow move from rest to rest, over a distance that leaves time to brake.
    v = np.abs(states[:, 0]) + states[:, 1] ** 2 / (2 * high[3])
    braking = v * (v / (2 * high[2]) + np.minimum(high[2] / (2 * high[3]), np.sqrt(v / high[3])))
    reach = np.abs(steps) + braking[:-1] + braking[1:]
    rates = 1 / (reach / high[1:, None]).max(2)
    rates[0] = np.minimum(rates[0], speed / np.sqrt(np.square(reach).sum(1)))
    spans = 1.3 * profile.stop_to_stop(*rates)
    spans += 0.1 * spans[:, :3].sum(1, keepdims=True)
    moving, shorter = v.any(1), haste ** np.array([1.5, 1, 0.5])
    spans[moving[:-1], :3] *= shorter
    spans[moving[1:], :3:-1] *= shorter
    z = np.empty((legs, dims, profile.UNKNOWNS))
    z[..., :INNER] = (steps / spans[:, :4].sum(1, keepdims=True))[..., None] * [0.5, 1, 1, 0.5]
    z[..., 0:INNER:3] += ends[..., ::2] / 2
    z[..., INNER:STATES], z[..., STATES:] = spans[:, None], ends

    free = ~_held(request) * high[1:3]
    units = np.empty_like(z)
    units[..., :INNER], units[..., STATES:] = high[1, :, None], np.concatenate([free[:-1], free[1:]], 1).swapaxes(1, 2)
    size = np.maximum(knots.max(0) - knots.min(0), braking.max(0))
    found = interior_point.search(knots, z, units, np.vstack([size, high[1:], low[0], high[0]]), speed, closed)
    if found is None:
        return None
    return profile.coefficients(knots[:-1], *found).reshape(-1, 6, dims), found[0].ravel()


def _held(request: Request) -> Array:
    """Which states are not searched: those given, and those that must be zero to pass a point on a limit."""
    held, velocities, inner = (
        request.given.copy(),
        request.states[:, 0],
        slice(None) if request.closed else slice(1, -1),
    )
    at_speed = np.sqrt(np.square(velocities).sum(1, keepdims=True)) >= request.speed * (1 - 1e-12)
    held[inner, 0] |= ((request.knots <= request.low[0]) | (request.knots >= request.high[0]))[inner]
    held[inner, 1] |= ((np.abs(velocities) >= request.high[1] * (1 - 1e-12)) | at_speed)[inner]
    return held
