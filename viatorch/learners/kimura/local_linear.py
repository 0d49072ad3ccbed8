"""The local linear controllers of Kimura & Kobayashi 1999, section 3.3."""

import math

import torch
from numpy.random import Generator
from torch import Tensor, nn

from viatorch.checks import Count, Finite, NonNegative, checked, per_item
from viatorch.jit import Compilable, clip, rule
from viatorch.layers.box_grid import BoxGrid

DECAY, CREDIT = range(2)
SETTLE_BELOW = 1e-2  # a smaller decay would cost digits in `base + credit * trace`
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
        self.scale = nn.Buffer(like.new_tensor(per_item("scale", scale, out_features)))
        self.offset = nn.Buffer(like.new_tensor(per_item("offset", offset, out_features)))
        self.low = nn.Buffer(like.new_tensor(per_item("low", low, out_features)))
        self.high = nn.Buffer(like.new_tensor(per_item("high", high, out_features)))
        if not (self.low < self.high).all():
            raise ValueError(f"high should be above low, not {high} against {low}")
        width = out_features * (grid.in_features + 1)  # for each action, a gain a feature and then the constant
        self.base = nn.Parameter(like.new_zeros(grid.num_boxes, width))
        self.trace = nn.Buffer(like.new_zeros(grid.num_boxes, width))
        self.lazy = nn.Buffer(like.new_tensor([1.0, 0.0]))  # decay and credit
        self.gains = nn.Buffer(like.new_zeros(width))  # of this event
        self.traced = nn.Buffer(grid.counts.new_zeros(grid.num_boxes))  # the boxes with a trace come first
        self.num_traced = nn.Buffer(grid.counts.new_zeros(1))
        self.is_traced = nn.Buffer(grid.counts.new_zeros(grid.num_boxes, dtype=torch.bool))
        self.local = nn.Buffer(like.new_zeros(grid.in_features), persistent=False)
        self.action = nn.Buffer(like.new_zeros(out_features), persistent=False)

    @property
    def weight(self) -> Tensor:
        """The paper's W: (boxes, out_features, in_features + 1)."""
        return (self.base + self.lazy[CREDIT] * self.trace).unflatten(-1, (self.out_features, -1))

    @property
    def eligibility(self) -> Tensor:
        """The paper's Trace, in the shape of `weight`."""
        return (self.lazy[DECAY] * self.trace).unflatten(-1, (self.out_features, -1))

    def forward(self, state: Tensor) -> Tensor:
        box, local = self.grid(state)
        gains = (self.base[box] + self.lazy[CREDIT] * self.trace[box]).unflatten(-1, (self.out_features, -1))
        a = (gains[..., :-1] * local.unsqueeze(-2)).sum(-1) + gains[..., -1]  # eq. 8
        return (self.offset + self.scale * a).clamp(self.low, self.high)

    @rule
    def begin(self, state: Tensor, rng: Generator | None = None) -> int:
        """Start an event at `state`: draw its box's gains, or take their means with no `rng`. Returns the box."""
        box = self.grid.locate(state, self.local)
        self.draw(box, rng)
        return box

    @rule
    def act(self, state: Tensor) -> Tensor:
        """The action under this event's gains. Returns `action`, which the next call rewrites."""
        self.grid.locate(state, self.local)
        self.control(self.local, self.action)
        return self.action

    @rule
    def draw(self, box: int, rng: Generator | None) -> None:
        """g = w + N(0, sigma^2), and Trace += g - w."""
        decay, credit = float(self.lazy[DECAY]), float(self.lazy[CREDIT])
        for i in range(len(self.gains)):
            self.gains[i] = float(self.base[box, i]) + credit * float(self.trace[box, i])
        if rng is not None:
            for i in range(len(self.gains)):
                noise = self.sigma * rng.standard_normal()
                self.gains[i] += noise
                self.trace[box, i] += noise / decay
                self.base[box, i] -= credit * (noise / decay)  # which leaves the weight as it was
            if not self.is_traced[box]:
                self.is_traced[box] = True
                self.traced[int(self.num_traced[0])] = box
                self.num_traced[0] += 1

    @rule
    def control(self, local: Tensor, action: Tensor) -> None:
        """Eq. 8, from local coordinates."""
        features = len(local)
        for i in range(self.out_features):
            first = i * (features + 1)
            a = float(self.gains[first + features])
            for j in range(features):
                a += float(self.gains[first + j]) * float(local[j])
            action[i] = clip(float(self.offset[i]) + float(self.scale[i]) * a, float(self.low[i]), float(self.high[i]))

    @rule
    def update(self, td: float, discount: float) -> None:
        """End an event: in every box, w += alpha_ac * td * Trace, and then Trace *= discount."""
        if not math.isfinite(td):
            raise ValueError("td is not finite: if the critic has diverged, try a lower learning rate")
        if not 0 <= discount <= 1:
            raise ValueError("discount should be between 0 and 1")
        self.lazy[CREDIT] += self.lr * float(td) * float(self.lazy[DECAY])
        self.lazy[DECAY] *= float(discount)
        if self.lazy[DECAY] < SETTLE_BELOW:
            self.settle()

    @rule
    def reset(self) -> None:
        """Clear the traces, at the start of an episode."""
        self.update(0.0, 0.0)

    @rule
    def settle(self) -> None:
        """Fold `decay` and `credit` into the boxes with a trace, and drop the traces that have died away."""
        decay, credit, kept = float(self.lazy[DECAY]), float(self.lazy[CREDIT]), 0
        for j in range(int(self.num_traced[0])):
            box, alive = int(self.traced[j]), False
            for i in range(len(self.gains)):
                trace = float(self.trace[box, i])
                self.base[box, i] += credit * trace
                self.trace[box, i] = trace * decay if abs(trace * decay) > DEAD else 0.0
                alive |= abs(trace * decay) > DEAD
            self.is_traced[box], self.traced[kept] = alive, box
            kept += alive
        self.num_traced[0], self.lazy[DECAY], self.lazy[CREDIT] = kept, 1.0, 0.0
