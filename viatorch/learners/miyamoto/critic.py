"""The TD(lambda) critic of Miyamoto et al. 2004, section 3.1.2."""

from typing import Annotated, Any

import torch
from torch import Tensor, nn

from viatorch.checks import Count, Finite, Fraction, NonNegative, Positive, checked
from viatorch.jit import Compilable, clip, follow_trace_, rule
from viatorch.layers.agsbf import AGSBF, Radius
from viatorch.layers.gaussian_units import Input

State = Annotated[Tensor, "net.in_features"]


class TracedAGSBF(AGSBF):
    """A one-output AGSBF with an eligibility trace for each unit."""

    growing = (*AGSBF.growing, "trace")

    def __init__(self, in_features: int, **options: Any) -> None:
        super().__init__(in_features, 1, **options)
        self.trace = nn.Buffer(torch.zeros_like(self.weight[0]).detach())

    @rule
    def follow(self, x: Input, step: Finite, decay: Finite) -> None:
        """trace += b(x) (eq. 20), weight += step trace (eq. 18), and trace *= decay."""
        self.index.mark(x, self.trace)
        follow_trace_(self.weight[0], self.trace, step, decay)


class TDCritic(Compilable):
    """Estimates the value P(s) on a growing Gaussian network.

    Args:
        gamma, trace_decay, lr: gamma_v, lambda and eta_c of eqs 14, 20 and 18.
        p_min, p_max: the least and the greatest value. An empty critic gives `p_max`, which drives exploration.
        td_limit: the TD error that the weights see is clipped to this share of `p_max - p_min` (eq. 19).
        network: `a_min`, `e_max`, `period`, `max_units`, `negligible` and `device`, as for `AGSBF`. `e_max` is a
            TD error, by default 1/3000 of the range of values.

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
        if network.get("e_max") is None:
            network["e_max"] = (p_max - p_min) / 3000  # the paper's 0.01, at the default range
        self.net = TracedAGSBF(in_features, radius=radius, dtype=dtype, **network)
        self.output = nn.Buffer(self.net.radius.new_zeros(1), persistent=False)

    def forward(self, state: Tensor) -> Tensor:
        return torch.where(self.net.size[0] > 0, self.net(state)[..., 0], self.p_max)

    @rule(learns=False)
    def reset(self) -> None:
        """Clear the traces, at the start of an episode."""
        self.net.trace.zero_()

    @rule(learns=False)
    def value(self, state: State) -> float:
        """`forward` for one state."""
        return float(self.net.evaluate(state, self.output)[0]) if self.net.size[0] else self.p_max

    @rule(learns=False)
    def shortfall(self, state: State) -> float:
        """The factor on the noise in eq. 21, (p_max - P) / (p_max - p_min), kept within 0 and 1."""
        return clip((self.p_max - self.value(state)) / (self.p_max - self.p_min), 0.0, 1.0)

    @rule
    def update(self, state: State, reward: Finite, next_state: State, terminal: bool = False) -> float:
        """Learn from one transition, and return its TD error, r + gamma P(next) - P(state)."""
        value = self.value(state)
        td = float(reward) + (0.0 if terminal else self.gamma * self.value(next_state)) - value  # eq. 14
        limit = self.td_limit * (self.p_max - self.p_min)
        limited = clip(td, -limit, limit)  # eq. 19
        if abs(td) > self.net.e_max and self.net.is_novel(state):
            self.output[0] = value + limited
            self.net.allocate(state, self.output)
        self.net.follow(state, self.lr * limited, self.gamma * self.trace_decay)  # eqs 18 and 20
        return td
