"""The spatial index of a Gaussian network."""

import math
import operator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from viatorch.jit import Compilable, Scalar, as_array, equal, rule
from viatorch.kernels import gaussian
from viatorch.kernels.gaussian import BLOCK

_units_in = operator.itemgetter("centres", "radius", "period", "size")


class Arrays(NamedTuple):
    """The batched, exact functions of the basis, on CPU tensors of shape (rows, ...)."""

    centres: np.ndarray
    radius: np.ndarray
    period: np.ndarray
    size: np.ndarray
    places: np.ndarray
    boxes: np.ndarray

    def snapshot(self) -> "Arrays":
        return Arrays(*map(np.copy, self))

    def units(self) -> tuple[Tensor, ...]:
        return tuple(map(torch.from_numpy, self[:4]))

    def basis(self, x: Tensor) -> Tensor:
        out = x.new_zeros(len(x), self.centres.shape[1])
        gaussian.dense_basis(as_array(x.contiguous()), out.numpy(), *self[1:])
        return out

    def outputs(self, x: Tensor, weight: Tensor) -> Tensor:
        rows, weights = as_array(x.contiguous()), as_array(weight.contiguous())
        out = np.empty((len(rows), len(weights)), rows.dtype)
        gaussian.outputs(rows, weights, out, *self[1:])
        return torch.from_numpy(out)

    def gradients(self, x: Tensor, weight: Tensor, grad: Tensor, to_x: bool) -> tuple[Tensor | None, Tensor]:
        by_x, by_weight = x.new_zeros(len(x) * to_x, x.shape[1]), weight.new_zeros(weight.shape, dtype=torch.float64)
        given = (as_array(tensor.contiguous()) for tensor in (x, weight, grad))
        gaussian.gradients(*given, by_x.numpy(), by_weight.numpy(), *self[1:])
        return by_x if to_x else None, by_weight.to(weight)


class Mirror:
    """A copy of the units, which can tell whether they still have its values, however they were edited."""

    def __init__(self, buffers: Any, weight: Any) -> None:
        arrays = [as_array(tensor.cpu()) for tensor in _units_in(buffers)]
        self.bytes = [*map(bytearray, arrays)]  # which compare with an array as fast as memory is read
        self.copies = [np.ndarray(a.shape, a.dtype, data) for a, data in zip(arrays, self.bytes, strict=True)]
        self.size, self.capacity = self.copies[3].data, weight.shape[1]
        self.shapes = [tensor.shape for tensor in (*_units_in(buffers), weight)]
        self.layout: Any = None

    def holds(self, buffers: Any, weight: Any) -> bool:
        """Their memory is watched for as long as it stays. Every call from Python comes here, so it has no loop."""
        centres, radius, period, size = units = _units_in(buffers)
        layout = (
            (centres.data_ptr(), centres.shape, centres.is_contiguous(), centres.dtype, weight.shape),
            (radius.data_ptr(), radius.nbytes, radius.is_contiguous(), size.data_ptr()),
            (period.data_ptr(), period.nbytes, period.is_contiguous()),
        )
        if layout != self.layout:
            if [tensor.shape for tensor in (*units, weight)] != self.shapes:
                return False
            self.layout = layout if all(tensor.is_cpu and tensor.is_contiguous() for tensor in units) else None
            self.watched = [as_array(tensor.cpu().contiguous()).data for tensor in units]
        return self.bytes == self.watched


class UnitIndex(Compilable):
    """Finds the units near an input, and works with their basis b(x) (Miyamoto et al. 2004, eq. 16).

    It holds a copy of the units, on the CPU, and is not state. Its rules keep the basis at the last two inputs, since
    a TD step asks for each many times. A `weight` has one column a unit. Only its network calls it, so it checks
    nothing.
    """

    def __init__(self, cutoff: float, mirror: Mirror) -> None:
        super().__init__()
        self.mirror = mirror
        self.batched = Arrays._make([*mirror.copies, *gaussian.index_units(mirror.copies[:3], mirror.size[0])])
        self.centres, self.radius, self.period, self.size, self.places, self.boxes = map(torch.from_numpy, self.batched)
        features, capacity = self.centres.shape
        self.query = self.boxes.new_zeros(features, 2)
        self.inputs, self.distances = self.boxes.new_full((2, features), math.nan), self.boxes.new_zeros(2)
        self.values, self.blocks = self.boxes.new_zeros(2, capacity), self.size.new_zeros(2, len(self.places))
        self.cutoff, self.live, self.scales = cutoff, self.size.new_zeros(2), self.boxes.new_ones(2)
        with torch.device("cpu"):
            self.latest = Scalar(0)

    def order(self) -> Tensor:
        """An order of the units in which neighbours share blocks."""
        points = self.places.transpose(0, 1).flatten(1)[:, : int(self.size)]
        return torch.from_numpy(gaussian.neighbourly_order(points.numpy()))

    @rule
    def insert(self, centre: Tensor) -> None:
        unit = int(self.size[0])
        self.centres[:, unit].copy_(centre)
        gaussian.place_unit(unit, self._units(), self.places, self.boxes)
        self.size[0] = unit + 1
        self.inputs[0, 0] = self.inputs[1, 0] = math.nan

    @rule
    def nearest(self, x: Tensor) -> float:
        """The least squared distance to a unit, in radii."""
        return float(self.distances[self._slot(x)])

    @rule
    def blend(self, x: Tensor, weight: Tensor, out: Tensor) -> Tensor:
        """out = weight @ b(x)"""
        gaussian.sparse_dot(weight, self._sparse(x), out)
        return out

    @rule
    def add(self, x: Tensor, weight: Tensor, change: Tensor, alpha: float) -> None:
        """weight += alpha change b(x)"""
        gaussian.sparse_add_(weight, self._sparse(x), change, alpha)

    @rule
    def mark(self, x: Tensor, trace: Tensor) -> None:
        """trace += b(x)"""
        gaussian.add_to_row_(trace, self._sparse(x), 1.0)

    @rule
    def norm(self, x: Tensor) -> float:
        """b(x) . b(x)"""
        _, values, scale = self._sparse(x)
        if scale != 1:
            gaussian.scale_(values, scale)
            self.scales[self.latest] = 1.0
        return float(torch.dot(values, values))

    @rule
    def _sparse(self, x: Tensor) -> gaussian.Sparse:
        slot = self._slot(x)
        live = int(self.live[slot])
        return self.blocks[slot][:live], self.values[slot][: live * BLOCK], float(self.scales[slot])

    @rule
    def _slot(self, x: Tensor) -> int:
        if not equal(self.inputs[self.latest], x):
            self.latest = 1 - self.latest
            if not equal(self.inputs[self.latest], x):
                self._fill(self.latest, x)
        return self.latest

    @rule(inlined=False)
    def _fill(self, slot: int, x: Tensor) -> None:
        x, size = self.inputs[slot].copy_(x), int(self.size[0])
        self.live[slot], self.scales[slot], self.distances[slot] = gaussian.sparse_basis(
            x, self._units(), size, self.cutoff, self._tree(), self.blocks[slot], self.values[slot]
        )

    @rule
    def _units(self) -> Any:
        return self.centres, self.radius, self.period

    @rule
    def _tree(self) -> Any:
        return self.places, self.boxes, self.query
