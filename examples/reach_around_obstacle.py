"""A network learns, through the minimum-jerk layer, where and when to pass to reach a goal behind an obstacle."""

from pathlib import Path

import torch
from matplotlib.figure import Figure
from matplotlib.patches import Circle
from torch import Tensor, nn

from viatorch import MinimumJerk, MinimumJerkPath

CENTRE, RADIUS = torch.tensor([0.5, -0.05]), 0.2
T = torch.linspace(0, 1, 60)


class Reacher(nn.Module):
    """From a goal to a one-second path out of the origin, through two via-points."""

    def __init__(self) -> None:
        super().__init__()
        self.network = nn.Sequential(nn.Linear(2, 32), nn.Tanh(), nn.Linear(32, 7))
        self.layer = MinimumJerk()

    def forward(self, goals: Tensor) -> MinimumJerkPath:
        offsets, logits = (0.1 * self.network(goals)).split([4, 3], -1)
        first, second = goals / 3 + offsets[:, :2], 2 * goals / 3 + offsets[:, 2:]
        points = torch.stack([torch.zeros_like(goals), first, second, goals], 1)
        return self.layer.plan(points, logits.softmax(-1))


def random_goals(count: int) -> Tensor:
    return torch.tensor([0.9, 0.0]) + torch.rand(count, 2) * torch.tensor([0.3, 0.4])


def clearance(positions: Tensor) -> Tensor:
    return (positions - CENTRE).norm(dim=-1) - RADIUS


def main(picture: Path) -> float:
    """Returns the least clearance on the way to 100 new goals: positive if no path touches the obstacle."""
    torch.manual_seed(0)
    reacher = Reacher()
    optimizer = torch.optim.Adam(reacher.parameters(), lr=0.01)
    for _ in range(400):
        path = reacher(random_goals(64))
        intrusion = (0.03 - clearance(path(T))).relu()
        loss = path.jerk_cost().log().mean() + 1000 * intrusion.square().sum(-1).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    with torch.no_grad():
        path = reacher(random_goals(100))
    positions = path(torch.linspace(0, 1, 500))
    figure = Figure(figsize=(6, 3.4), layout="constrained")
    axes = figure.subplots()
    axes.add_patch(Circle(CENTRE.tolist(), RADIUS, color="lightgray", label="obstacle"))
    axes.plot(*positions[:8].numpy().T, color="C0", linewidth=1)
    axes.plot(*path.points[:8, 1:3].flatten(0, 1).T, "o", color="C1", markersize=4, label="via-points")
    axes.plot(*path.points[:8, 3].T, "k*", label="goals")
    axes.set(aspect="equal", xlabel="x (m)", ylabel="y (m)", title="Reaches to new goals")
    axes.legend(loc="lower right")
    figure.savefig(picture, dpi=100)
    return float(clearance(positions).min())


if __name__ == "__main__":
    print(f"least clearance: {main(Path('reach_around_obstacle.png')):.3f} m")
