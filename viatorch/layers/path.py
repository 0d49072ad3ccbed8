"""A solved path: what can be read from it, and the paths that can be made from it."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from viatorch.checks import require_finite
from viatorch.layers import pace, spline, spline_cpu
from viatorch.layers.arguments import (
    Kind,
    Values,
    as_tensor,
    between_graphs,
    broadcast,
    expand,
    per_dimension,
    require,
    same_shape,
)
from viatorch.layers.conditions import Conditions, whole_turns
from viatorch.layers.plain import PlainPath


class MinimumJerkPath:
    """A batch of solved paths, from `MinimumJerk.plan`, `fastest` or `fit_via_points`.

    It never changes: it shares no memory with what it was planned from, or with what it returns.
    """

    def __init__(
        self,
        curve: Tensor,
        spans: Tensor,
        knots: Tensor,
        conditions: Conditions,
        dtype: torch.dtype,
        starts: list[int] | None = None,
        times: Tensor | None = None,
        plain: PlainPath | None = None,
    ) -> None:
        # `curve` (..., S, 6, D) and `spans` (..., S) are the coefficients and durations of the pieces, without pauses.
        # `starts` is the number of pieces before each knot. It is None where a segment is one piece.
        self._curve, self._spans, self._knots, self._starts = curve, spans, knots, starts
        self._conditions, self._like = conditions, Kind(dtype, knots.device)
        self._played, spans = self._with_pauses() if conditions.pauses else (curve, spans)
        self._times = pad(spans.cumsum(-1), (1, 0)) if times is None else times
        self._played_spans, self._plain = spans, plain

    @property
    def points(self) -> Tensor:
        """The start, the via-points and the goal, (..., N, D). Angles are unwrapped."""
        return self._copy(self._knots[..., :-1, :] if self._conditions.closed else self._knots)

    @property
    def durations(self) -> Tensor:
        """The time from leaving each point to reaching the next: (..., N - 1), or (..., N) for a loop."""
        return self._copy(self._durations())

    @property
    def times(self) -> Tensor:
        """When the path reaches each point, (..., N)."""
        times = self._times
        if self._starts or self._conditions.pauses:
            marks, waits = [], 0
            for knot, pieces in enumerate(self._before()):
                marks.append(pieces + waits)
                waits += knot in self._conditions.pauses
            times = times[..., marks]
        return self._copy(times[..., :-1] if self._conditions.closed else times)

    @property
    def duration(self) -> Tensor:
        """The total time, with the pauses: (...)."""
        return self._copy(self._times[..., -1])

    def __call__(self, t: Values, order: int = 0) -> Tensor:
        """Position (order 0), velocity, acceleration or jerk (3) at times (..., M), as (..., M, D).

        One number gives (..., D). Before the start and after the end, the path stands still at that end.
        """
        order = read_order(order)
        if type(t) is float and (plain := self._as_plain()):
            values = plain.evaluate(t, order, spline.GRACE[self._like.dtype])
            if values is not None:
                return values
        t = as_tensor("t", t, self._like, "the path")
        settings = order, max(spline.GRACE[t.dtype], spline.GRACE[self._like.dtype]), self._like.dtype
        if (plain := self._as_plain(t)) and (values := plain.evaluate(t, *settings[:2])) is not None:
            return values
        require_finite("t", t)
        if t.ndim == 0:
            return self._evaluate(t.double()[None], *settings)[..., 0, :]
        return self._evaluate(t.double(), *settings)

    def _evaluate(self, t: Tensor, *settings: Any) -> Tensor:
        own = self._times.shape[:-1]
        batch = broadcast("t", t.shape[:-1], own)
        t = expand(t, (*batch, t.shape[-1]))
        if same_shape(batch, own):
            return spline_cpu.evaluate(self._played, self._times, t, *settings)
        # Batch dimensions that only `t` has are more times for the same path, so the path is not copied.
        extra = [i - len(batch) for i, size in enumerate((1,) * (len(batch) - len(own)) + own) if size != batch[i]]
        source, target = [i - 1 for i in extra], list(range(-len(extra) - 1, -1))
        t = t.movedim(source, target)
        folded = t.reshape(*own, math.prod(t.shape[-len(extra) - 1 :]))
        values = spline_cpu.evaluate(self._played, self._times, folded, *settings)
        values = values.reshape(*t.shape, values.shape[-1])
        return values.movedim([i - 1 for i in target], [i - 1 for i in source]).contiguous()

    def jerk_cost(self) -> Tensor:
        """The integral of squared jerk, summed over the dimensions: (...)."""
        if plain := self._as_plain():
            return plain.jerk_cost()
        return spline.jerk_cost(self._curve, self._spans).to(self._like.dtype)

    def bounds(self, order: int = 0) -> tuple[Tensor, Tensor]:
        """The exact lowest and highest position (order 0), velocity, acceleration or jerk (3), each (..., D)."""
        order = read_order(order)
        bounds = spline_cpu.bounds(self._curve, self._spans, order)
        if order == 3 and self._conditions.pauses:
            bounds = torch.stack([bounds[..., 0, :].clamp(max=0), bounds[..., 1, :].clamp(min=0)], -2)
        return self._copy(bounds[..., 0, :]), self._copy(bounds[..., 1, :])

    def peak(self, order: int) -> Tensor:
        """The exact largest absolute position (order 0), velocity, acceleration or jerk (3): (..., D)."""
        return spline_cpu.peak(self._curve, self._spans, read_order(order)).to(self._like.dtype)

    def within(self, velocity: Values = None, acceleration: Values = None, jerk: Values = None) -> "MinimumJerkPath":
        """The path at the fastest uniform pace that keeps every dimension inside these limits.

        Each limit broadcasts to (..., D), and inf is none. The pace may be faster than now. Pauses, and given
        velocities and accelerations, are kept, or a `ValueError` says that no pace can. If nothing limits the pace,
        it stays.
        """
        batch, limits = tuple(self._spans.shape[:-1]), {}
        for (order, name), value in zip(pace.NAMES.items(), (velocity, acceleration, jerk), strict=True):
            if value is not None:
                limit = as_tensor(name, value, self._like, "the path").double()
                limit = torch.atleast_1d(limit)
                batch = per_dimension(name, limit, batch, self._knots.shape[-1])
                require(name, "positive", limit > 0, "dimension")
                # A float32 path that starts at 0.8 is on a limit of 0.8, and not over it.
                limits[order] = limit + (limit.to(self._like.dtype) - limit).nan_to_num(0, 0).relu().detach()
        if not limits:
            raise ValueError("within needs at least one limit: velocity, acceleration or jerk")
        path = self._expanded(batch)
        curve, spans, conditions = path._curve, path._spans, path._conditions
        if conditions.moving:
            is_acceleration = curve.new_tensor([place % 2 for place in conditions.places])[:, None]
            by_velocity = path._response(conditions.given * (1 - is_acceleration))
            by_acceleration = path._response(conditions.given * is_acceleration)
            parts = curve - by_velocity - by_acceleration, by_velocity, by_acceleration
            stretch = between_graphs(pace.stretch_of_parts)(parts, spans, limits)
            curve = pace.mix(parts, stretch)
        else:
            stretch = pace.stretch_of_one_curve(curve, spans, limits)
        curve = curve / stretch[..., None, None, None] ** torch.arange(6, device=curve.device)[:, None]
        return path._with(curve, spans * stretch[..., None], path._knots)

    def moved(self, start: Values = None, goal: Values = None) -> "MinimumJerkPath":
        """The same shape and timing between new ends, each of which broadcasts to (..., D). None keeps that end.

        The shift is blended in as one minimum-jerk reach, or as one between each two points that have a condition. So
        it changes no condition, and no velocity or acceleration at the ends. A loop has no goal, and moves as a whole.
        """
        closed, period = self._conditions.closed, self._conditions.period
        if closed and goal is not None:
            raise ValueError("goal cannot be given for a closed path, which ends where it starts")
        if (
            self._is_one_reach()
            and (plain := self._as_plain(self._knots))
            and (new := plain.moved(self._knots, start, goal))
        ):
            return MinimumJerkPath(new[0], self._spans, new[1], self._conditions, self._like.dtype, times=self._times)
        batch, dims, shifts = tuple(self._spans.shape[:-1]), self._knots.shape[-1], []
        for name, value, old in (("start", start, self._knots[..., 0, :]), ("goal", goal, self._knots[..., -1, :])):
            end = old if value is None else as_tensor(name, value, self._like, "the path")
            batch = per_dimension(name, end, batch, dims)
            require_finite(name, end)
            shifts.append((end - old)[..., None, :])
        path, change = self._expanded(batch), shifts[0 if closed else 1] - shifts[0]
        if period is not None:
            change = change - whole_turns(change, period)
        if path._starts and ((path._spans == 0).all(-1) & change.any((-2, -1))).any():
            raise ValueError("start and goal cannot be moved apart on a path that takes no time")
        before = self._before()
        stops = sorted({0, before[-1], *(before[place // 2] for place in self._conditions.places)})
        blend = path._in_pieces(spline.blend(path._clock()[..., stops].diff()), stops)
        progress = pad(blend[..., before[:-1], 0, :], (0, 0, 0, 1), value=1.0)
        curve = path._curve + pad(shifts[0][..., None, :], (0, 0, 0, 5)) + change[..., None, :] * blend
        return path._with(curve, path._spans, path._knots + shifts[0] + change * progress)

    def __repr__(self) -> str:
        return f"MinimumJerkPath(points={tuple(self.points.shape)}, dtype={self._like.dtype})"

    def _is_one_reach(self) -> bool:
        """Whether nothing is asked of the path between its two ends, and each segment is one piece."""
        conditions, last = self._conditions, 2 * self._spans.shape[-1]
        special = self._starts or conditions.pauses or conditions.closed or conditions.period is not None
        return not (special or any(1 < place < last for place in conditions.places))

    def _as_plain(self, *arguments: Tensor) -> PlainPath | None:
        """The path as arrays, if a call with these arguments need not go through torch."""
        if not spline_cpu.is_plain(self._played, self._times, *arguments):
            return None
        if self._plain is None:
            batch = self._times.shape[:-1]
            arrays = spline_cpu.arrays(batch, self._played, self._played_spans, self._times)
            self._plain = PlainPath(tuple(batch), self._like.dtype, *arrays)
        return self._plain

    def _copy(self, tensor: Tensor) -> Tensor:
        return tensor.to(self._like.dtype, copy=True)

    def _with(self, curve: Tensor, spans: Tensor, knots: Tensor) -> "MinimumJerkPath":
        given = self._conditions.given
        conditions = self._conditions._replace(given=expand(given, (*spans.shape[:-1], *given.shape[-2:])))
        return MinimumJerkPath(curve, spans, knots, conditions, self._like.dtype, self._starts)

    def _expanded(self, batch: tuple[int, ...]) -> "MinimumJerkPath":
        rank = self._spans.ndim - 1
        if same_shape(batch, self._spans.shape[:rank]):
            return self
        return self._with(*(x.expand(*batch, *x.shape[rank:]) for x in (self._curve, self._spans, self._knots)))

    def _before(self) -> list[int]:
        """The number of pieces before each knot."""
        return self._starts or list(range(self._knots.shape[-2]))

    def _clock(self) -> Tensor:
        """When each piece starts and the last one ends, without the pauses."""
        return pad(self._spans.cumsum(-1), (1, 0))

    def _owners(self, edges: list[int]) -> Tensor:
        """The stretch that each piece is in, where stretch k is the pieces from `edges[k]` up to `edges[k + 1]`."""
        owners = [k for k in range(len(edges) - 1) for _ in range(edges[k], edges[k + 1])]
        return torch.tensor(owners, device=self._spans.device)

    def _in_pieces(self, curve: Tensor, edges: list[int]) -> Tensor:
        """A curve with one polynomial for each such stretch, cut into this path's pieces."""
        owners, clock = self._owners(edges), self._clock()
        return spline.advance(curve[..., owners, :, :], clock[..., :-1] - clock[..., edges][..., owners])

    def _durations(self) -> Tensor:
        if self._starts is None:
            return self._spans
        return torch.zeros_like(self._knots[..., 1:, 0]).index_add(-1, self._owners(self._starts), self._spans)

    def _response(self, given: Tensor) -> Tensor:
        """A smooth curve in this path's pieces that is zero at each knot, and has these values where any is given."""
        if self._starts is None:
            return self._conditions.solve(0 * self._knots, self._spans, given)
        # The solver cannot take the repeated points of `fastest`. They are one instant, so they have one state.
        durations, places = self._durations(), torch.tensor(self._conditions.places, device=given.device)
        instants = pad((durations > 0).cumsum(-1), (1, 0))
        if self._conditions.closed:
            instants = instants % instants[..., -1:].clamp(min=1)
        slots = torch.stack([2 * instants, 2 * instants + 1], -1).flatten(-2)[..., None]
        slots = slots.expand(*slots.shape[:-1], given.shape[-1])
        states = given.new_zeros(slots.shape).scatter(-2, slots[..., places, :], given).gather(-2, slots)
        every, takes_time = list(range(slots.shape[-2])), (durations > 0)[..., None, None]
        curve = spline.solve(0 * self._knots, torch.where(durations > 0, durations, 1.0), states, every)
        return self._in_pieces(torch.cat([curve[..., :3, :], curve[..., 3:, :] * takes_time], -2), self._starts)

    def _with_pauses(self) -> tuple[Tensor, Tensor]:
        """The curve and the spans, with a piece that stands still for each pause."""
        curves, spans, before, done = [], [], self._before(), 0
        for knot, seconds in self._conditions.pauses.items():
            still = pad(self._knots[..., knot, None, None, :], (0, 0, 0, 5))
            curves += [self._curve[..., done : before[knot], :, :], still]
            spans += [self._spans[..., done : before[knot]], seconds.expand(self._spans.shape[:-1])[..., None]]
            done = before[knot]
        return torch.cat([*curves, self._curve[..., done:, :, :]], -3), torch.cat([*spans, self._spans[..., done:]], -1)


def read_order(order: int) -> int:
    if not isinstance(order, (int, np.integer)) or not 0 <= order <= 3:
        raise ValueError(f"order should be 0 (position), 1 (velocity), 2 (acceleration) or 3 (jerk), not {order!r}")
    return int(order)
