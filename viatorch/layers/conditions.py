"""What a path must do besides passing its points: given velocities and accelerations, pauses, loops and angles."""

import math
import operator
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from viatorch.checks import require_finite
from viatorch.layers import spline, spline_cpu
from viatorch.layers.arguments import Values, as_tensor, broadcast, expand, per_dimension, require

ByPoint = Mapping[int, Values] | None

ENDS = ("start_velocity", "start_acceleration", "end_velocity", "end_acceleration")


class Conditions(NamedTuple):
    """The conditions on a batch of paths, in float64. The knots are the points, and then a loop's first point again.

    The velocity at knot k is at place 2 k, and the acceleration at 2 k + 1. What has no place listed is free.
    """

    places: list[int]
    given: Tensor  # (..., len(places), D), the values at those places
    moving: bool  # whether any of them may be other than zero
    pauses: dict[int, Tensor]  # (...) seconds, by knot in order
    closed: bool
    period: Tensor | None  # (D,), with 0 where it does not wrap

    def solve(self, knots: Tensor, durations: Tensor, given: Tensor) -> Tensor:
        """The coefficients of the least-jerk curve through `knots` that has the values `given` at these places."""
        loose = [order for order in (0, 1) if order not in self.places] if self.closed else None
        if not loose:
            return spline_cpu.solve(knots, durations, given, self.places)
        # The curve is linear in the state where the loop joins. Two more dimensions answer to a unit change of it.
        dims, last = knots.shape[-1], 2 * durations.shape[-1]
        units = pad(torch.eye(2, dtype=given.dtype, device=given.device)[loose + loose], (dims, 0))
        given = torch.cat([pad(given, (0, 2)), units.expand(*given.shape[:-2], -1, -1)], -2)
        places = self.places + loose + [last + order for order in loose]
        return spline.close(spline_cpu.solve(pad(knots, (0, 2)), durations, given, places), durations, loose)


def read_conditions(
    points: Tensor,
    batch: tuple[int, ...],
    ends: tuple[Values, ...],
    velocities: ByPoint = None,
    accelerations: ByPoint = None,
    pauses: ByPoint = None,
    closed: bool = False,
    period: Any = None,
) -> tuple[Tensor, Conditions]:
    """The knots, as a float64 copy, and the conditions. Both have the batch shape that all the arguments make."""
    count, dims = points.shape[-2:]
    if closed not in (True, False):
        raise ValueError(f"closed should be True or False, not {closed!r}")
    asked, waits = _by_place(count, ends, velocities, accelerations, closed), {}
    for knot, name, value in _by_point("pauses", pauses, count):
        waits[knot] = as_tensor(name, value, points, "points").to(torch.float64, copy=True)
        if not (type(value) is float and 0 <= value < math.inf):
            require(name, "finite and at least 0", (waits[knot] >= 0) & waits[knot].isfinite())
        batch = broadcast(name, waits[knot].shape, batch)
        for place in (2 * knot, 2 * knot + 1):
            if place in asked and not _is_zero(asked[place][1]):
                raise ValueError(f"{asked[place][0]} cannot be given with {name}, where the path stands still")
            asked[place] = name, 0

    last = 2 * (count if closed else count - 1)
    values: dict[int, Tensor | None] = {} if closed else {0: None, 1: None, last: None, last + 1: None}  # None is zero
    for place, (name, value) in asked.items():
        if isinstance(value, str):
            if value != "free":
                raise ValueError(f'{name} should be numbers or "free", not {value!r}')
            values.pop(place, None)
        elif _is_zero(value):
            values[place] = None
        else:
            values[place] = value = as_tensor(name, value, points, "points")
            batch = per_dimension(name, value, batch, dims)
            require_finite(name, value)
    if closed:
        values.update({last + order: values[order] for order in (0, 1) if order in values})
    elif count == 2 and not values:  # every parabola has no jerk: take the straight line
        values[1] = None

    knots = torch.cat([points, points[..., :1, :]], -2).double() if closed else points.to(torch.float64, copy=True)
    if period is not None:
        period = _read_period(period, points)
        knots = knots - pad(whole_turns(knots.diff(dim=-2), period).cumsum(-2), (0, 0, 1, 0))
    given = knots.new_zeros((*batch, len(values), dims))
    if moving := any(value is not None for value in values.values()):
        zero = given[..., 0, :]
        given = torch.stack([zero if value is None else zero + value for value in values.values()], -2)
    conditions = Conditions(list(values), given, moving, waits, closed, period)
    return expand(knots, (*batch, *knots.shape[-2:])), conditions


def in_order(function: str, keywords: dict[str, Any]) -> tuple[Any, ...]:
    """The conditions that `function` got as keywords, as `read_conditions` takes them after the batch shape."""
    others = {"velocities": None, "accelerations": None, "pauses": None, "closed": False, "period": None}
    for name in keywords:
        if name not in ENDS and name not in others:
            raise TypeError(f"{function}() got an unexpected keyword argument {name!r}")
    return tuple(map(keywords.get, ENDS)), *(keywords.get(name, default) for name, default in others.items())


def whole_turns(steps: Tensor, period: Tensor) -> Tensor:
    """What to take from `steps` (..., D) so that angles go the short way."""
    return (steps / torch.where(period > 0, period, 1.0)).detach().round() * period


def _by_place(
    count: int, ends: tuple[Values, ...], velocities: ByPoint, accelerations: ByPoint, closed: bool
) -> dict[int, tuple[str, Values]]:
    """Each velocity and acceleration that was asked for, with its name."""
    asked = {}
    for i, value in enumerate(ends):
        if value is not None:
            if closed and i > 1:
                raise ValueError(f"{ENDS[i]} cannot be given for a closed path, which ends as it starts")
            asked[i if i < 2 else 2 * count - 4 + i] = ENDS[i], value
    for order, argument, items in ((0, "velocities", velocities), (1, "accelerations", accelerations)):
        for knot, name, value in _by_point(argument, items, count):
            if 2 * knot + order in asked:
                raise ValueError(f"{name} is given already, as {asked[2 * knot + order][0]}")
            asked[2 * knot + order] = name, value
    return asked


def _by_point(name: str, items: ByPoint, count: int) -> list[tuple[int, str, Values]]:
    """The point, name and value of each item, in the order of the points."""
    if items is None:
        return []
    if not isinstance(items, Mapping):
        raise ValueError(f"{name} should be a dict from a point's index to its value, not {type(items).__name__}")
    found: dict[int, tuple[int, str, Values]] = {}
    for key, value in items.items():
        if isinstance(key, bool) or not hasattr(key, "__index__") or not -count <= key < count:
            raise ValueError(f"{name} has the key {key!r}, which is not the index of one of {count} points")
        knot = operator.index(key) % count
        if knot in found:
            raise ValueError(f"{name}[{key}] is given already, as {found[knot][1]}")
        if value is not None:
            found[knot] = knot, f"{name}[{key}]", value
    return [found[knot] for knot in sorted(found)]


def _is_zero(value: Values) -> bool:
    return isinstance(value, int | float) and value == 0


def _read_period(period: Any, points: Tensor) -> Tensor:
    if isinstance(period, list | tuple):
        period = [0.0 if each is None else each for each in period]
    period = as_tensor("period", period, points, "points").to(torch.float64, copy=True)
    if period.ndim > 1 or period.numel() not in (1, points.shape[-1]):
        raise ValueError(f"period should be one value or {points.shape[-1]}, not of shape {tuple(period.shape)}")
    require("period", "positive and finite, or None", (period >= 0) & period.isfinite(), "dimension")
    return period
