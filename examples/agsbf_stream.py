"""An AGSBF fits a stream whose inputs drift, and adds units only where the stream goes."""

from pathlib import Path

import torch
from matplotlib.figure import Figure

from viatorch import AGSBF


def truth(x: torch.Tensor) -> torch.Tensor:
    return torch.sin(2 * x) + 0.3 * x


def main(picture: Path) -> float:
    torch.manual_seed(0)
    net, grid = AGSBF(1, radius=0.2), torch.linspace(0, 10, 400)[:, None]
    figure = Figure((9, 2.8), layout="constrained")
    for stage, axes in enumerate(figure.subplots(1, 3, sharey=True)):
        x = (stage + torch.rand(2000, 1)) * 10 / 3
        net.update(x, truth(x) + 0.05 * torch.randn_like(x), lr=0.2)

        centres = net.centres[0, : net.num_units]
        axes.plot(grid, truth(grid), color="0.7", label="truth")
        axes.plot(grid, net(grid).detach(), label="AGSBF")
        axes.plot(centres, torch.full_like(centres, -1), "k|", label="centres")
        axes.set(title=f"{2000 * (stage + 1):,} samples, {net.num_units} units", xlabel="x")
    figure.axes[0].legend(frameon=False)
    figure.savefig(picture)
    return (net(grid) - truth(grid)).square().mean().sqrt().item()


if __name__ == "__main__":
    print(f"RMS error: {main(Path('agsbf_stream.png')):.3f}")
