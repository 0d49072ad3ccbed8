"""Find the chain of via-points that takes a model of the plant to its goal with the least jerk."""

import math

import torch
from numpy.random import Generator
from torch import Tensor, nn

from viatorch.checks import Count, Finite, Positive, checked, per_item
from viatorch.jit import Compilable
from viatorch.layers.minimum_jerk import MinimumJerk, MinimumJerkPath
from viatorch.learners.model_based.chain import ViaPointChain
from viatorch.learners.model_based.least_squares import least_squares, linearize
from viatorch.learners.model_based.model import QuadraticModel

HOLD_LINKS = 100  # how far the regulator at the goal looks ahead
FEWEST_SAMPLES = 3  # between via-points: fewer do not tell a choice's three numbers apart
MAX_BATCH = 10**6  # model steps in one iteration of the search


class ChainOptimizer(Compilable):
    """Places and times the via-points of one minimum-jerk curve, whose acceleration is the action, and adds feedback.

    The curve's cost is its integral of squared jerk, plus `catch_weight` times the cost of regulating from its end to
    the goal, plus penalties. The regulator's cost is the integral of squared jerk and of `state_cost` times each
    squared error of the state.

    Args:
        goal: a state at which the plant rests with no action.
        deadline, tolerance: by this time each feature should be this near the goal. None leaves a feature free.
        limit: each feature should always be this near the goal. None leaves a feature free.
        penalty: the weight of a squared miss of `tolerance`, and of the integral of a squared excess over `limit`.
        optimize_timing: false spaces the via-points evenly.
        guesses, spread, iterations: the search starts from this many random curves, with accelerations of about this
            size, and improves each this many times.
    """

    @checked
    def __init__(
        self,
        dt: Positive,
        *,
        goal: list[Finite],
        deadline: Positive,
        tolerance: Positive | list[Positive | None] | None,
        limit: Positive | list[Positive | None] | None = None,
        state_cost: Positive | list[Positive] = 25.0,
        catch_weight: Positive = 1.0,
        penalty: Positive = 1e5,
        optimize_timing: bool = True,
        guesses: Count = 16,
        spread: Positive = 3.0,
        iterations: Count = 50,
    ) -> None:
        super().__init__()
        self.dt, self.samples, self.catch_weight, self.penalty = dt, round(deadline / dt), catch_weight, penalty
        self.optimize_timing, self.guesses, self.spread, self.iterations = optimize_timing, guesses, spread, iterations

        def each(name: str, value: object) -> Tensor:
            values = [math.inf if item is None else item for item in per_item(name, value, len(goal))]
            return nn.Buffer(torch.tensor(values, dtype=torch.float64), persistent=False)

        self.goal, self.state_cost = each("goal", goal), each("state_cost", state_cost)
        self.tolerance, self.limit = each("tolerance", tolerance), each("limit", limit)

    def require_room(self, chain: ViaPointChain) -> None:
        """Refuse via-points that are too close together or too many for the deadline, and too large a search."""
        shortest = round(chain.interval / self.dt)
        if shortest < FEWEST_SAMPLES:
            raise ValueError(f"chain.interval should be at least {FEWEST_SAMPLES} samples, not {shortest}")
        if shortest * chain.via_points > self.samples:
            raise ValueError(f"chain.via_points, each chain.interval long, do not fit in {self.samples} samples")
        if self.guesses * self.samples * (chain.via_points + 2) * (chain.dimensions + 1) > MAX_BATCH:
            raise ValueError(f"the search is over {MAX_BATCH:,} samples wide: lower guesses, deadline or via_points")

    def optimize(self, chain: ViaPointChain, model: QuadraticModel, start: Tensor, rng: Generator) -> None:
        """Rewrite `chain`, for a plant that starts at `start`. A model that gives no finite gains changes nothing."""
        self.require_room(chain)
        shortest, rest = round(chain.interval / self.dt), start.new_zeros(chain.dimensions)
        at_goal, still = torch.cat([self.goal, rest]), rest.repeat(3)
        link, root = self._linear_link(model, at_goal, still, shortest), torch.diag(0 * at_goal)
        for _ in range(HOLD_LINKS):
            gain, root = _riccati_step(*link, root)

        path = self._best_path(model, start, root, chain.via_points, shortest, rng)
        marks = (path.times / self.dt).round().long()
        states = torch.cat([start[None], self._play(model, start, path, self.samples)[0]])
        position, velocity, acceleration = (path(path.times, order) for order in range(3))
        expected = torch.cat([states[marks], acceleration], 1)
        distance = position.diff(dim=0) - velocity[:-1] * path.durations[:, None]
        via = torch.cat([distance, velocity.diff(dim=0), acceleration[1:]], 1)

        gains = [gain]
        for k in reversed(range(chain.via_points)):
            gain, root = _riccati_step(*self._linear_link(model, expected[k], via[k], int(marks.diff()[k])), root)
            gains.insert(0, gain)
        if torch.stack(gains).isfinite().all():
            chain.durations[:-1], chain.via[:-1], chain.gain[:] = path.durations, via, torch.stack(gains)
            chain.expected[:-1], chain.expected[-1] = expected[:-1], at_goal

    def _best_path(
        self, model: QuadraticModel, start: Tensor, root: Tensor, count: int, shortest: int, rng: Generator
    ) -> MinimumJerkPath:
        """Search with free timing, round the times to whole samples, and fit the via-points to those.

        The unknowns, each of about size 1: the positions, the last velocity and acceleration, and the shares of time.
        """
        places, step = (count + 2) * model.actions, self.samples * self.dt / count

        def timing(x: Tensor) -> Tensor:
            shares = (x[..., places:] * self.optimize_timing).softmax(-1)
            return shortest + (self.samples - count * shortest) * shares

        def plan(x: Tensor, samples: Tensor) -> MinimumJerkPath:
            x = self.spread * x[..., :places].unflatten(-1, (count + 2, -1))
            points = nn.functional.pad(x[..., :count, :] * step**2, (0, 0, 1, 0))
            return MinimumJerk().plan(points, samples * self.dt, None, None, x[..., -2, :] * step, x[..., -1, :])

        def residuals(path: MinimumJerkPath) -> Tensor:
            states, jerk = self._play(model, start, path, self.samples)
            errors = model.difference(states, self.goal)
            end = torch.cat([errors[..., -1, :], path(path.times[..., -1:], 2)[..., 0, :]], -1)
            miss = (errors[..., -1, :].abs() - self.tolerance).relu()
            excess = (errors.abs() - self.limit).relu().sum(-1) * self.dt**0.5
            penalties = self.penalty**0.5 * torch.cat([miss, excess], -1)
            return torch.cat([jerk, self.catch_weight**0.5 * end @ root.T, penalties], -1)

        guesses = torch.from_numpy(rng.standard_normal((self.guesses, places + count)))
        guesses[:, places:] = 0
        x = least_squares(lambda x: residuals(plan(x, timing(x))), guesses, self.iterations)
        samples = timing(x).cumsum(0).round().diff(prepend=x.new_zeros(1))
        x = least_squares(lambda x: residuals(plan(x, samples)), x[None, :places], self.iterations // 4)
        return plan(x, samples)

    def _play(self, model: QuadraticModel, start: Tensor, path: MinimumJerkPath, samples: int) -> tuple[Tensor, Tensor]:
        """The state after each sample of `path`, and numbers whose squares add up to its integral of squared jerk."""
        t = torch.arange(samples + 1, dtype=start.dtype) * self.dt
        actions = path(t.minimum(path.duration[..., None]), 1).diff(dim=-2) / self.dt
        return model.predict(start, actions), path(t[1:] - self.dt / 2, 3).flatten(-2) * self.dt**0.5

    def _linear_link(
        self, model: QuadraticModel, situation: Tensor, via: Tensor, samples: int
    ) -> tuple[Tensor, Tensor]:
        """The slopes, in (choice, situation), of the next situation and of the residuals of one link's cost."""
        duration = via.new_tensor([samples * self.dt])

        def link(x: Tensor) -> Tensor:
            distance, v1, a1, state, a0 = x.split([model.actions] * 3 + [model.features, model.actions], -1)
            path = MinimumJerk().plan(torch.stack([0 * distance, distance], -2), duration, None, a0, v1, a1)
            states, jerk = self._play(model, state, path, samples)
            return torch.cat([states[..., -1, :], a1, jerk, (self.state_cost * duration).sqrt() * state], -1)

        slopes = linearize(link, torch.cat([via, situation]))[1]
        return slopes[: len(situation)], slopes[len(situation) :]


def _riccati_step(dynamics: Tensor, residuals: Tensor, root: Tensor) -> tuple[Tensor, Tensor]:
    """A link's best gain and the root of its cost to go, |root @ error|^2, from the next link's root."""
    r, n = torch.linalg.qr(torch.cat([residuals, root @ dynamics]), mode="r").R, dynamics.shape[1] - len(root)
    return -torch.linalg.solve_triangular(r[:n, :n], r[:n, n:], upper=True), r[n:, n:]
