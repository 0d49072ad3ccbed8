"""The actors of Miyamoto et al. 2004, section 3.1.3."""

from typing import Annotated, Any

import torch
from numpy.random import Generator
from torch import Tensor, nn

from viatorch.checks import Count, Finite, NonNegative, Positive, checked, per_item
from viatorch.jit import Compilable, Constant, largest, rule, uniform_
from viatorch.layers.agsbf import AGSBF, Radius

State = Annotated[Tensor, "net.in_features"]


class PerturbedActor(Compilable):
    """Tries bounded noise on its outputs, and moves towards the noise if the TD error is positive, or else away.

    Args:
        low, high: limits on the outputs, applied before and after the noise: one number, or one an output.
        noise: nu_0 of eq. 21, the largest size of the uniform noise.
        initial: the outputs while the network is empty.
        lr: eta_a of eq. 22.
        network: `a_min`, `e_max`, `period`, `max_units`, `negligible` and `device`, as for `AGSBF`. `e_max` is a
            perturbation, by default 1/120 of the largest `noise`.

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
        if network.get("e_max") is None:  # the paper's 0.01, at the default noise of `ViaPointActor`
            network["e_max"] = max(per_item("noise", noise, out_features)) / 120
        self.net = AGSBF(in_features, out_features, radius=radius, dtype=dtype, **network)
        self.low = Constant(self.net.radius.new_tensor(per_item("low", low, out_features)))
        self.high = Constant(self.low.new_tensor(per_item("high", high, out_features)))
        self.noise = Constant(self.low.new_tensor(per_item("noise", noise, out_features)))
        self.initial = Constant(self.low.new_tensor(per_item("initial", initial, out_features)))
        if (self.low > self.high).any():
            raise ValueError(f"high should be at least low, not {high} against {low}")
        # The last decision: the network's outputs, the action, and the noise that the limits let through.
        self.outputs, self.choice, self.perturbation = (nn.Buffer(torch.zeros_like(self.low)) for _ in range(3))
        self.ahead = nn.Buffer(torch.zeros_like(self.low))  # the network's outputs at the last update's next state
        self.scratch = nn.Buffer(torch.zeros_like(self.low), persistent=False)

    def forward(self, state: Tensor) -> Tensor:
        return torch.where(self.net.size > 0, self.net(state), self.initial).clamp(self.low, self.high)

    @rule(learns=False)
    def act(
        self, state: State, rng: Generator | None = None, scale: Finite = 1.0, after_update: bool = False
    ) -> Tensor:
        """Eqs 8-11: the outputs plus scale * nu_0 * U(-1, 1), with `scale` the critic's `shortfall` (eq. 21).

        Returns `choice`, which the next call rewrites. `after_update` says that the last `update` led to this state,
        and saves reading the network again.
        """
        outputs = self.outputs.copy_(self.ahead) if after_update else self._read(state, self.outputs)
        mean = self.scratch.copy_(outputs).clamp_(self.low, self.high)
        self.choice.copy_(mean)
        if rng is not None:
            uniform_(self.perturbation[: self.perturbed], rng)
            self.choice.addcmul_(self.noise, self.perturbation, value=scale).clamp_(self.low, self.high)
        self.perturbation.copy_(self.choice).sub_(mean)
        return self.choice

    @rule
    def update(self, state: State, td: Finite, next_state: State, last: bool = False) -> None:
        """Learn from the last `act`, which led from `state` to `next_state`. `last` marks an episode's end.

        weight += eta_a sign(td) perturbation b(state)
        """
        noise, ahead = self.perturbation[: self.perturbed], self.ahead[: self.perturbed]
        if largest(noise) > self.net.e_max and self.net.is_novel(state):
            self.net.allocate(state, self._targets(self._read(next_state, ahead)))
        self.net.add_basis(state, noise, alpha=self.lr if td >= 0 else -self.lr)  # eq. 22
        error = self._targets(self._read(next_state, ahead)).sub_(self.outputs)[self.perturbed :]
        self.net.add_basis(state, error, alpha=0.0 if last else self.lr, first=self.perturbed)  # eqs 23-24
        self._read(next_state, self.ahead[self.perturbed :], self.perturbed)

    @rule
    def _read(self, state: Tensor, out: Tensor, first: int = 0) -> Tensor:
        if self.net.size[0]:
            return self.net.evaluate(state, out, first)
        return out.copy_(self.initial[first : first + len(out)])

    @rule
    def _targets(self, ahead: Tensor) -> Tensor:
        """A perturbed output's mean, and for each other output what its perturbed twin gives at the next state."""
        tentative = self.scratch.copy_(self.outputs)[self.perturbed :]
        tentative.copy_(ahead[: len(tentative)])
        return self.scratch.clamp_(self.low, self.high)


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
