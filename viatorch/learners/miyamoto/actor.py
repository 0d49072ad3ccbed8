"""The actors of Miyamoto et al. 2004, section 3.1.3."""

import math
from typing import Any

import torch
from numpy.random import Generator
from torch import Tensor, nn

from viatorch.checks import Count, Finite, NonNegative, Positive, checked, per_item
from viatorch.jit import Compilable, clip, is_vector, rule
from viatorch.layers.agsbf import AGSBF, Radius


class PerturbedActor(Compilable):
    """Tries bounded noise on its outputs, and moves towards the noise if the TD error is positive, or else away.

    Args:
        low, high: limits on the outputs, applied before and after the noise: one number, or one an output.
        noise: nu_0 of eq. 21, the largest size of the uniform noise.
        initial: the outputs while the network is empty.
        lr: eta_a of eq. 22.
        network: `a_min`, `e_max`, `period`, `max_units`, `negligible` and `device`, as for `AGSBF`.

    Shape:
        (..., in_features) -> (..., out_features)
    """

    @checked
    def __init__(
        self,
        in_features: Count,
        out_features: Count = 1,
        *,
        radius: Radius,
        low: Finite | list[Finite],
        high: Finite | list[Finite],
        noise: NonNegative | list[NonNegative],
        initial: Finite | list[Finite] = 0.0,
        lr: NonNegative = 0.3,
        dtype: Any = None,
        **network: Any,
    ) -> None:
        super().__init__()
        self.lr, self.perturbed = lr, out_features  # the first `perturbed` outputs get noise
        self.net = AGSBF(in_features, out_features, radius=radius, dtype=dtype, **network)
        self.low = nn.Buffer(self.net.radius.new_tensor(per_item("low", low, out_features)))
        self.high = nn.Buffer(self.low.new_tensor(per_item("high", high, out_features)))
        self.noise = nn.Buffer(self.low.new_tensor(per_item("noise", noise, out_features)))
        self.initial = nn.Buffer(self.low.new_tensor(per_item("initial", initial, out_features)))
        if (self.low > self.high).any():
            raise ValueError(f"high should be at least low, not {high} against {low}")
        # The last decision: the network's outputs, the action, and the noise that the limits let through.
        self.outputs, self.choice, self.perturbation = (nn.Buffer(torch.zeros_like(self.low)) for _ in range(3))
        self.ahead = nn.Buffer(torch.zeros_like(self.low))  # the network's outputs at the last update's next state

    def forward(self, state: Tensor) -> Tensor:
        return torch.where(self.net.size > 0, self.net(state), self.initial).clamp(self.low, self.high)

    @rule
    def limit(self, i: int, value: float) -> float:
        return clip(value, float(self.low[i]), float(self.high[i]))

    @rule
    def act(self, state: Tensor, rng: Generator | None = None, scale: float = 1.0, follows: bool = False) -> Tensor:
        """Eqs 8-11, with `scale` the critic's `shortfall` (eq. 21). Returns `choice`, which the next call rewrites.

        `follows` says that this comes straight after an `update` whose next state was `state`, and saves reading the
        network again.
        """
        if not is_vector(state, self.net.in_features):
            raise ValueError("state should be a finite vector with one value a feature")
        for i in range(len(self.choice)):
            self.outputs[i] = float(self.ahead[i]) if follows else self.net.output(state, i, float(self.initial[i]))
            mean = action = self.limit(i, float(self.outputs[i]))
            if rng is not None:  # noqa: SIM102 (alone, so that Numba can prune it)
                if i < self.perturbed:
                    action = self.limit(i, mean + scale * float(self.noise[i]) * rng.uniform(-1.0, 1.0))
            self.choice[i], self.perturbation[i] = action, action - mean
        return self.choice

    @rule
    def update(self, state: Tensor, td: float, next_state: Tensor, last: bool = False) -> None:
        """Learn from the last `act`, which led from `state` to `next_state`. `last` marks an episode's end."""
        if not is_vector(state, self.net.in_features):
            raise ValueError("state should be a finite vector with one value a feature")
        if not is_vector(next_state, self.net.in_features):
            raise ValueError("next_state should be a finite vector with one value a feature")
        if not math.isfinite(td):
            raise ValueError("td is not finite: if the critic has diverged, try a lower learning rate")
        noise = 0.0
        for i in range(self.perturbed):
            noise = max(noise, abs(float(self.perturbation[i])))
        if noise > self.net.e_max and self.net.is_novel(state):
            self.allocate(state, next_state)
        for i in range(len(self.choice)):
            if i < self.perturbed:
                change = float(self.perturbation[i]) if td >= 0 else -float(self.perturbation[i])  # eq. 22
            else:
                change = 0.0 if last else self.foreseen(i) - float(self.outputs[i])  # eqs 23-24
            self.net.add_basis(self.net.weight[i], state, self.lr * change)
            self.ahead[i] = self.net.output(next_state, i, float(self.initial[i]))

    @rule
    def foreseen(self, i: int) -> float:
        """The target of an output with no noise (eqs 23-24): what its perturbed twin gives at the next state."""
        return self.limit(i, float(self.ahead[i - self.perturbed]))

    @rule
    def allocate(self, state: Tensor, next_state: Tensor) -> None:
        """A new unit starts at the present outputs, not the perturbed ones, and at the targets of eqs 23-24."""
        for i in range(self.perturbed):
            self.ahead[i] = self.net.output(next_state, i, float(self.initial[i]))
        unit = self.net.allocate(state)
        for i in range(len(self.choice)):
            self.net.weight[i, unit] = self.limit(i, float(self.outputs[i])) if i < self.perturbed else self.foreseen(i)


class ViaPointActor(PerturbedActor):
    """The paper's four actors, on one set of centres.

    Actors 1 and 2 give the mean velocity to the next via-point and the time to it, and explore. Actors 3 and 4 give
    the same for the tentative via-point, and learn to foresee the next choice of actors 1 and 2.

    Args:
        max_velocity, velocity_noise: one number, or one a dimension.
        options: `radius`, `lr` and the network's, as for `PerturbedActor`.

    Shape:
        (..., in_features) -> (..., 2 * (dimensions + 1)): velocity and duration, then the tentative ones.
    """

    @checked
    def __init__(
        self,
        in_features: Count,
        dimensions: Count = 1,
        *,
        max_velocity: Positive | list[Positive] = 1.0,
        min_duration: Positive = 0.05,
        max_duration: Positive = 1.0,
        initial_duration: Positive = 0.2,
        velocity_noise: NonNegative | list[NonNegative] = 1.2,
        duration_noise: NonNegative = 0.2,
        dtype: Any = None,
        **options: Any,
    ) -> None:
        if max_duration < min_duration:
            raise ValueError(f"max_duration should be at least min_duration, not {max_duration} against {min_duration}")
        speeds = per_item("max_velocity", max_velocity, dimensions)
        super().__init__(
            in_features,
            2 * (dimensions + 1),
            low=[*(-speed for speed in speeds), min_duration] * 2,
            high=[*speeds, max_duration] * 2,
            noise=[*per_item("velocity_noise", velocity_noise, dimensions), duration_noise] + [0.0] * (dimensions + 1),
            initial=([0.0] * dimensions + [initial_duration]) * 2,
            dtype=dtype,
            **options,
        )
        self.perturbed = dimensions + 1
