"""The spatial index of a Gaussian network."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from viatorch.jit import Compilable, Scalar, equal, rule
from viatorch.kernels import gaussian
from viatorch.kernels.gaussian import BLOCK


class UnitIndex(Compilable):
    """Finds the units near an input, and works with their basis b(x) (Miyamoto et al. 2004, eq. 16).

    It holds a copy of the units, on the CPU, and is not state. It keeps the basis at the last two inputs, since a TD
    step asks for each many times. A `weight` has one column a unit. Only its network calls it, so it checks nothing.
    """

    def __init__(self, cutoff: float, centres: Tensor, radius: Tensor, period: Tensor, size: Tensor) -> None:
        super().__init__()
        arrays = [_array(tensor) for tensor in (centres, radius, period, size)]
        self.bytes = [bytearray(array) for array in arrays]  # which compare with an array as fast as memory is read
        copies = (np.ndarray(a.shape, a.dtype, data) for a, data in zip(arrays, self.bytes, strict=True))
        self.centres, self.radius, self.period, self.size = map(torch.from_numpy, copies)
        self.places, self.boxes, self.query, self.gaps = gaussian.index_units(arrays[:3], int(size))
        self.cutoff, self.latest, capacity = cutoff, Scalar(0), centres.shape[1]
        self.inputs = self.gaps.new_full((2, len(radius)), math.nan)
        self.distances, self.values = self.gaps.new_zeros(2), self.gaps.new_zeros(2, capacity)
        self.blocks, self.live = self.size.new_zeros(2, capacity // BLOCK), self.size.new_zeros(2)

    def holds(self, *units: Tensor) -> bool:
        """Whether it was made from tensors with these values."""
        return self.bytes == [_array(tensor).data for tensor in units]

    def basis(self, x: Tensor) -> Tensor:
        """b(x) to rounding, for (rows, features), as (rows, capacity)."""
        out = x.new_zeros(len(x), self.centres.shape[1])
        units, tree = ((*(t.numpy() for t in tensors),) for tensors in (self._units(), self._tree()))
        gaussian.dense_basis(x.contiguous().numpy(), units, int(self.size), tree, out.numpy())
        return out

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
        blocks, values = self._sparse(x)
        for i in range(len(out)):
            out[i] = gaussian.sparse_dot(weight[i], blocks, values)
        return out

    @rule
    def dot(self, x: Tensor, weight: Tensor) -> float:
        """weight . b(x), for one row."""
        blocks, values = self._sparse(x)
        return gaussian.sparse_dot(weight, blocks, values)

    @rule
    def add(self, x: Tensor, weight: Tensor, step: float) -> None:
        """weight += step * b(x), for one row."""
        blocks, values = self._sparse(x)
        gaussian.sparse_add_(weight, blocks, values, step)

    @rule
    def norm(self, x: Tensor) -> float:
        """b(x) . b(x)"""
        _, values = self._sparse(x)
        return float(torch.dot(values, values))

    @rule
    def _sparse(self, x: Tensor) -> tuple[Tensor, Tensor]:
        slot = self._slot(x)
        live = int(self.live[slot])
        return self.blocks[slot][:live], self.values[slot][: live * BLOCK]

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
        self.live[slot], self.distances[slot] = gaussian.sparse_basis(
            x, self._units(), size, self.cutoff, self._tree(), self.blocks[slot], self.values[slot]
        )

    @rule
    def _units(self) -> Any:
        return self.centres, self.radius, self.period

    @rule
    def _tree(self) -> Any:
        return self.places, self.boxes, self.query, self.gaps


def _array(tensor: Tensor) -> np.ndarray:
    return np.ascontiguousarray(tensor.numpy(force=True))
