"""The Adaptive Gaussian Softmax Basis Function network (Miyamoto et al. 2004, section 3.1.1)."""

import copy
import math
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor, nn

from viatorch.checks import (
    Count,
    Finite,
    NonNegative,
    Period,
    Positive,
    checked,
    each_period,
    per_item,
    require_features,
)
from viatorch.jit import OUT, is_plain, largest, rule
from viatorch.kernels import gaussian
from viatorch.layers.gaussian_units import GaussianUnits, Input

Radius = Positive | list[Positive]
Inputs = Annotated[Tensor, "*rows", "in_features"]
Outputs = Annotated[Tensor, "out_features"]
Threshold = Annotated[float, Field(gt=0, lt=1)]

CHUNK = 2**17  # the most numbers in one of `forward`'s temporaries, so that they stay in a CPU's cache
WORTH_SORTING = 2**23  # (row, unit) pairs


class AGSBF(GaussianUnits):
    """A normalised Gaussian network that adds a unit wherever none is near and the error is large.

    Args:
        radius: the units' standard deviation: one number, or one a feature.
        a_min: a unit is added only where every activation is below this...
        e_max: ...and some output is wrong by more than this.
        period: one number, or one a feature. None or 0 means that the feature does not wrap.
        max_units: needing more units than this raises `UnitLimitError`.
        negligible: updates skip each unit whose activation is below this share of the largest. The default moves an
            output by about 1e-8 of the weights' range. `forward` and `basis` are exact.

    Shape:
        - Input: (..., in_features). Output: (..., out_features); zero while there are no units.
        - `centres` is (in_features, capacity) and `weight` is (out_features, capacity). The first `num_units` columns
          are in use.
    """

    @checked
    def __init__(
        self,
        in_features: Count,
        out_features: Count = 1,
        *,
        radius: Radius,
        a_min: Threshold = 0.6,
        e_max: NonNegative = 0.01,
        period: Period = None,
        max_units: Count = 100_000,
        negligible: Annotated[float, Field(ge=1e-17, lt=1)] = 1e-9,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        radii = torch.tensor(per_item("radius", radius, in_features), device=device, dtype=dtype)
        periods = radii.new_tensor(each_period(period, in_features))
        super().__init__(radii, periods, out_features, max_units, negligible)
        self.a_min, self.e_max = a_min, e_max
        self.scratch = nn.Buffer(radii.new_zeros(out_features), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        """Eq. 17. Differentiable; it never grows the network."""
        require_features("x", x, self.in_features, self.weight)
        parts = self._chunks(x)
        if len(parts) > 1 and is_plain(x, self.weight):  # small results between large temporaries fragment the heap
            y = x.new_empty(x.numel() // self.in_features, self.out_features)
            for part, out in zip(parts, y.split(len(parts[0])), strict=True):
                torch.mm(self._padded_basis(part), self.weight.detach().T, out=out)
        else:
            weight = self.weight.T.clone()  # so that an update before `backward` does not reach this graph
            y = torch.cat([self._padded_basis(part) @ weight for part in parts])
        return y.reshape(*x.shape[:-1], self.out_features)

    def basis(self, x: Tensor) -> Tensor:
        """Eq. 16: (..., in_features) -> (..., num_units)."""
        require_features("x", x, self.in_features, self.weight)
        parts = [self._padded_basis(part)[:, : self.num_units] for part in self._chunks(x)]
        return torch.cat(parts).reshape(*x.shape[:-1], self.num_units)

    def _chunks(self, x: Tensor) -> tuple[Tensor, ...]:
        rows = x.reshape(-1, self.in_features)
        if torch.compiler.is_compiling():
            return (rows,)
        step = CHUNK // self.centres.shape[1] if x.is_cpu else 64 * CHUNK // self.centres.numel()
        return rows.split(max(1, step)) if len(rows) > step else (rows,)

    def _padded_basis(self, x: Tensor) -> Tensor:
        """The basis over the whole capacity, so that no shape depends on a tensor's value."""
        fixed = x.detach()
        if not is_plain(fixed, self.centres, self.radius):
            used = torch.arange(self.centres.shape[1], device=x.device) < self.size
            distance = gaussian.squared_distance(x, self.centres, self.radius, self.period)
            return torch.softmax(torch.where(used, -distance / 2, torch.finfo(x.dtype).min), -1) * used
        with self._lock:
            self._refresh()
            basis = self.index.basis(fixed)
        if self.num_units == 0 or is_plain(x):
            return basis
        return gaussian.move_basis(basis, fixed, x - fixed, self.centres, self.radius, self.period)

    def update(self, x: Any, target: Any, lr: float = 0.3) -> None:
        """Learn from one sample, or from rows in order: allocate a unit, or take an LMS step.

        Shape:
            x: (in_features,) or (rows, in_features). target: (out_features,) or (rows, out_features); with one output,
            that dimension may be left out.
        """
        x, target = (v if isinstance(v, Tensor) else self.radius.new_tensor(v) for v in (x, target))
        require_features("x", x, self.in_features, self.weight)
        if self.out_features == 1 and target.shape == x.shape[:-1]:
            target = target.unsqueeze(-1)
        if target.shape != (shape := (*x.shape[:-1], self.out_features)):
            raise ValueError(f"target should have shape {shape}, not {tuple(target.shape)}")
        require_features("target", target, self.out_features, self.weight)
        if x.dtype not in (torch.float32, torch.float64):
            raise ValueError(f"x should be float32 or float64 to learn from, not {x.dtype}")
        if not 0 <= lr <= 2:
            raise ValueError(f"lr should be between 0 and 2, where LMS is stable, not {lr}")
        x, target = (v.detach().reshape(-1, v.shape[-1]).contiguous().cpu() for v in (x, target))
        if self.weight.is_cpu:
            self._update_rows(x, target, float(lr))
        else:  # rows in order cannot use a GPU
            twin = copy.deepcopy(self).cpu()
            twin._update_rows(x, target, float(lr))
            self.load_state_dict(twin.state_dict())

    def _update_rows(self, x: Tensor, target: Tensor, lr: float) -> None:
        """A long job runs on sorted units, and then puts them back in the order of their birth."""
        row, births = 0, None
        try:
            while row < len(x):
                if (len(x) - row) * (size := self.num_units) >= WORTH_SORTING:
                    births = _numbered(births, size)[self.sort_units()]
                row += self.compiled("learn_rows")(x[row:], target[row:], lr)
        finally:
            if births is not None:
                self._reorder(_numbered(births, self.num_units).argsort())

    @rule
    def learn_rows(self, x: Inputs, target: Annotated[Tensor, "*rows", "out_features"], lr: Finite) -> int:
        """Learn until the end or until the network is full. Returns the number of rows learned."""
        row = 0
        while row < len(x) and not self.is_full():
            self.learn(x[row], target[row], lr)
            row += 1
        return row

    @rule
    def learn(self, x: Input, target: Outputs, lr: Finite) -> None:
        """`update` for one sample: weight += lr (target - y) b(x), unless it needs a unit."""
        error = self.evaluate(x, self.scratch).sub_(target)
        if self.is_novel(x) and largest(error) > self.e_max:
            self.allocate(x, target)
        else:
            self.add_basis(x, error, alpha=-lr)

    @rule(learns=False)
    def evaluate(self, x: Input, out: Annotated[Tensor, "*outputs", OUT], first: int = 0) -> Tensor:
        """Eq. 17 for one input: fill `out` with the outputs from `first` on, and return it."""
        return self.index.blend(x, self._rows(first, out), out)

    @rule
    def add_basis(self, x: Input, change: Annotated[Tensor, "*outputs"], alpha: Finite = 1.0, first: int = 0) -> None:
        """weight += alpha change b(x), for the outputs from `first` on."""
        rows = self._rows(first, change)
        for i in range(len(rows)):
            self.index.add(x, rows[i], alpha * float(change[i]))

    @rule(learns=False)
    def is_novel(self, x: Input) -> bool:
        """Whether every activation (eq. 15) is below `a_min`."""
        return math.exp(-self.index.nearest(x) / 2) < self.a_min

    @rule
    def _rows(self, first: int, outputs: Tensor) -> Tensor:
        if not 0 <= first <= len(self.weight) - len(outputs):
            raise ValueError("the network has no such outputs")
        return self.weight[first : first + len(outputs)]


def _numbered(births: Tensor | None, size: int) -> Tensor:
    """`births` with the units that came since, which are still in order."""
    return torch.arange(size) if births is None else torch.cat([births, torch.arange(len(births), size)])
