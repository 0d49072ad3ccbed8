"""The units of a growing Gaussian network: how they are stored, and how they grow."""

import copy
import math
from typing import Annotated, Any, Self

import torch
from torch import Tensor, nn

from viatorch.jit import Compilable, Constant, StateError, operation, rule
from viatorch.kernels.gaussian import BLOCK
from viatorch.layers.arguments import require_digits
from viatorch.layers.growth import is_data_parallel, mark_resized, resize_
from viatorch.layers.unit_index import Mirror, UnitIndex

Input = Annotated[Tensor, "in_features"]


class UnitLimitError(RuntimeError):
    """A network needs more units than it may have."""

    def __str__(self) -> str:
        (cause,) = self.args
        limit = f"the network needs more than max_units={cause} units: raise max_units, or widen radius"
        return cause if isinstance(cause, str) else limit


class GaussianUnits(Compilable):
    """The base of `AGSBF`, which explains the arguments."""

    growing: tuple[str, ...] = ("centres", "weight")  # each has one column a unit
    index: UnitIndex
    _order: object = None  # changes when the units move

    def __init__(self, radius: Tensor, period: Tensor, out_features: int, max_units: int, negligible: float) -> None:
        super().__init__()
        self.in_features, self.out_features, self.max_units = len(radius), out_features, max_units
        self.cutoff = -2 * math.log(negligible)
        self.radius, self.period = Constant(radius), Constant(period)
        self.centres = nn.Buffer(radius.new_zeros(len(radius), 4 * BLOCK))
        self.weight = nn.Parameter(radius.new_zeros(out_features, 4 * BLOCK))
        self.size = nn.Buffer(radius.new_zeros(1, dtype=torch.long))

    @property
    def num_units(self) -> int:
        return int(self.size)

    @property
    def capacity(self) -> int:
        return self.centres.shape[1]

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}, num_units={self.num_units}"

    @rule(learns=False)
    def is_full(self) -> bool:
        """Whether the next unit needs `reserve` first."""
        return int(self.size[0]) == self.centres.shape[1]

    @rule(inlined=False)
    def allocate(self, x: Input, weights: Annotated[Tensor, "out_features"]) -> None:
        """Add a unit centred on `x`."""
        unit = int(self.size[0])
        if unit >= self.max_units:
            _refuse(self.max_units)
        if self.is_full():
            _grow(self)
        centre = self.centres[:, unit].copy_(x)
        for i in range(len(x)):
            if abs(centre[i] - x[i]) > self.radius[i] / 100:
                raise ValueError("x has more digits than the network can hold: build it with dtype=torch.float64")
        self.weight[:, unit].copy_(weights)
        self.index.insert(centre)
        self.size[0] = unit + 1

    def _units(self) -> Any:
        """By way of `vars`, since `torch.compile` takes the shapes of what it knows as buffers for constants."""
        buffers = vars(self)["_buffers"]
        return buffers["centres"], buffers["radius"], buffers["period"], buffers["size"]

    def _fresh_mirror(self) -> Mirror | None:
        """That of the index, unless the tensors have been edited."""
        fields = self.__dict__
        mirror = fields["index"].mirror if "index" in fields else None
        return mirror if mirror and mirror.holds(fields["_buffers"], fields["_parameters"]["weight"]) else None

    def _refresh(self) -> None:
        """Follow the tensors, however they were edited. The index is derived, so it is not a submodule."""
        if not self._fresh_mirror():
            self.check_state(self._buffers | self._parameters)
            with torch.inference_mode(False):
                index = UnitIndex(self.cutoff, Mirror(self._buffers, self._parameters["weight"]))
                self.__dict__.update(index=index, _edit=object())

    def _is_ready(self) -> bool:
        return (mirror := self._fresh_mirror()) is not None and mirror.size[0] < mirror.capacity

    def reserve(self, units: int | None = None) -> None:
        """Make room for this many more units. By default, grow by an eighth if the network is full."""
        with self._lock:
            if (size := self.num_units) + (units or 1) > self.capacity:
                self.check_state(self._buffers | self._parameters)
                self._resize(math.ceil((size + (units or max(size // 8, 4 * BLOCK))) / BLOCK) * BLOCK)
            self._refresh()

    def sort_units(self) -> Tensor:
        """Reorder the units so that neighbours share blocks, and rules can skip most of them. Returns the order.

        Outputs stay as they are, but the columns of `basis` and `weight` move, and an optimiser's moments do not.
        A backward pass that was pending is refused.
        """
        with self._lock:
            self._refresh()
            self._reorder(order := self.index.order())
            self.__dict__["_order"] = object()
        return order

    def _weight_for_graph(self) -> Tensor:
        """A copy, so that a later update does not reach the graph."""
        weight, order = self.weight.clone(), self._order

        def require_order(_: Tensor) -> None:
            if self._order is not order:
                raise RuntimeError("sort_units() has moved the units since this forward pass: call backward first")

        if weight.requires_grad:
            weight.register_hook(require_order)
        return weight

    def _reorder(self, order: Tensor) -> None:
        for tensor in *(getattr(self, name) for name in self.growing), self.weight.grad:
            if tensor is not None:
                tensor.detach()[..., : len(order)] = tensor.detach()[..., order]

    def _resize(self, capacity: int) -> None:
        """`size` moves to new memory with the rest, so that an earlier state dict stays whole."""
        if is_data_parallel(self):
            raise UnitLimitError(
                f"the network has filled its capacity of {self.capacity} units, which DistributedDataParallel cannot "
                "follow past: call net.reserve(units) on every rank before you wrap it"
            )
        for name in self.growing:
            resize_(getattr(self, name), capacity)
        resize_(self.size, 1)

    def check_state(self, tensors: dict[str, Any]) -> None:
        capacity = tensors["centres"].shape[-1]
        for name in self.growing:
            rows = {"centres": (self.in_features,), "weight": (self.out_features,)}.get(name, ())
            if tensors[name].shape != (*rows, capacity):
                raise StateError(f"{name} has shape {(*tensors[name].shape,)}, where it needs {(*rows, capacity)}")
        super().check_state(tensors)
        if not ((tensors["radius"] > 0) & (tensors["period"] >= 0)).all():
            raise StateError("radius should be above 0, and period at least 0")
        if capacity % BLOCK or not 0 <= tensors["size"] <= capacity:
            raise StateError(
                f"size is {int(tensors['size'])} and the capacity {capacity}, which should hold it and be a multiple "
                f"of {BLOCK}: make room with reserve(units), and write into the first columns"
            )

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "index"}

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Whole, even while another thread updates it."""
        memo[id(self)] = twin = type(self).__new__(type(self))
        with self._lock:
            twin.__setstate__(copy.deepcopy(GaussianUnits.__getstate__(self), memo))
        return twin

    def _save_to_state_dict(self, *args: Any) -> None:
        with self._lock:
            super()._save_to_state_dict(*args)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if self.capacity != 4 * BLOCK:  # an optimiser copied with it may not have seen the last growth
            mark_resized(self.weight)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        """Take on the stored capacity. A state that does not fit is refused before anything changes."""
        own: dict[str, Any] = self._buffers | self._parameters
        if prefix + "size" in state_dict and any(prefix + name not in state_dict for name in self.growing):
            raise StateError(f"{prefix}size cannot be loaded without the units that it counts")
        self.check_state(stored := {name: state_dict.get(prefix + name, tensor) for name, tensor in own.items()})
        with self._lock:
            require_digits(f"{prefix}centres", stored["centres"].T, self.centres.dtype, stored["radius"])
            if stored["centres"].shape != self.centres.shape:
                self._resize(stored["centres"].shape[1])
            super()._load_from_state_dict(state_dict, prefix, *args)


def _refuse(max_units: int) -> None:
    raise UnitLimitError(max_units)


operation(_refuse, pipeline_class=None)(_refuse)  # an error that holds a number needs Numba's whole pipeline


def _cannot_grow(net: GaussianUnits) -> None:
    raise RuntimeError("a compiled rule filled an AGSBF: return when net.is_full(), or call net.reserve(units) first")


@operation(_cannot_grow)
def _grow(net: GaussianUnits) -> None:
    net.reserve()
