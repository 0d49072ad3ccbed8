"""The units of a growing Gaussian network: how they are stored, and the rules that read, nudge and add them."""

import math
from typing import Any, Self

import torch
from torch import Tensor, nn

from viatorch.jit import Compilable, operation, rule
from viatorch.kernels import gaussian
from viatorch.kernels.gaussian import BLOCK, coordinate, sparse_add_, sparse_basis, sparse_dot
from viatorch.layers.growth import mark_resized, resize_


class UnitLimitError(RuntimeError):
    """A network needs more units than it may have."""

    def __str__(self) -> str:
        return f"the network needs more than max_units={self.args[0]} units: raise max_units, or widen radius"


class GaussianUnits(Compilable):
    """The base of `AGSBF`, which explains the arguments. Each rule takes one input, which must be finite."""

    growing: tuple[str, ...] = ("centres", "weight")  # the tensors that grow along their last dimension

    def __init__(
        self, radius: Tensor, period: Tensor, out_features: int, a_min: float, max_units: int, negligible: float
    ) -> None:
        super().__init__()
        self.in_features, self.out_features, self.max_units = len(radius), out_features, max_units
        self.a_min, self.cutoff = a_min, -2 * math.log(negligible)
        self.radius, self.period = nn.Buffer(radius), nn.Buffer(period)
        self.centres = nn.Buffer(radius.new_zeros(len(radius), 4 * BLOCK))
        self.weight = nn.Parameter(radius.new_zeros(out_features, 4 * BLOCK))
        self.size = nn.Buffer(radius.new_zeros(1, dtype=torch.long))
        self._reindex()

    @property
    def num_units(self) -> int:
        return int(self.size)

    @property
    def capacity(self) -> int:
        return self.centres.shape[1]

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}, num_units={self.num_units}"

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
        self.size[0] = self.indexed_size[0] = unit + 1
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
        self._refresh()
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
        for name in self.growing:
            tensor = getattr(self, name).detach()
            tensor[..., : len(order)] = tensor[..., order]
        self._reindex()

    def _resize(self, capacity: int) -> None:
        for name in self.growing:
            resize_(getattr(self, name), capacity)

    def _refresh(self) -> None:
        """Follow writes to the buffers from outside, as when a target network copies them."""
        if self._stamps() != self._indexed or self.size.item() != self.indexed_size.item():
            self._reindex()

    def _stamps(self) -> list[Any]:
        """A write through `.data` leaves no trace in a version, so a few values stand in for it."""
        centres, radius, period = self.centres, self.radius, self.period
        version = 0 if centres.is_inference() else centres._version
        return [id(centres), version, centres[:, 0].tolist(), radius.tolist(), period.tolist()]

    @torch.inference_mode(False)
    def _reindex(self) -> None:
        """Rebuild what the rules derive from the units. It is not state, so it is neither saved nor converted."""
        capacity, self._indexed = self.centres.shape[1], self._stamps()
        index = gaussian.index_units((self.centres, self.radius, self.period), self.num_units)
        self._shapes.clear()
        self.places, self.boxes, self.query, self.gaps = index
        self.inputs = self.boxes.new_full((2, self.in_features), math.nan)
        self.values, self.nearest = self.boxes.new_zeros(2, capacity), self.boxes.new_zeros(2)
        self.blocks = self.boxes.new_zeros(2, capacity // BLOCK, dtype=torch.long)
        self.indexed_size = self.blocks.new_tensor([self.num_units])
        self.live, self.latest = self.blocks.new_zeros(2), self.blocks.new_zeros(1)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if self.weight.shape[1] != 4 * BLOCK:  # an optimiser copied with it may not have seen the last growth
            mark_resized(self.weight)

    def _apply(self, fn: Any, recurse: bool = True) -> Self:
        super()._apply(fn, recurse)
        self._reindex()
        return self

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        """Take on the stored capacity. A state that does not fit is refused before anything changes."""
        names = (*self.growing, "size", "radius", "period")
        stored = {name: state_dict[prefix + name] for name in names if prefix + name in state_dict}
        if len(stored) == len(names):
            capacity = stored["centres"].shape[-1]
            for name, value in stored.items():
                shape = getattr(self, name).shape
                if value.shape != ((*shape[:-1], capacity) if name in self.growing else shape):
                    raise RuntimeError(f"{prefix}{name} has shape {tuple(value.shape)}, which does not fit {self}")
            if capacity % BLOCK or not 0 <= int(stored["size"]) <= capacity:
                raise RuntimeError(f"{prefix}size is {int(stored['size'])}, but the stored capacity is {capacity}")
            if capacity != self.centres.shape[1]:
                self._resize(capacity)
        elif "size" in stored:
            raise RuntimeError(f"{prefix}size cannot be loaded without the units that it counts")
        super()._load_from_state_dict(state_dict, prefix, *args)
        self._reindex()


def _cannot_grow(net: GaussianUnits) -> None:
    raise RuntimeError("a compiled rule filled an AGSBF: return when net.is_full(), or call net.reserve(units) first")


@operation(_cannot_grow)
def _grow(net: GaussianUnits) -> None:
    net.reserve()
