"""The TD(lambda) critic of Miyamoto et al. 2004, section 3.1.2."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from viatorch.checks import Count, Finite, Fraction, NonNegative, Positive, checked
from viatorch.jit import Compilable, clip, follow_trace_, is_vector, rule
from viatorch.layers.agsbf import AGSBF, Radius


class TracedAGSBF(AGSBF):
    """A one-output AGSBF with an eligibility trace for each unit."""

    growing = (*AGSBF.growing, "trace")

    def __init__(self, in_features: int, **options: Any) -> None:
        super().__init__(in_features, 1, **options)
        self.trace = nn.Buffer(torch.zeros_like(self.weight[0]).detach())


class TDCritic(Compilable):
    """Estimates the value P(s) on a growing Gaussian network.

    Args:
        gamma, trace_decay, lr: gamma_v, lambda and eta_c of eqs 14, 20 and 18.
        p_min, p_max: the least and the greatest value. An empty critic gives `p_max`, which drives exploration.
        td_limit: the TD error that the weights see is clipped to this share of `p_max - p_min` (eq. 19).
        network: `a_min`, `e_max`, `period`, `max_units`, `negligible` and `device`, as for `AGSBF`.

    Shape:
        (..., in_features) -> (...)
    """

    @checked
    def __init__(
        self,
        in_features: Count,
        *,
        radius: Radius,
        gamma: Fraction = 0.9,
        trace_decay: Fraction = 1.0,
        lr: NonNegative = 0.3,
        p_min: Finite = -20.0,
        p_max: Finite = 10.0,
        td_limit: Positive = 1 / 500,
        dtype: Any = None,
        **network: Any,
    ) -> None:
        super().__init__()
        if p_max <= p_min:
            raise ValueError(f"p_max should be above p_min, not {p_max} against {p_min}")
        self.gamma, self.trace_decay, self.lr = gamma, trace_decay, lr
        self.p_min, self.p_max, self.td_limit = p_min, p_max, td_limit
        self.net = TracedAGSBF(in_features, radius=radius, dtype=dtype, **network)

    def forward(self, state: Tensor) -> Tensor:
        return torch.where(self.net.size[0] > 0, self.net(state)[..., 0], self.p_max)

    @rule
    def reset(self) -> None:
        """Clear the traces, at the start of an episode."""
        self.net.trace.zero_()

    @rule
    def value(self, state: Tensor) -> float:
        """`forward` for one state."""
        return self.net.output(state, 0, self.p_max)

    @rule
    def shortfall(self, state: Tensor) -> float:
        """The factor on the noise in eq. 21: 0 at the greatest value, and 1 at the least."""
        return clip((self.p_max - self.value(state)) / (self.p_max - self.p_min), 0.0, 1.0)

    @rule
    def update(self, state: Tensor, reward: float, next_state: Tensor, terminal: bool = False) -> float:
        """Learn from one transition, and return its TD error."""
        if not is_vector(state, self.net.in_features):
            raise ValueError("state should be a finite vector with one value a feature")
        if not is_vector(next_state, self.net.in_features):
            raise ValueError("next_state should be a finite vector with one value a feature")
        if not math.isfinite(reward):
            raise ValueError("reward is not finite")
        value = self.value(state)
        td = float(reward) + (0.0 if terminal else self.gamma * self.value(next_state)) - value  # eq. 14
        limit = self.td_limit * (self.p_max - self.p_min)
        limited = clip(td, -limit, limit)  # eq. 19
        if abs(td) > self.net.e_max and self.net.is_novel(state):
            unit = self.net.allocate(state)
            self.net.weight[0, unit] = value + limited
        self.net.add_basis(self.net.trace, state, 1.0)  # eq. 20, with the basis of the state being judged
        follow_trace_(self.net.weight[0], self.net.trace, self.lr * limited, self.gamma * self.trace_decay)  # eq. 18
        return td
