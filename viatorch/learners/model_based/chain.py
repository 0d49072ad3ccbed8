"""A policy that is a chain of via-points, each with its own linear feedback."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from viatorch.checks import Count, Period, Positive, checked, each_period
from viatorch.jit import Compilable, rule, wrap


class ViaPointChain(Compilable):
    """Passes `via_points` via-points in order, and then repeats one more, `interval` apart, for ever.

    Link k leads to via-point k in `durations[k]`. It looks at the situation, which is the plant's state and then the
    curve's acceleration, and chooses

        via[k] + gain[k] @ (situation - expected[k])

    A choice is (3, dimensions), flattened: the distance and the velocity gained over coasting, and the acceleration.
    """

    @checked
    def __init__(
        self,
        features: Count,
        dimensions: Count,
        *,
        via_points: Annotated[Count, Field(le=1000)],
        interval: Positive,
        period: Period = None,
    ) -> None:
        super().__init__()
        self.features, self.dimensions, self.via_points, self.interval = features, dimensions, via_points, interval
        links, situation, choice = via_points + 1, features + dimensions, 3 * dimensions
        periods = each_period(period, features)
        self.period = nn.Buffer(torch.tensor(periods, dtype=torch.float64), persistent=False)
        self.durations = nn.Parameter(self.period.new_full((links,), interval), requires_grad=False)
        self.expected = nn.Parameter(self.period.new_zeros(links, situation), requires_grad=False)
        self.via = nn.Parameter(self.period.new_zeros(links, choice), requires_grad=False)
        self.gain = nn.Parameter(self.period.new_zeros(links, choice, situation), requires_grad=False)
        self.link = nn.Buffer(torch.zeros(1, dtype=torch.long))
        self.choice = nn.Buffer(self.period.new_zeros(choice))

    @rule
    def reset(self) -> None:
        self.link[0] = 0

    @rule
    def choose(self, state: Tensor, acceleration: Tensor) -> float:
        """Fill `choice` with the next via-point, and return the time to it."""
        k = int(self.link[0])
        self.link[0] = min(k + 1, self.via_points)
        self.choice.copy_(self.via[k])
        for j in range(self.features + self.dimensions):
            error = float(state[j] if j < self.features else acceleration[j - self.features])
            error -= float(self.expected[k, j])
            if j < self.features and self.period[j] > 0:
                error = wrap(error, float(self.period[j]))
            for i in range(len(self.choice)):  # in this order in both engines, which then plan from the same data
                self.choice[i] += float(self.gain[k, i, j]) * error
        return float(self.durations[k])
