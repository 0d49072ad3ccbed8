"""A model of a plant, learned from its transitions."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from viatorch.checks import Count, Period, Positive, checked, each_period
from viatorch.jit import Compilable, borrowed, clip, inline, kernel
from viatorch.kernels.quadratic import pair_products
from viatorch.layers.arguments import read_features

MAX_INPUTS = 16  # features and actions together: a fit takes time in proportion to the fourth power
HUGE = 1e6  # a prediction that runs away stops here, and stays finite


class QuadraticModel(Compilable):
    """Predicts the state's change over one sample, by ridge regression on all its past transitions.

    The terms are all products of two inputs. The inputs are 1, the state and the action, where a feature that has a
    period enters as its sine and cosine. Tensors are float64, on the CPU.
    """

    @checked
    def __init__(self, features: Count, actions: Count, *, period: Period = None, ridge: Positive = 1e-6) -> None:
        super().__init__()
        if features + actions > MAX_INPUTS:
            raise ValueError(f"features and actions should add up to at most {MAX_INPUTS}, not {features + actions}")
        periods = each_period(period, features)
        self.features, self.actions = features, actions
        self.inputs = 1 + features + sum(p > 0 for p in periods) + actions
        terms = self.inputs * (self.inputs + 1) // 2
        self.period = nn.Buffer(torch.tensor(periods, dtype=torch.float64), persistent=False)
        self.weight = nn.Parameter(self.period.new_zeros(features, terms), requires_grad=False)
        # R in the QR factors of all rows (terms, change) so far: a summary of them that does not grow.
        self.factor = nn.Buffer(math.sqrt(ridge) * torch.eye(terms, terms + features, dtype=torch.float64))

    def difference(self, a: Tensor, b: Tensor) -> Tensor:
        """a - b for two states, the short way round."""
        turns = torch.where(self.period > 0, (a - b) / self.period, 0.0).round()
        return a - b - turns * self.period

    def update(self, states: Tensor, actions: Tensor) -> None:
        """Learn from one episode: (samples + 1, features) states and (samples, actions) actions."""
        states, actions = self._read(states, actions)
        if states.ndim != 2 or actions.shape[:-1] != (len(states) - 1,):
            raise ValueError(f"states should have one more row than actions, not {states.shape} and {actions.shape}")
        terms = self.factor.new_empty(len(actions), len(self.factor))
        _expand_rows(*_arrays(states, actions, self.period, terms), self.inputs)
        rows = torch.cat([terms, self.difference(states[1:], states[:-1])], 1)
        self.factor.copy_(torch.linalg.qr(torch.cat([self.factor, rows]), mode="r").R[: len(self.factor)])
        self.weight.copy_(torch.linalg.solve_triangular(*self.factor.split(len(self.factor), 1), upper=True).T)

    def predict(self, start: Tensor, actions: Tensor) -> Tensor:
        """The state after each of (..., samples, actions), from (..., features). Angles are not wrapped."""
        start, actions = self._read(start, actions)
        *batch, samples, _ = actions.shape
        starts = start.expand(*batch, self.features).reshape(-1, self.features)
        states = start.new_empty(len(starts), samples, self.features)
        flat = actions.reshape(len(starts), samples, self.actions)
        _roll_out(
            *_arrays(starts, flat, self.period, self.weight, states), np.empty(self.inputs), np.empty(len(self.factor))
        )
        return states.view(*batch, samples, self.features)

    def _read(self, states: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        self.check_state(self._buffers | self._parameters)
        states = read_features("state", states, self.features, self.weight)
        return states, read_features("actions", actions, self.actions, self.weight)


def _arrays(*tensors: Tensor) -> list[np.ndarray]:
    return [tensor.detach().contiguous().numpy() for tensor in tensors]


@inline
def _expand(state: np.ndarray, action: np.ndarray, period: np.ndarray, inputs: np.ndarray, terms: np.ndarray) -> None:
    inputs[0], n = 1.0, 1
    for i in range(len(state)):
        if period[i] > 0:
            angle = math.tau / period[i] * state[i]
            inputs[n], inputs[n + 1], n = math.sin(angle), math.cos(angle), n + 2
        else:
            inputs[n], n = state[i], n + 1
    inputs[n:].copy_(action)  # type: ignore[attr-defined]
    pair_products(inputs, terms)


@kernel
def _expand_rows(states: np.ndarray, actions: np.ndarray, period: np.ndarray, terms: np.ndarray, size: int) -> None:
    inputs = np.empty(size)
    for t in range(len(actions)):
        _expand(states[t], actions[t], period, inputs, terms[t])


@kernel
def _roll_out(
    starts: np.ndarray,
    actions: np.ndarray,
    period: np.ndarray,
    weight: np.ndarray,
    states: np.ndarray,
    inputs: np.ndarray,
    terms: np.ndarray,
) -> None:
    """`inputs` and `terms` are scratch."""
    starts, actions, period, states = borrowed(starts), borrowed(actions), borrowed(period), borrowed(states)
    weight, inputs, terms = borrowed(weight), borrowed(inputs), borrowed(terms)
    for run in range(len(starts)):
        state = starts[run]
        for t in range(actions.shape[1]):
            _expand(state, actions[run, t], period, inputs, terms)
            for i in range(len(state)):
                states[run, t, i] = clip(state[i] + torch.dot(weight[i], terms), -HUGE, HUGE)  # type: ignore
            state = states[run, t]
