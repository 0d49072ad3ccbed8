"""The least stretch of a path's durations that brings it inside limits on velocity, acceleration and jerk.

Stretched by s, a path with given velocities and accelerations is another curve. On the old clock it is
    parts[0] + s parts[1] + s^2 parts[2],
the shares of its points, its given velocities and its given accelerations. On the new clock, its derivative of order n
is s^n times smaller. `limits` are (..., D), by that order.
"""

import math

import torch
from torch import Tensor

from viatorch.layers import spline, spline_cpu
from viatorch.layers.arguments import first_place

NAMES = {1: "velocity", 2: "acceleration", 3: "jerk"}
Limits = dict[int, Tensor]
Parts = tuple[Tensor, Tensor, Tensor]

_ROUNDING = 1e-12  # a path may start on a limit, so this share above it is on it
_MAX_STEPS = 200


def stretch_of_one_curve(coefficients: Tensor, durations: Tensor, limits: Limits) -> Tensor:
    """The stretch (...) where no velocity or acceleration is given. It is 1 if no limit applies to what moves."""
    stretch = torch.zeros_like(durations[..., 0])
    for order, limit in limits.items():
        load = (spline_cpu.peak(coefficients, durations, order) / limit).amax(-1)
        stretch = stretch.maximum(torch.where(load > 0, torch.where(load > 0, load, 1.0) ** (1 / order), 0.0))
    return torch.where(stretch > 0, stretch, 1.0)


def stretch_of_parts(parts: Parts, durations: Tensor, limits: Limits) -> Tensor:
    """The stretch (...) in general. Slower is not always gentler, so the search rises from zero and skips nothing."""
    still = (parts[0].detach(), parts[1].detach(), parts[2].detach()), durations.detach()
    bounds = {order: limit.detach() for order, limit in limits.items()}
    least = torch.full_like(durations[..., 0].detach(), 1e-30)
    stretch = _advance(*still, bounds, least)[0]
    stretch = start = torch.where(stretch > least, stretch, 1.0)  # with no limit on haste, the timing stays if it can
    for _ in range(_MAX_STEPS):
        before, (stretch, slope) = stretch, _advance(*still, bounds, stretch)
        if not torch.func.debug_unwrap(stretch > before).any():  # vmap cannot branch on a value
            break
    else:
        raise ValueError("within found no pace that keeps the given velocities and accelerations inside the limits")
    # At a root a Newton step does not move, but its derivative is the root's. Two give the second as well.
    rate = torch.where((slope < 0) & ((start != 1) | (stretch != 1)), 1 / slope, 0.0)
    for _ in range(2):
        curve = mix(parts, stretch)
        loads = [(spline_cpu.peak(curve, durations, n) / limit).amax(-1) / stretch**n for n, limit in limits.items()]
        load = torch.stack(loads).amax(0)
        stretch = stretch - rate * (load - load.detach())
    return stretch


def mix(parts: Parts, stretch: Tensor) -> Tensor:
    """The coefficients of the stretched path, on the old clock."""
    s = stretch[..., None, None, None]
    return parts[0] + s * (parts[1] + s * parts[2])


def _advance(parts: Parts, durations: Tensor, limits: Limits, stretch: Tensor) -> tuple[Tensor, Tensor]:
    """A stretch below which some peak's place is still over its limit; and the slope of the highest load."""
    curve, s, steps, loads, slopes = mix(parts, stretch), stretch[..., None], [], [], []
    for n, limit in limits.items():
        places = spline_cpu.locate_bounds(curve, durations, n)
        a, b, c = ((spline.value_at(part, n, *places) / limit[..., None, :]).flatten(-2) for part in parts)
        value = a + s * (b + s * c)
        rise, bend, load = value.sign() * (b + 2 * s * c), value.sign() * c, value.abs() / s**n
        # At s + step, the excess over the limit is p0 + p1 step + p2 step^2, less step^3 for jerk.
        aim = 1 + _ROUNDING / 2
        p0, p1 = value.abs() - aim * s**n, rise - aim * n * s ** (n - 1)
        p2 = bend - aim * math.comb(n, 2) * s ** (n - 2)
        if n == 3:  # no root lies beyond this bound, so up to there the parabola is below the cubic
            p2 = p2 - 2 * p2.abs().maximum(p1.abs().sqrt()).maximum(p0.abs() ** (1 / 3))
        root = (p1 * p1 - 4 * p0 * p2).sqrt()
        step = torch.where(p1 < 0, 2 * p0 / (root - p1), (root + p1) / (-2 * p2))
        over = load > 1 + _ROUNDING
        _require_hope(n, (over & ~((step > 0) & (step < 1e12 * s.clamp(min=1)))).unflatten(-1, (2, -1)).any(-2))
        steps.append(torch.where(over, step, 0.0))
        loads.append(load)
        slopes.append(rise / s**n - n * load / s)
    highest = torch.cat(loads, -1).argmax(-1, keepdim=True)
    return stretch + torch.cat(steps, -1).amax(-1), torch.cat(slopes, -1).gather(-1, highest)[..., 0]


def _require_hope(order: int, hopeless: Tensor) -> None:
    if torch.func.debug_unwrap(hopeless).any():
        raise ValueError(
            f"{NAMES[order]} is over its limit in {first_place(hopeless, 'dimension')} at every pace that the other "
            "limits allow, with the velocities and accelerations that were given"
        )
