"""The local linear controllers of Kimura & Kobayashi 1999, section 3.3."""

import math
from typing import Annotated, Any

import torch
from numpy.random import Generator
from torch import Tensor, nn

from viatorch.checks import Count, Finite, NonNegative, checked, per_item
from viatorch.jit import OUT, Compilable, Constant, Scalar, StateError, clip, flat, largest, normal_, rule
from viatorch.layers.box_grid import BoxGrid
from viatorch.learners.kimura.box_critic import Box, State

FOLD_BELOW = 1e-2  # a smaller decay would cost digits in `base + credit * trace`
DEAD = 1e-20


class LocalLinearGaussian(Compilable):
    """One linear controller a box, whose gains are drawn around their weights once an event.

    The paper updates every box's weights and traces at every event. This does the same in constant time, by keeping
    the paper's trace as `decay * trace` and its weights as `base + credit * trace`, for two numbers `decay` and
    `credit`. Read them as `weight` and `eligibility`; the parameter is `base`.

    Args:
        sigma: the gains' standard deviation.
        lr: alpha_ac.
        scale, offset: the action is `offset + scale * a`, for `a` of eq. 8...
        low, high: ...within these limits. Each is one number, or one an action.

    Shape:
        (..., in_features) -> (..., out_features), with the mean gains.
    """

    @checked
    def __init__(
        self,
        grid: BoxGrid,
        out_features: Count = 1,
        *,
        sigma: NonNegative = 0.5,
        lr: NonNegative = 0.01,
        scale: Finite | list[Finite] = 1.0,
        offset: Finite | list[Finite] = 0.0,
        low: float | list[float] = -math.inf,
        high: float | list[float] = math.inf,
    ) -> None:
        super().__init__()
        self.grid, self.out_features, self.sigma, self.lr = grid, out_features, sigma, lr
        like = grid.low
        self.scale = Constant(like.new_tensor(per_item("scale", scale, out_features)))
        self.offset = Constant(like.new_tensor(per_item("offset", offset, out_features)))
        self.low = Constant(like.new_tensor(per_item("low", low, out_features)))
        self.high = Constant(like.new_tensor(per_item("high", high, out_features)))
        if not (self.low < self.high).all():
            raise ValueError(f"high should be above low, not {high} against {low}")
        width = out_features * (grid.in_features + 1)  # for each action, a gain a feature and then the constant
        self.base = nn.Parameter(like.new_zeros(grid.num_boxes, width))
        self.trace = nn.Buffer(like.new_zeros(grid.num_boxes, width))
        self.decay, self.credit = Scalar(1.0), Scalar(0.0)
        self.gains = nn.Buffer(like.new_zeros(out_features, grid.in_features + 1))  # of this event
        self.noise = nn.Buffer(like.new_zeros(width), persistent=False)
        self.traced = nn.Buffer(grid.counts.new_zeros(grid.num_boxes))  # the boxes with a trace come first
        self.num_traced = Scalar(0, below=grid.num_boxes + 1)
        self.is_traced = nn.Buffer(grid.counts.new_zeros(grid.num_boxes, dtype=torch.bool))
        self.local = nn.Buffer(like.new_zeros(grid.in_features), persistent=False)
        self.action = nn.Buffer(like.new_zeros(out_features), persistent=False)

    @property
    def weight(self) -> Tensor:
        """The paper's W: (boxes, out_features, in_features + 1)."""
        return (self.base + self.credit * self.trace).unflatten(-1, (self.out_features, -1))

    @property
    def eligibility(self) -> Tensor:
        """The paper's Trace, in the shape of `weight`."""
        return (self.decay * self.trace).unflatten(-1, (self.out_features, -1))

    def forward(self, state: Tensor) -> Tensor:
        box, local = self.grid(state)
        gains = (self.base[box] + self.credit * self.trace[box]).unflatten(-1, (self.out_features, -1))
        a = (gains[..., :-1] * local.unsqueeze(-2)).sum(-1) + gains[..., -1]  # eq. 8
        return (self.offset + self.scale * a).clamp(self.low, self.high)

    @rule
    def begin(self, state: State, rng: Generator | None = None) -> int:
        """Start an event at `state`: draw its box's gains, or take their means with no `rng`. Returns the box."""
        box = self.grid.locate(state, self.local)
        self.draw(box, rng)
        return box

    @rule(learns=False)
    def act(self, state: State) -> Tensor:
        """The action under this event's gains. Returns `action`, which the next call rewrites."""
        self.grid.locate(state, self.local)
        self.control(self.local, self.action)
        return self.action

    @rule
    def draw(self, box: Box, rng: Generator | None) -> None:
        """g = w + N(0, sigma^2), and Trace += g - w."""
        gains = flat(self.gains).copy_(self.base[box]).add_(self.trace[box], alpha=self.credit)
        if rng is not None:
            gains.add_(normal_(self.noise, rng).mul_(self.sigma))
            self.trace[box].add_(self.noise.div_(self.decay))
            self.base[box].add_(self.noise, alpha=-self.credit)  # which leaves the weight as it was
            if not self.is_traced[box]:
                self.is_traced[box], self.traced[self.num_traced] = True, box
                self.num_traced += 1

    @rule(learns=False)
    def control(self, local: State, action: Annotated[Tensor, "out_features", OUT]) -> None:
        """`act` from local coordinates: a = g . (local, 1) (eq. 8), scaled and limited."""
        for i in range(len(action)):  # vector operations would add a fifth to a step of Kimura's agent
            a = self.gains[i, -1]
            for j in range(len(local)):
                a = a + self.gains[i, j] * local[j]
            action[i] = clip(self.offset[i] + self.scale[i] * a, self.low[i], self.high[i])

    @rule
    def update(self, td: Finite, discount: Finite) -> None:
        """End an event: in every box, w += alpha_ac * td * Trace, and then Trace *= discount."""
        if not 0 <= discount <= 1:
            raise ValueError("discount should be between 0 and 1")
        self.credit += self.lr * td * self.decay
        self.decay *= discount
        if self.decay < FOLD_BELOW:
            self._fold()

    @rule
    def reset(self) -> None:
        """Clear the traces, at the start of an episode."""
        self.update(0.0, 0.0)

    @rule(inlined=False)
    def _fold(self) -> None:
        """Fold `decay` and `credit` into the boxes with a trace, and drop the traces that have died away."""
        kept = 0
        for j in range(self.num_traced):
            box = int(self.traced[j])
            self.base[box].add_(self.trace[box], alpha=self.credit)
            self.is_traced[box] = alive = largest(self.trace[box].mul_(self.decay)) > DEAD
            if not alive:
                self.trace[box].zero_()
            self.traced[kept], kept = box, kept + alive
        self.num_traced, self.decay, self.credit = kept, 1.0, 0.0

    def check_state(self, tensors: dict[str, Any]) -> None:
        super().check_state(tensors)
        if sorted(tensors["traced"][: tensors["num_traced"]].tolist()) != tensors["is_traced"].nonzero()[:, 0].tolist():
            raise StateError("traced should start with the boxes that is_traced marks")
