"""The search for the quickest `profile` of each segment: a primal-dual interior-point method.

A step is Newton's, on the total time plus a barrier that fades. Of the limits' second derivatives it has only those of
speed. A damping of the durations stands in for the rest, and each segment tunes its own. Slopes are differences, taken
in all `LANES` at once. Segments are coupled only by the states between them, so a step takes linear time.

A segment's `ledger` has a column for each limit: below and above each row of each dimension, and then those on speed.
Its `rows` (D, ROWS, LANES) hold the slopes, in units, with the value last. They are kept in float32, since a long route
is bound by memory. Its front has each dimension's inner unknowns, the durations, the states at its start and at its
end, and the state where a loop joins.
"""

from functools import partial

import numpy as np

from viatorch.jit.functions import REORDER, kernel
from viatorch.kernels import profile
from viatorch.kernels.fronts import Array, add_outer, eliminate, part, row_length, substitute
from viatorch.kernels.lanes import aligned_zeros, full, keep_below, lane_numbers, lanes_below, load, store, total
from viatorch.kernels.profile import ACCELERATION, INNER, JERK, LANES, PIECES, ROWS, STATES, UNKNOWNS, VELOCITY

# The ledger: the room under a limit, which the search may overdraw; a positive slack, which it brings to equal the
# room; the limit's price; the barrier's weight; and the room that the last step should have left.
_ROOM, _SLACK, _PRICE, _BARRIER, _FORESEEN = range(5)
_LOW, _HIGH = 4, 5  # the rows of `limits` after the four units
_SPEEDS = ACCELERATION - VELOCITY

_HURRY, _MAX_STEPS = 80, 120  # from the first of these steps on, any legal answer will do
_CHANGE, _ROUNDING = 1e-6, 1e-12  # of a unit: for a slope, and by which a state on a limit may be over it
_FIRST_BARRIER, _LAST_BARRIER = 2e-2, 3e-5  # times the segment's duration
_TRUST, _KEPT = 0.7, 0.05  # the most that a step changes a duration, and the least that it leaves of a slack, as shares
_SETTLED = 2e-4  # the share of the time that a step must save, once the barrier has faded
_ON_POSITION = 0.01  # the barrier's share there, where it would draw idle joints to the middle of their range
_CALM = 5e-4  # the weight of squared accelerations, which keeps joints with time to spare from wandering
_EVEN = 0.01  # the weight that keeps a piece from shrinking far below a ramp, where it would only be stiff


def search(
    knots: Array, guess: Array, units: Array, limits: Array, speed: float, closed: bool
) -> tuple[Array, Array] | None:
    """The spans (L, PIECES) and the rows (L, D, ROWS) of the quickest profiles, or None if it ends on no legal ones.

    Args:
        knots: (L + 1, D).
        guess, units: (L, D, UNKNOWNS), the unknowns and their scales. One with a unit of zero is held.
        limits: (6, D), a scale of position; the limits on its three derivatives; its lowest and highest values.
    """
    legs, dims = shape = len(knots) - 1, knots.shape[1]
    if not (guess.shape == units.shape == (*shape, UNKNOWNS) and limits.shape == (6, dims) and guess.size):
        raise ValueError("the shapes of a search's arrays do not agree")
    own, start = np.arange(dims)[:, None], INNER * dims + PIECES
    columns = np.empty(guess.shape, np.int64)
    columns[..., :INNER], columns[..., INNER:STATES] = INNER * own + np.arange(INNER), np.arange(start - PIECES, start)
    columns[..., STATES:] = 2 * own + [start, start + 1, start + 2 * dims, start + 2 * dims + 1]
    if closed:
        columns[0, :, STATES : STATES + 2] += 4 * dims
        columns[-1, :, STATES + 2 :] += 2 * dims
    width, speeds = start + (6 if closed else 4) * dims, _SPEEDS if speed < np.inf else 0
    ledgers, rows = aligned_zeros(legs, 5, 2 * dims * ROWS + speeds), aligned_zeros(dims, ROWS, LANES)
    fronts, steps = aligned_zeros(legs, width, row_length(width)), np.zeros((legs, width))
    scratch = aligned_zeros(legs, speeds, row_length(width)), aligned_zeros(UNKNOWNS, ROWS), np.ones(legs)
    knots, z, units, limits = (np.array(x, float, order="C") for x in (knots, guess, units, limits))
    kept = aligned_zeros(*shape, ROWS, LANES // 2).view(np.float32), np.empty((*shape, ROWS))
    found = _search(knots, z, units, limits, float(speed), columns, ledgers, rows, *kept, fronts, steps, *scratch)
    return (z[:, 0, INNER:STATES], kept[1]) if found else None


@partial(kernel, _nrt=False, fastmath=REORDER["fastmath"])
def _search(
    knots: Array,
    z: Array,
    units: Array,
    limits: Array,
    speed: float,
    columns: Array,
    ledgers: Array,
    rows: Array,
    slopes: Array,
    values: Array,
    fronts: Array,
    steps: Array,
    speeds: Array,
    work: Array,
    cautions: Array,
) -> bool:
    legs, dims, _ = z.shape
    end, ramp = (INNER + 2) * dims + PIECES, np.inf
    for d in range(dims):
        ramp = min(ramp, limits[2, d] / limits[3, d])
    barrier, before, settling, reach = _FIRST_BARRIER, np.inf, False, 0.0
    for iteration in range(_MAX_STEPS):
        time, legal = 0.0, True
        for k in range(legs):
            if iteration > 0:  # only now, so that a long route's ledgers are read once less
                _move(reach, steps[k], columns[k], units[k], z[k], ledgers[k])
            duration = _measure(knots, k, z[k], units[k], limits, work, rows, ledgers[k, _ROOM])
            for d in range(dims):
                for r in range(ROWS):
                    store(slopes[k, d, r], 0, load(rows[d, r], 0))
                    values[k, d, r] = rows[d, r, UNKNOWNS]
            _measure_speed(rows, limits, speed, columns[k], speeds[k], ledgers[k, _ROOM])
            inside, surprised = _review(ledgers[k], 2 * dims * ROWS, barrier * duration, iteration == 0)
            time, legal = time + duration, legal and inside
            if settling:  # what is left is to become legal, which small steps do
                cautions[k] *= 1.5 if inside else 4.0
            elif iteration > 0:
                cautions[k] = min(1.5 * cautions[k], 1e3) if surprised else max(0.8 * cautions[k], 0.3)
            _assemble(ledgers[k], rows, speeds[k], limits, speed, _CALM * duration, columns[k], work, fronts[k])
            for i in range(INNER, STATES):
                h, c, least = z[k, 0, i], columns[k, 0, i], min(ramp, duration / PIECES)
                push = _EVEN * least * least / h
                fronts[k, c, fronts.shape[1]] += push - h
                fronts[k, c, c] += 2 * push + cautions[k] * (0.5 * h + 5 * barrier * duration)
            eliminate(fronts, k, end, 2 * dims)
        settling |= iteration >= _HURRY or (barrier <= _LAST_BARRIER and before - time < _SETTLED * time)
        if not time < np.inf:
            return False
        if settling and legal:
            return True
        before, excess, change = time, 0.0, 0.0
        for k in range(legs - 1, -1, -1):
            substitute(fronts, k, end, 2 * dims, steps)
            excess += _foresee(slopes[k], speeds[k], columns[k], steps[k], work[0], ledgers[k]) / legs
            for i in range(INNER, STATES):
                change = max(change, abs(steps[k, columns[k, 0, i]]))
        # The mean excess sets the step, or among many segments the worst would always hold up the rest.
        reach = 1 / max(excess, change / _TRUST)
        barrier = max(_LAST_BARRIER, barrier * (1 - 0.4 * reach))
    return False


@part
def _measure(
    knots: Array, k: int, z: Array, units: Array, limits: Array, lanes: Array, rows: Array, room: Array
) -> float:
    """Find segment k's rows and their room. Returns its duration."""
    duration = 0.0
    for d in range(len(z)):
        for i in range(UNKNOWNS):
            if INNER <= i < STATES:
                units[d, i] = z[d, i]
                duration += z[d, i] * (d == 0)
            store(lanes[i], 0, keep_below(full(z[d, i] + _CHANGE * units[d, i]), abs(lane_numbers() - i), 1, z[d, i]))
        profile.control_points(lanes, knots[k + 1, d] - knots[k, d], rows[d])
        scales = 1 / limits[0, d], 1 / limits[1, d], 1 / limits[2, d], 1 / limits[3, d]
        for r in range(ROWS):
            row, scale = rows[d, r], scales[(r >= VELOCITY) + (r >= ACCELERATION) + (r >= JERK)]
            value = row[UNKNOWNS]
            slopes = (load(row, 0) - value) * (scale / _CHANGE)
            store(row, 0, keep_below(slopes, lane_numbers(), UNKNOWNS, value))
            below, above = 1 + value * scale, 1 - value * scale
            if r < VELOCITY:
                x = knots[k + (r >> 2), d]
                below, above = (x - limits[_LOW, d] + value) * scale, (limits[_HIGH, d] - x - value) * scale
            if not lanes_below(full(0.0), abs(slopes)) and min(below, above) >= -_ROUNDING:  # given, on its limit
                below = above = 1.0
            room[2 * (d * ROWS + r)], room[2 * (d * ROWS + r) + 1] = below + _ROUNDING, above + _ROUNDING
    return duration


@part
def _measure_speed(rows: Array, limits: Array, speed: float, columns: Array, speeds: Array, room: Array) -> None:
    """Find the room of each control point of velocity under the limit on speed, and its slopes in the front."""
    for r in range(len(speeds)):
        left, size = 0.5 + _ROUNDING, 0.0
        for i in range(speeds.shape[1]):
            speeds[r, i] = 0.0
        for d in range(len(rows)):
            share = rows[d, VELOCITY + r, UNKNOWNS] / speed
            left -= share * share / 2
            for i in range(UNKNOWNS):
                slope = share * rows[d, VELOCITY + r, i] * limits[1, d] / speed
                speeds[r, columns[d, i]] -= slope
                size += abs(slope)
        room[r - _SPEEDS] = 1.0 if size == 0 and left >= 0 else left


@part
def _review(ledger: Array, sided: int, barrier: float, first: bool) -> tuple[bool, bool]:
    """Bring the ledger up to date. Returns whether all is inside its limits, and whether the last step went astray."""
    inside, surprised = True, False
    for c in range(ledger.shape[1]):
        room = ledger[_ROOM, c]
        ledger[_BARRIER, c] = barrier * (_ON_POSITION if c < sided and c & (2 * ROWS - 1) < 2 * VELOCITY else 1.0)
        inside &= room >= 0
        surprised |= ledger[_FORESEEN, c] - room > 2 * ledger[_SLACK, c]
        ledger[_SLACK, c] = max(room, 0.3 if first else ledger[_SLACK, c])
        if first:
            ledger[_PRICE, c] = ledger[_BARRIER, c] / ledger[_SLACK, c]
    return inside, surprised


@part
def _weigh(ledger: Array, c: int) -> tuple[float, float]:
    """A limit's share in Newton's equations: the weight of its slopes' square, and of its slopes on the right side."""
    price, slack = ledger[_PRICE, c], ledger[_SLACK, c]
    return price / slack, (ledger[_BARRIER, c] + price * (slack - ledger[_ROOM, c])) / slack


@part
def _assemble(
    ledger: Array,
    rows: Array,
    speeds: Array,
    limits: Array,
    speed: float,
    calm: float,
    columns: Array,
    work: Array,
    front: Array,
) -> None:
    """Write Newton's equations for a segment's limits."""
    width, weights, sums = len(front), work[0], work[1]
    for i in range(width):
        for j in range(i & -LANES, front.shape[1], LANES):
            store(front[i], j, full(0.0))
    for d in range(len(rows)):
        right = full(0.0)
        for r in range(ROWS):
            row, below, above = rows[d, r], _weigh(ledger, 2 * (d * ROWS + r)), _weigh(ledger, 2 * (d * ROWS + r) + 1)
            weight, pull = below[0] + above[0], below[1] - above[1]
            if ACCELERATION <= r < JERK:
                weight, pull = weight + calm, pull - calm * row[UNKNOWNS] / limits[2, d]
            elif len(speeds) > 0 and VELOCITY <= r < ACCELERATION:
                weight += ledger[_PRICE, r - ACCELERATION] * (limits[1, d] / speed) * (limits[1, d] / speed)
            weights[r], right = weight, load(row, 0) * pull + right
        store(sums, LANES, right)
        for i in range(UNKNOWNS):
            even = odd = full(0.0)  # two sums, so that neither waits for the other
            for r in range(0, ROWS, 2):
                even = load(rows[d, r], 0) * (weights[r] * rows[d, r, i]) + even
                odd = load(rows[d, r + 1], 0) * (weights[r + 1] * rows[d, r + 1, i]) + odd
            store(sums, 0, even + odd)
            front[columns[d, i], width] += sums[LANES + i]
            own = np.uint64(columns[d, i])
            for m in range(np.uint64(i), np.uint64(UNKNOWNS)):
                other = np.uint64(columns[d, m])
                front[min(own, other), max(own, other)] += sums[m]
    for r in range(len(speeds)):
        weight, pull = _weigh(ledger, r - _SPEEDS)
        add_outer(front, np.int64(0), weight, speeds[r])
        for i in range(width):
            front[i, width] += pull * speeds[r, i]


@part
def _foresee(rows: Array, speeds: Array, columns: Array, step: Array, own: Array, ledger: Array) -> float:
    """Note the room that a whole step should leave. Returns how many times too long it is for the slacks."""
    excess = 1.0
    for d in range(len(rows)):
        for i in range(LANES):
            own[i] = step[columns[d, i]] if i < UNKNOWNS else 0.0
        for r in range(ROWS):
            change, c = total(load(rows[d, r], 0) * load(own, 0)), 2 * (d * ROWS + r)
            ledger[_FORESEEN, c], ledger[_FORESEEN, c + 1] = ledger[_ROOM, c] + change, ledger[_ROOM, c + 1] - change
    for r in range(len(speeds)):
        ledger[_FORESEEN, r - _SPEEDS] = ledger[_ROOM, r - _SPEEDS]
        for i in range(len(step)):
            ledger[_FORESEEN, r - _SPEEDS] += speeds[r, i] * step[i]
    for c in range(ledger.shape[1]):
        excess = max(excess, (1 - ledger[_FORESEEN, c] / ledger[_SLACK, c]) / (1 - _KEPT))
    return excess


@part
def _move(reach: float, step: Array, columns: Array, units: Array, z: Array, ledger: Array) -> None:
    """Take this share of the step, but all of it in the prices."""
    duration = growth = 0.0
    for i in range(INNER, STATES):
        duration, growth = duration + z[0, i], growth + reach * step[columns[0, i]] * z[0, i]
    # Velocities move in a straight line, so one over the duration must too, or the distance is missed to second order.
    bend = 1 / (1 - growth * growth / (duration * duration))
    for d in range(len(z)):
        for i in range(UNKNOWNS):
            z[d, i] = (z[d, i] + reach * step[columns[d, i]] * units[d, i]) * (bend if INNER <= i < STATES else 1.0)
    for c in range(ledger.shape[1]):
        price, slack, room = ledger[_PRICE, c], ledger[_SLACK, c], ledger[_ROOM, c]
        fall = slack - ledger[_FORESEEN, c]
        ledger[_PRICE, c] = max((ledger[_BARRIER, c] + price * fall) / slack, price / 10)
        ledger[_SLACK, c] = max(slack - reach * fall, _KEPT * slack)
        ledger[_FORESEEN, c] = room + reach * (ledger[_FORESEEN, c] - room)
