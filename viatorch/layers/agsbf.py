"""The Adaptive Gaussian Softmax Basis Function network (Miyamoto et al. 2004, section 3.1.1)."""

import copy
import math
from typing import Annotated, Any

import numpy as np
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
)
from viatorch.jit import OUT, as_array, borrowed, kernels_apply, rule, unpack
from viatorch.layers import blend
from viatorch.layers.arguments import plain_row, read_features, read_numbers, require_digits
from viatorch.layers.gaussian_units import GaussianUnits, Input
from viatorch.layers.growth import follow_first_rank

Radius = Positive | list[Positive]
Outputs = Annotated[Tensor, "out_features"]
Threshold = Annotated[float, Field(gt=0, lt=1)]

_CPU = torch.device("cpu")
WORTH_SORTING = 2**23  # (row, unit) pairs


class AGSBF(GaussianUnits):
    """A normalised Gaussian network that adds a unit wherever none is near and the error is large.

    Args:
        radius: the units' standard deviation: one number, or one a feature.
        a_min: a unit is added only where every activation is below this...
        e_max: ...and some output is wrong by more than this. By default, 1% of the standard deviation of its targets.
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
        e_max: NonNegative | None = None,
        period: Period = None,
        max_units: Count = 100_000,
        negligible: Annotated[float, Field(ge=1e-17, lt=1)] = 1e-9,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        radii = torch.tensor(per_item("radius", radius, in_features), device=device, dtype=dtype)
        periods = radii.new_tensor(each_period(period, in_features))
        super().__init__(radii, periods, out_features, max_units, negligible)
        self.a_min, self.e_max = a_min, math.nan if e_max is None else e_max
        self.targets = nn.Buffer(radii.new_zeros(out_features, 3))  # the count, the mean and the variance so far
        self.unchecked_targets: list[Tensor] = []
        self.scratch = nn.Buffer(radii.new_zeros(out_features), persistent=False)

    @property
    def sample_size(self) -> int:
        return self.in_features + self.out_features

    def forward(self, x: Any) -> Tensor:
        """Eq. 17. Differentiable; it never grows the network."""
        own, units = vars(self)["_parameters"].get("weight"), self._units()
        weight = self.weight if own is None else own  # as when it is pruned
        x = read_features("x", x, self.in_features, weight, units[1])
        rows = x if x.ndim == 2 else x.reshape(-1, self.in_features)
        if torch.compiler.is_compiling() or own is None:
            y = blend.blend(rows, weight, units)
        else:
            follow_first_rank(self)
            tracked = torch.is_grad_enabled() and (rows.requires_grad or weight.requires_grad)
            with self._lock:
                weight = self._weight_for_graph() if tracked else weight
                if _kernels_apply(rows, units):
                    self._refresh()
                    index = self.index.batched
                    y = blend.tracked(rows, weight, index) if tracked else index.outputs(rows, weight)
                else:
                    y = blend.blend(rows, weight, units)
        return y if x.ndim == 2 else y.reshape(*x.shape[:-1], self.out_features)

    def basis(self, x: Any) -> Tensor:
        """Eq. 16: (..., in_features) -> (..., num_units)."""
        x = read_features("x", x, self.in_features, self.weight, self.radius)
        rows, units = x.reshape(-1, self.in_features), self._units()
        with self._lock:
            if _kernels_apply(rows, units) and not (rows.requires_grad and torch.is_grad_enabled()):
                self._refresh()
                padded = self.index.batched.basis(rows)
            else:
                padded = torch.cat([blend.basis(part, units) for part in blend.chunks(rows, units[0])])
            return padded[:, : self.num_units].contiguous().reshape(*x.shape[:-1], self.num_units)

    def update(self, x: Any, target: Any, lr: float = 0.3) -> None:
        """Learn from one sample, or from rows in order: allocate a unit, or take an LMS step.

        Shape:
            x: (in_features,) or (rows, in_features). target: (out_features,) or (rows, out_features); with one output,
            that dimension may be left out.
        """
        if torch.compiler.is_compiling():
            return torch.compiler.disable(self.update)(x, target, lr)
        weight = self._parameters["weight"]
        assert weight is not None
        sample = plain_row((x, target), (self.in_features, self.out_features), weight.dtype)
        if sample is not None and 0 <= lr <= 2 and weight.is_cpu:
            self.compiled("learn_rows").unchecked(sample, float(lr))
        else:
            self._check_and_update(x, target, lr, weight)
        return None

    def _check_and_update(self, x: Any, target: Any, lr: float, weight: Tensor) -> None:
        x = read_features("x", x, self.in_features, weight, self._buffers["radius"])
        exact = None if isinstance(target, Tensor) else read_numbers("target", target, _CPU)
        target, shape = target if exact is None else exact, (*x.shape[:-1], self.out_features)
        if target.shape != shape:
            if self.out_features > 1 or target.shape != shape[:-1]:
                raise ValueError(f"target should have shape {shape}, not {tuple(target.shape)}")
            target = target[..., None]
        target = read_features("target", target if exact is None else target.to(weight), self.out_features, weight)
        if x.dtype not in (torch.float32, torch.float64):
            raise ValueError(f"x should be float32 or float64 to learn from, not {x.dtype}")
        if not 0 <= lr <= 2:
            raise ValueError(f"lr should be between 0 and 2, where LMS is stable, not {lr}")
        if exact is not None and exact.dtype != x.dtype:
            self._require_target_digits(exact.reshape(-1, self.out_features), x.dtype)
        samples = np.concatenate([as_array(x.cpu()), as_array(target.cpu())], -1).reshape(-1, self.sample_size)
        with self._lock:
            (self._update_rows if weight.is_cpu else self._update_on_cpu)(np.ascontiguousarray(samples), float(lr))

    def _require_target_digits(self, rows: Tensor, dtype: torch.dtype) -> None:
        """It takes a number of targets to show how much they vary, so those that come singly are gathered first."""
        if len(rows) < 16:
            self.unchecked_targets.extend(rows.detach())
            if len(self.unchecked_targets) < 64:
                return
            rows = torch.stack(self.unchecked_targets)
        self.unchecked_targets.clear()
        spread = (rows.amax(0) - rows.amin(0)).where(rows.diff(dim=0).any(0), math.inf)
        require_digits("target", rows, dtype, spread.maximum(self.targets[:, 2].sqrt().cpu()))

    def _update_rows(self, samples: np.ndarray, lr: float) -> None:
        """A long job runs on sorted units, and then puts them back in the order of their birth."""
        births, learn_rows = None, self.compiled("learn_rows").unchecked
        try:
            while len(samples):
                if len(samples) > 64 and len(samples) * (size := self.num_units) >= WORTH_SORTING:
                    self._refresh()
                    self._reorder(order := self.index.order())
                    births = _numbered(births, size)[order]
                if (done := learn_rows(samples, lr)) == len(samples):
                    break
                samples = samples[done:]
        finally:
            if births is not None:
                self._reorder(_numbered(births, self.num_units).argsort())

    def _update_on_cpu(self, samples: np.ndarray, lr: float) -> None:
        """Rows in order cannot use a GPU. What was learned before an error comes back too."""
        twin = copy.deepcopy(self).cpu()
        try:
            twin._update_rows(samples, lr)
        finally:
            if twin.capacity != self.capacity:
                self._resize(twin.capacity)
            for name in (*self.growing, "size", "targets"):
                getattr(self, name).detach().copy_(getattr(twin, name).detach())

    @rule
    def learn_rows(self, samples: Annotated[Tensor, "*rows", "sample_size"], lr: Finite) -> int:
        """Learn from rows of an input and its target, until the network is full. Returns the number learned."""
        row, samples = 0, borrowed(samples)
        while row < len(samples) and not self.is_full():
            self.learn(samples[row][: self.in_features], samples[row][self.in_features :], lr)
            row += 1
        return row

    @rule
    def learn(self, x: Input, target: Outputs, lr: Finite) -> None:
        """`update` for one sample: weight += lr (target - y) b(x), unless it needs a unit."""
        error = self.evaluate(x, self.scratch).sub_(target)
        relative = math.isnan(self.e_max)
        wrong = relative and int(self.size[0]) == 0  # or a first target of zero would be special
        for i in range(len(target)):
            (count, mean, variance), seen = unpack(self.targets[i]), self.targets[i]
            part, offset = 1 / (count + 1), float(target[i]) - mean
            seen[0], seen[1], seen[2] = count + 1, mean + part * offset, (1 - part) * (variance + part * offset**2)
            share = 0.01 * math.sqrt(seen[2]) + 1e-12 * abs(mean)  # a constant target still leaves rounding
            wrong |= bool(abs(error[i]) > (share if relative else self.e_max))
        if wrong and self.is_novel(x):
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
        self.index.add(x, self._rows(first, change), change, alpha)

    @rule(learns=False)
    def is_novel(self, x: Input) -> bool:
        """Whether every activation (eq. 15) is below `a_min`."""
        return math.exp(-self.index.nearest(x) / 2) < self.a_min

    @rule
    def _rows(self, first: int, outputs: Tensor) -> Tensor:
        if not 0 <= first <= len(self.weight) - len(outputs):
            raise ValueError("the network has no such outputs")
        return self.weight[first : first + len(outputs)]


def _kernels_apply(x: Tensor, units: blend.Units) -> bool:
    """They give first derivatives in `x` and the weights, and nothing else."""
    fixed = not (units[0].requires_grad or units[1].requires_grad)
    return (
        fixed and not torch.compiler.is_compiling() and kernels_apply(x) and x.dtype in (torch.float32, torch.float64)
    )


def _numbered(births: Tensor | None, size: int) -> Tensor:
    """`births` with the units that came since, which are still in order."""
    numbers = torch.arange(size, device="cpu")
    return torch.cat([births, numbers[len(births) :]]) if births is not None else numbers
