"""The papers' learners in a plain loop, with no agent. Both learn to bring a point on a line to zero."""

from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure

from viatorch import BoxCritic, BoxGrid, LocalLinearGaussian, TDCritic, ViaPointActor

DECISIONS = 2500


def via_points(rng: np.random.Generator) -> ViaPointActor:
    """Miyamoto's critic and actors. The point moves straight to each via-point."""
    critic, actor = (
        TDCritic(1, radius=0.2, p_min=-2, p_max=0, gamma=0.5, td_limit=1),
        ViaPointActor(1, radius=0.2, lr=0.1),
    )
    for _ in range(DECISIONS):
        state = torch.tensor([rng.uniform(-1, 1)])
        critic.reset()
        velocity, duration, *_ = actor.act(state, rng, critic.shortfall(state))
        next_state = (state + velocity * duration).clamp(-1, 1)
        td = critic.update(state, -abs(next_state.item()), next_state)
        actor.update(state, td, next_state)
    return actor


def boxes(rng: np.random.Generator) -> LocalLinearGaussian:
    """Kimura's critic and local linear controllers. The action is the point's step."""
    grid = BoxGrid(7, low=[-1], high=[1])
    critic, controllers = BoxCritic(grid, gamma=0.5), LocalLinearGaussian(grid, sigma=0.3, lr=0.2)
    for _ in range(DECISIONS):
        state = torch.tensor([rng.uniform(-1, 1)])
        controllers.reset()
        controllers.begin(state, rng)
        next_state = (state + controllers.act(state)).clamp(-1, 1)
        controllers.update(*critic.update(state, -next_state.abs(), next_state))
    return controllers


def main(picture: Path) -> float:
    rng, x = np.random.default_rng(0), torch.linspace(-1, 1, 200)[:, None]
    with torch.no_grad():
        steps = {"via-point actors": via_points(rng)(x)[:, :2].prod(1), "local linear controllers": boxes(rng)(x)[:, 0]}
    figure = Figure((6, 3.4), layout="constrained")
    axes = figure.subplots()
    axes.plot(x, -x, color="0.7", label="the best step")
    for label, step in steps.items():
        axes.plot(x, step, label=label)
    axes.set(xlabel="position", ylabel="learned step")
    axes.legend(frameon=False)
    figure.savefig(picture)
    return max((x[:, 0] + step).abs().mean().item() for step in steps.values())


if __name__ == "__main__":
    print(f"Mean distance from zero after one step, from 0.5 before it: {main(Path('own_training_loop.png')):.2f}")
