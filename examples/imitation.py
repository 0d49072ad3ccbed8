"""A small network learns, from 40 demonstrations, to turn a goal into via-points. It then reaches for new goals."""

from pathlib import Path

import torch
from matplotlib.figure import Figure
from torch import Tensor, nn

from viatorch import MinimumJerk, fit_via_points

POINTS, T = 6, torch.linspace(0, 1, 50)


def demonstrate(goals: Tensor) -> Tensor:
    """A teacher lifts an object over a wall and sets it down: (goals, times, 2). Near goals get a higher arc."""
    progress = (10 * T**3 - 15 * T**4 + 6 * T**5)[:, None]
    lift = (0.8 - 0.6 * goals[:, None, :1]) * torch.sin(torch.pi * T[:, None] ** 0.8) ** 3
    return progress * goals[:, None] + lift * torch.tensor([0.0, 1.0])


def draw_goals(count: int) -> Tensor:
    return torch.tensor([0.4, 0.0]) + torch.tensor([0.6, 0.3]) * torch.rand(count, 2)


class Policy(nn.Module):
    """Changes a usual path to suit the goal. It always starts at the origin and ends exactly on the goal."""

    def __init__(self, points: Tensor, durations: Tensor) -> None:
        super().__init__()
        self.net = nn.Sequential(nn.Linear(2, 32), nn.Tanh(), nn.Linear(32, 2 * (POINTS - 2) + POINTS - 1))
        with torch.no_grad():
            self.net[-1].weight.zero_()
            self.net[-1].bias.copy_(torch.cat([points[1:-1].flatten(), durations.log()]))

    def forward(self, goals: Tensor) -> Tensor:
        via, timing = self.net(3 * (goals - torch.tensor([0.7, 0.15]))).split([2 * (POINTS - 2), POINTS - 1], -1)
        points = torch.cat([0 * goals[:, None], via.unflatten(-1, (-1, 2)), goals[:, None]], 1)
        return MinimumJerk()(points, timing.softmax(-1), T)


def main(picture: Path, steps: int = 400) -> tuple[float, float]:
    """Returns the RMS distance from the teacher, at new goals, of the network and of one demonstration moved there."""
    torch.manual_seed(0)
    goals = draw_goals(40)
    demonstrations = demonstrate(goals) + 0.002 * torch.randn(40, len(T), 2)
    fitted = fit_via_points(T, demonstrations, count=POINTS, ends="rest")
    policy = Policy(fitted.points.mean(0), fitted.durations.mean(0))
    optimiser = torch.optim.Adam(policy.parameters(), lr=0.01)
    for _ in range(steps):
        optimiser.zero_grad()
        (policy(goals) - demonstrations).square().mean().backward()
        optimiser.step()

    new = draw_goals(8)
    teacher, learned = demonstrate(new), policy(new).detach()
    moved = fit_via_points(T, demonstrations[0], ends="rest").moved(goal=new)(T)
    figure, errors = Figure(figsize=(9, 3.4), layout="constrained"), []
    for axes, name, paths in zip(
        figure.subplots(1, 2), ("The network", "One shape, moved"), (learned, moved), strict=True
    ):
        errors.append(float((paths - teacher).square().sum(-1).mean().sqrt()))
        axes.plot(*teacher.numpy().T, color="lightgray", linewidth=4)
        axes.plot(*paths.numpy().T, linewidth=1)
        axes.set(
            aspect="equal", xlabel="x (m)", ylabel="y (m)", title=f"{name}: {1000 * errors[-1]:.0f} mm from the teacher"
        )
    figure.savefig(picture, dpi=90)
    return errors[0], errors[1]


if __name__ == "__main__":
    print("RMS error at new goals: {:.4f} m learned, {:.4f} m moved".format(*main(Path("imitation.png"))))
