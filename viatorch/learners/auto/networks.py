"""Perceptrons side by side, for torch tensors and, several times faster, for NumPy arrays."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.autograd.graph import increment_version

from viatorch.jit import Compilable, Scalar
from viatorch.kernels import dense

Array = Any  # a tensor, or a float32 NumPy array
FOLLOW = 0.03  # the rate of the weights' moving average


def library(x: Array) -> Any:
    """`torch` or `numpy`, for code that is written once for both."""
    return np if isinstance(x, np.ndarray) else torch


def like(x: Array, buffer: Tensor) -> Array:
    return buffer.numpy() if isinstance(x, np.ndarray) else buffer


class Pass(NamedTuple):
    """A forward pass, with what one backward pass needs."""

    out: np.ndarray
    weight: np.ndarray
    x: np.ndarray
    tape: np.ndarray
    gains: np.ndarray


class Networks(Compilable):
    """`copies` perceptrons. Each hidden layer is scaled to a fixed RMS, which bounds the output far from the data.

    `descend` trains weights of its own, in the buffer `adam`, and `weight` is their moving average. That is more
    precise than they are, and serves a critic as its target network too.

    Shape:
        (..., inputs) -> (copies, ..., outputs). A NumPy array must be (rows, inputs).
    """

    def __init__(self, inputs: int, outputs: int, *, copies: int, width: int, depth: int) -> None:
        super().__init__()
        if width % dense.LANES:
            raise ValueError(f"width should be a multiple of {dense.LANES}, not {width}")
        self.inputs, self.outputs, self.copies, self.width, self.depth = inputs, outputs, copies, width, depth
        self.shapes = [(inputs + 1, width), *[(width + 1, width)] * (depth - 1), (width + 1, dense.padded(outputs))]
        self.size = sum(a * b for a, b in self.shapes)
        self.weight = nn.Parameter(torch.zeros(copies, self.size, dtype=torch.float32))
        self.adam = nn.Buffer(self.weight.new_zeros(3, *self.weight.shape))  # the weights, and two moments
        self.steps = Scalar(0)
        self.reset_parameters(np.random.default_rng(0))

    def extra_repr(self) -> str:
        return f"{self.inputs}, {self.outputs}, copies={self.copies}, width={self.width}, depth={self.depth}"

    def layers(self) -> list[Tensor]:
        """Views of `weight`, each (copies, inputs + 1, outputs), with the biases last."""
        parts = self.weight.split([a * b for a, b in self.shapes], 1)
        return [part.unflatten(1, shape) for part, shape in zip(parts, self.shapes, strict=True)]

    @torch.no_grad()
    def reset_parameters(self, rng: Generator) -> None:
        first, *_, last = layers = self.layers()
        for layer in layers:
            layer.copy_(torch.from_numpy(rng.standard_normal(layer.shape) / np.sqrt(layer.shape[1])))
        first[:, -1] *= 0.5 * np.sqrt(first.shape[1])
        last[..., : self.outputs] *= 0.03
        last[..., self.outputs :] = 0
        self.adam.zero_()
        self.adam[0], self.steps = self.weight, 0

    def forward(self, x: Array) -> Array:
        if isinstance(x, np.ndarray):
            return self.run(x).out
        *hidden, last = self.layers()
        units = x.reshape(-1, x.shape[-1])
        for layer in hidden:
            units = units @ layer[:, :-1] + layer[:, -1:]
            units = nn.functional.hardswish(dense.GAIN * units * (units.square().mean(-1, keepdim=True) + 1e-6).rsqrt())
        out = (units @ last[:, :-1] + last[:, -1:])[..., : self.outputs]
        return out.reshape(self.copies, *x.shape[:-1], self.outputs)

    def array(self) -> np.ndarray:
        """`weight`, for a kernel."""
        return self._require_fit(self.weight.detach().numpy())

    def run(self, x: np.ndarray, *, to_descend: bool = False) -> Pass:
        weight, rows = self._require_fit(self.adam.numpy()[0]) if to_descend else self.array(), len(x)
        if x.shape != (rows, self.inputs):
            raise ValueError(f"x should have shape (rows, {self.inputs}), not {x.shape}")
        x = np.ascontiguousarray(x, np.float32)
        tape = torch.empty(self.copies, self.depth, 2, rows, self.width, dtype=torch.float32).numpy()  # torch aligns it
        gains = np.empty((self.copies, self.depth, rows), np.float32)
        out = np.empty((self.copies, rows, self.shapes[-1][1]), np.float32)
        dense.forward(weight, x, tape, gains, out)
        return Pass(out[..., : self.outputs], weight, x, tape, gains)

    def slopes(self, done: Pass, slope: np.ndarray, *, by_weight: bool) -> np.ndarray:
        """From a loss's slope by `done.out`, its slope by the weights or else by the input. It uses up `done`."""
        self._require_fit(done.weight)
        rows = len(done.x)
        if done.x.shape[1] != self.inputs or done.tape.shape != (self.copies, self.depth, 2, rows, self.width):
            raise ValueError("the pass is another network's")
        full = np.zeros((self.copies, rows, self.shapes[-1][1]), np.float32)
        full[..., : self.outputs] = slope
        to_weight = np.empty((self.copies * by_weight, self.size), np.float32)
        to_x = np.empty((self.copies * (not by_weight), rows, dense.padded(self.inputs)), np.float32)
        dense.backward(*done[1:], full, to_weight, to_x)
        return to_weight if by_weight else to_x.sum(0)[:, : self.inputs]

    def descend(self, done: Pass, slope: np.ndarray, lr: float) -> None:
        """One step of AdamW, after `run(x, to_descend=True)`. The first 50 are shorter, while the moments fill."""
        gradient, average = self.slopes(done, slope, by_weight=True), self.array()
        self.steps = steps = self.steps + 1
        state = self.adam.numpy().reshape(3, average.size)
        dense.adam(average.ravel(), state, gradient.ravel(), lr * min(1, steps / 50), FOLLOW)
        increment_version(self.weight)

    def _require_fit(self, weight: np.ndarray) -> np.ndarray:
        if weight.dtype != np.float32 or weight.shape != (self.copies, self.size) or not weight.flags.c_contiguous:
            raise ValueError(f"NumPy input needs this module's own float32 weights, not {weight.dtype} {weight.shape}")
        return weight
