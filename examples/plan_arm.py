"""Plan a Franka Panda's quickest move through waypoints, change the target half-way, and draw each joint's limits."""

from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure

from viatorch import fastest

LOW = np.array([-2.8973, -1.7628, -2.8973, -3.0718, -2.8973, -0.0175, -2.8973])
HIGH = np.array([2.8973, 1.7628, 2.8973, -0.0698, 2.8973, 3.7525, 2.8973])
LIMITS = {
    "position": (LOW, HIGH),
    "velocity": np.array([2.175] * 4 + [2.61] * 3),
    "acceleration": np.array([15, 7.5, 10, 12.5, 15, 20, 20]),
    "jerk": np.array([15, 7.5, 10, 12.5, 15, 20, 20]) * 20,  # far gentler than the arm allows
}
WAYPOINTS = [
    [0.0, -0.8, 0.0, -2.4, 0.0, 1.6, 0.8],
    [0.9, 0.2, 0.4, -1.6, -0.8, 2.4, 1.9],
    [1.6, 0.6, -0.5, -0.9, 0.6, 3.7, 0.4],
    [2.4, -0.3, -1.2, -1.9, 1.5, 2.2, -1.0],
]
NEW_TARGET = [-0.4, 1.0, 0.8, -2.8, -1.0, 2.0, 2.0]


def main(picture: Path) -> float:
    """Returns the largest share of a limit on velocity, acceleration or jerk that the arm uses."""
    first = fastest(WAYPOINTS, **LIMITS)
    now = first.duration / 2
    second = fastest([first(now), NEW_TARGET], **LIMITS, start_velocity=first(now, 1), start_acceleration=first(now, 2))

    phase, figure = torch.linspace(0, 1, 400, dtype=torch.float64), Figure(figsize=(9, 7.5), layout="constrained")
    grid = figure.subplots(7, 4, sharex=True)
    for order, (name, limit) in enumerate(LIMITS.items()):
        low, high = limit if order == 0 else (-limit, limit)
        grid[0, order].set_title(name)
        grid[-1, order].set_xlabel("time (s)")
        for joint, axes in enumerate(grid[:, order]):
            axes.plot(now + phase * now, first(now + phase * now, order)[:, joint], "lightgray", label="dropped")
            axes.plot(phase * now, first(phase * now, order)[:, joint], label="to the waypoints")
            t = phase * second.duration
            axes.plot(now + t, second(t, order)[:, joint], label="to the new target")
            axes.hlines([low[joint], high[joint]], 0, now + t[-1], "k", ":", label="limits")
            margin = 0.1 * (high - low)[joint]
            axes.set_ylim(low[joint] - margin, high[joint] + margin)
            if order == 0:
                axes.plot(first.times, first.points[:, joint], "k.")
                axes.set_ylabel(f"joint {joint + 1}")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4)
    figure.savefig(picture, dpi=90)
    limits = list(LIMITS.values())
    return max((path.peak(order).numpy() / limits[order]).max() for path in (first, second) for order in (1, 2, 3))


if __name__ == "__main__":
    print(f"largest share of a limit: {main(Path('plan_arm.png')):.5f}")
