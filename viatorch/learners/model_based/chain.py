"""A policy that is a chain of via-points, each with its own linear feedback."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from viatorch.checks import Count, Period, Positive, checked, each_period
from viatorch.jit import Compilable, Constant, Scalar, rule, wrap_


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
        self.period = Constant(torch.tensor(periods, dtype=torch.float64), persistent=False)
        self.durations = nn.Parameter(self.period.new_full((links,), interval), requires_grad=False)
        self.expected = nn.Parameter(self.period.new_zeros(links, situation), requires_grad=False)
        self.via = nn.Parameter(self.period.new_zeros(links, choice), requires_grad=False)
        self.gain = nn.Parameter(self.period.new_zeros(links, choice, situation), requires_grad=False)
        self.link = Scalar(0, below=links)
        self.error = nn.Buffer(self.period.new_zeros(situation), persistent=False)
        self.choice = nn.Buffer(self.period.new_zeros(choice))

    @rule(learns=False)
    def reset(self) -> None:
        self.link = 0

    @rule(learns=False)
    def choose(self, state: Annotated[Tensor, "features"], acceleration: Annotated[Tensor, "dimensions"]) -> float:
        """Fill `choice` with the next via-point, and return the time to it."""
        k, self.link = self.link, min(self.link + 1, self.via_points)
        self.error[: self.features].copy_(state)
        self.error[self.features :].copy_(acceleration)
        wrap_(self.error.sub_(self.expected[k])[: self.features], self.period)
        self.choice.copy_(self.via[k])
        for i in range(len(self.choice)):  # unlike addmv_, this rounds alike in both engines, which then plan alike
            for j in range(len(self.error)):
                self.choice[i] += self.gain[k, i, j] * self.error[j]
        return float(self.durations[k])
