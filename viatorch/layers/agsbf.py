"""The Adaptive Gaussian Softmax Basis Function network (Miyamoto et al. 2004, section 3.1.1)."""

import copy
import math
from typing import Annotated, Any, Self

import torch
from pydantic import Field
from torch import Tensor, nn

from viatorch.checks import Count, NonNegative, Period, Positive, checked, per_item, require_features
from viatorch.jit import Compilable, gaussian, is_plain, operation, rule
from viatorch.jit.gaussian import BLOCK, coordinate, sparse_add_, sparse_basis, sparse_dot
from viatorch.layers.growth import resize_

Radius = Positive | list[Positive]
Threshold = Annotated[float, Field(gt=0, lt=1)]

CHUNK = 2**20  # the most (input, feature, unit) triples that `forward` holds at once
WORTH_COMPILING = 2**16  # (input, unit) pairs
WORTH_SORTING = 2**23  # (row, unit) pairs


class UnitLimitError(RuntimeError):
    """A network needs more units than it may have."""

    def __str__(self) -> str:
        return f"the network needs more than max_units={self.args[0]} units: raise max_units, or widen radius"


class AGSBF(Compilable):
    """A normalised Gaussian network that adds a unit wherever none is near and the error is large.

    Args:
        radius: the units' standard deviation: one number, or one a feature.
        a_min: a unit is added only where every activation is below this...
        e_max: ...and some output is wrong by more than this.
        period: one number, or one a feature. None or 0 means that the feature does not wrap.
        max_units: needing more units than this raises `UnitLimitError`.
        negligible: updates skip each unit whose activation is below this share of the largest.

    Shape:
        - Input: (..., in_features). Output: (..., out_features); zero while there are no units.
        - `centres` is (in_features, capacity) and `weight` is (out_features, capacity). The first `num_units` columns
          are in use. Train `weight` as you like; only the network may write to `centres`.
    """

    per_unit: tuple[str, ...] = ("centres", "weight")  # the tensors that grow along their last dimension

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
        negligible: Annotated[float, Field(ge=1e-17, lt=1)] = 1e-17,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.in_features, self.out_features, self.max_units = in_features, out_features, max_units
        self.a_min, self.e_max, self.cutoff = a_min, e_max, -2 * math.log(negligible)
        self.radius = nn.Buffer(torch.tensor(per_item("radius", radius, in_features), device=device, dtype=dtype))
        self.period = nn.Buffer(self.radius.new_tensor([p or 0.0 for p in per_item("period", period, in_features)]))
        self.centres = nn.Buffer(self.radius.new_zeros(in_features, 4 * BLOCK))
        self.weight = nn.Parameter(self.radius.new_zeros(out_features, 4 * BLOCK))
        self.size = nn.Buffer(torch.zeros(1, dtype=torch.long, device=device))
        self._reindex()

    @property
    def num_units(self) -> int:
        return int(self.size)

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}, num_units={self.num_units}"

    def forward(self, x: Tensor) -> Tensor:
        """Eq. 17. Differentiable; it never grows the network."""
        require_features("x", x, self.in_features, self.weight)
        rows = x.reshape(-1, self.in_features)
        if torch.compiler.is_compiling():
            y = self._padded_basis(rows) @ self.weight.T
        elif len(rows) * self.centres.shape[1] >= WORTH_COMPILING and is_plain(rows, self.weight, self.centres):
            y = rows.new_empty(len(rows), self.out_features)
            units = self.centres.numpy(), self.radius.numpy(), self.period.numpy()
            index = self.places.numpy(), self.boxes.numpy(), self.query.numpy(), self.gaps.numpy()
            inputs, weight = rows.detach().contiguous().numpy(), self.weight.detach().numpy()
            gaussian.evaluate(inputs, units, self.num_units, index, weight, y.numpy())
        else:
            weights = self.weight.T.clone()  # so that an update before `backward` does not reach this graph
            y = torch.cat([self._padded_basis(part) @ weights for part in self._chunks(rows)])
        return y.reshape(*x.shape[:-1], self.out_features)

    def basis(self, x: Tensor) -> Tensor:
        """Eq. 16: (..., in_features) -> (..., num_units)."""
        require_features("x", x, self.in_features, self.weight)
        parts = [self._padded_basis(part)[:, : self.num_units] for part in self._chunks(x.reshape(-1, x.shape[-1]))]
        return torch.cat(parts).reshape(*x.shape[:-1], self.num_units)

    def _chunks(self, rows: Tensor) -> tuple[Tensor, ...]:
        return rows.split(max(1, CHUNK // self.centres.numel()))

    def _padded_basis(self, x: Tensor) -> Tensor:
        """The basis over the whole capacity, so that no shape depends on a tensor's value."""
        used = torch.arange(self.centres.shape[1], device=x.device) < self.size
        distance = gaussian.squared_distance(x, self.centres, self.radius, self.period)
        return torch.softmax(torch.where(used, -distance / 2, torch.finfo(x.dtype).min), -1) * used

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
                row = self.compiled("learn_rows")(x, target, lr, row)
        finally:
            if births is not None:
                self._reorder(_numbered(births, self.num_units).argsort())

    # Rules. They take one input, which the caller has found to be finite.

    @rule
    def learn_rows(self, x: Tensor, target: Tensor, lr: float, row: int) -> int:
        """Learn from `row` on, until the end or until the network is full. Returns the next row."""
        while row < len(x) and not self.is_full():
            self.learn(x[row], target[row], lr)
            row += 1
        return row

    @rule
    def learn(self, x: Tensor, target: Tensor, lr: float) -> None:
        """`update` for one sample."""
        if self.is_novel(x):
            error = 0.0
            for i in range(self.out_features):
                error = max(error, abs(float(target[i]) - self.output(x, i)))
            if error > self.e_max:
                unit = self.allocate(x)
                for i in range(self.out_features):
                    self.weight[i, unit] = target[i]
                return
        for i in range(self.out_features):
            self.add_basis(self.weight[i], x, lr * (float(target[i]) - self.output(x, i)))

    @rule
    def output(self, x: Tensor, i: int, empty: float = 0.0) -> float:
        """Output `i` by eq. 17, or `empty` while there are no units."""
        slot = self.activate(x)
        live = int(self.live[slot])
        return sparse_dot(self.weight[i], self.blocks[slot][:live], self.values[slot]) if live else empty

    @rule
    def add_basis(self, per_unit: Tensor, x: Tensor, step: float) -> None:
        """per_unit += step * b(x), for a row of `weight` or another vector that grows with it."""
        slot = self.activate(x)
        sparse_add_(per_unit, self.blocks[slot][: int(self.live[slot])], self.values[slot], step)

    @rule
    def basis_norm(self, x: Tensor) -> float:
        """The sum of squares of b(x), for normalised LMS."""
        slot = self.activate(x)
        values = self.values[slot][: int(self.live[slot]) * BLOCK]
        return float(torch.dot(values, values))

    @rule
    def is_novel(self, x: Tensor) -> bool:
        """Whether every activation (eq. 15) is below `a_min`."""
        return math.exp(-float(self.nearest[self.activate(x)]) / 2) < self.a_min

    @rule
    def is_full(self) -> bool:
        """Whether the next unit needs `reserve` first."""
        return int(self.size[0]) == self.centres.shape[1]

    @rule
    def allocate(self, x: Tensor) -> int:
        """Add a unit centred on `x`, and return its column. The caller sets its weights."""
        unit = int(self.size[0])
        if unit >= self.max_units:
            raise UnitLimitError(self.max_units)
        if self.is_full():
            _grow(self)
        for i in range(self.in_features):
            self.centres[i, unit] = float(x[i])
            centre = coordinate(float(self.centres[i, unit]), float(self.radius[i]), float(self.period[i]))
            block = unit // BLOCK
            self.places[block, i, unit % BLOCK] = centre
            self.boxes[0, i, block] = min(float(self.boxes[0, i, block]), centre)
            self.boxes[1, i, block] = max(float(self.boxes[1, i, block]), centre)
        self.size[0] = unit + 1
        self.inputs[0, 0] = self.inputs[1, 0] = math.nan
        return unit

    @rule
    def activate(self, x: Tensor) -> int:
        """The slot that holds the basis at `x`. The last two are kept, since a TD step asks for each many times."""
        if len(x) != self.in_features:
            raise ValueError("x should have one value a feature")
        slot = int(self.latest[0])
        if not self._holds(slot, x):
            self.latest[0] = slot = 1 - slot
            if not self._holds(slot, x):
                self._fill(slot, x)
        return slot

    @rule
    def _holds(self, slot: int, x: Tensor) -> bool:
        same = True
        for i in range(len(x)):
            same &= float(self.inputs[slot, i]) == float(x[i])
        return same

    @rule
    def _fill(self, slot: int, x: Tensor) -> None:
        for i in range(len(x)):
            self.inputs[slot, i] = float(x[i])
        units, index = (self.centres, self.radius, self.period), (self.places, self.boxes, self.query, self.gaps)
        self.live[slot], self.nearest[slot] = sparse_basis(
            x, units, int(self.size[0]), self.cutoff, index, self.blocks[slot], self.values[slot]
        )

    # Growth

    def reserve(self, units: int | None = None) -> None:
        """Make room for this many more units. By default, grow by an eighth if the network is full."""
        size, capacity = self.num_units, self.centres.shape[1]
        if size + (units or 1) > capacity:
            self._resize(math.ceil((size + (units or max(size // 8, 4 * BLOCK))) / BLOCK) * BLOCK)
            self._reindex()

    def sort_units(self) -> Tensor:
        """Reorder the units so that neighbours share blocks, and rules can skip most of them. Returns the order.

        Outputs stay as they are, but the columns of `basis` and `weight` move, and an optimiser's moments do not.
        """
        points = self.places.transpose(0, 1).flatten(1)[:, : self.num_units]
        order = torch.from_numpy(gaussian.neighbourly_order(points.numpy()))
        self._reorder(order)
        return order

    def _reorder(self, order: Tensor) -> None:
        for name in self.per_unit:
            tensor = getattr(self, name).detach()
            tensor[..., : len(order)] = tensor[..., order]
        self._reindex()

    def _resize(self, capacity: int) -> None:
        for name in self.per_unit:
            resize_(getattr(self, name), capacity)

    @torch.inference_mode(False)
    def _reindex(self) -> None:
        """Rebuild what the rules derive from the units. It is not state, so it is neither saved nor converted."""
        capacity = self.centres.shape[1]
        index = gaussian.index_units((self.centres, self.radius, self.period), self.num_units)
        self.places, self.boxes, self.query, self.gaps = index
        self.inputs = self.boxes.new_full((2, self.in_features), math.nan)
        self.values, self.nearest = self.boxes.new_zeros(2, capacity), self.boxes.new_zeros(2)
        self.blocks = self.boxes.new_zeros(2, capacity // BLOCK, dtype=torch.long)
        self.live, self.latest = self.blocks.new_zeros(2), self.blocks.new_zeros(1)

    def _apply(self, fn: Any, recurse: bool = True) -> Self:
        super()._apply(fn, recurse)
        self._reindex()
        return self

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        """Take on the stored capacity. A state that does not fit is refused before anything changes."""
        names = (*self.per_unit, "size", "radius", "period")
        stored = {name: state_dict[prefix + name] for name in names if prefix + name in state_dict}
        if len(stored) == len(names):
            capacity = stored["centres"].shape[-1]
            for name, value in stored.items():
                shape = getattr(self, name).shape
                if value.shape != ((*shape[:-1], capacity) if name in self.per_unit else shape):
                    raise RuntimeError(f"{prefix}{name} has shape {tuple(value.shape)}, which does not fit {self}")
            if capacity % BLOCK or not 0 <= int(stored["size"]) <= capacity:
                raise RuntimeError(f"{prefix}size is {int(stored['size'])}, but the stored capacity is {capacity}")
            if capacity != self.centres.shape[1]:
                self._resize(capacity)
        elif "size" in stored:
            raise RuntimeError(f"{prefix}size cannot be loaded without the units that it counts")
        super()._load_from_state_dict(state_dict, prefix, *args)
        self._reindex()


def _numbered(births: Tensor | None, size: int) -> Tensor:
    """`births` with the units that came since, which are still in order."""
    return torch.arange(size) if births is None else torch.cat([births, torch.arange(len(births), size)])


def _cannot_grow(net: AGSBF) -> None:
    raise RuntimeError("a compiled rule filled an AGSBF: return when net.is_full(), or call net.reserve(units) first")


@operation(_cannot_grow)
def _grow(net: AGSBF) -> None:
    net.reserve()
