"""The layers on a GPU, in wall time, beside one CPU thread of the same machine: python benchmarks/gpu.py"""

import copy
from collections.abc import Callable, Iterator

import torch
from agsbf import grown, plain_forward, samples
from timing import Row, show
from torch.utils.benchmark import Timer

from viatorch import AGSBF, MinimumJerk


def wall(call: Callable[[], object]) -> float:
    """Torch's timer waits for the GPU."""
    call()
    return Timer("call()", globals={"call": call}).blocked_autorange(min_run_time=0.3).median


def path_step(paths: int, points: int, dimensions: int, times: int, device: str) -> Callable[[], object]:
    x = torch.randn(paths, points, dimensions, device=device, requires_grad=True)
    durations = (torch.rand(paths, points - 1, device=device) + 0.5).requires_grad_()
    t = torch.linspace(0, points / 2, times, device=device)
    return lambda: MinimumJerk()(x, durations, t).square().mean().backward()


def rows() -> Iterator[Row]:
    for size in (32, 3, 2, 50), (1024, 8, 7, 200), (16_384, 8, 7, 200):
        gpu, cpu = (wall(path_step(*size, device)) for device in ("cuda", "cpu"))
        yield f"MinimumJerk with backward, {' × '.join(f'{n:,}' for n in size)}", gpu, "the CPU", cpu
    for units, batch in (200, 1), (2000, 1000), (20_000, 10_000):
        net, x = grown(units, 4).float(), samples(batch)[0].float()
        on_gpu, y = copy.deepcopy(net).cuda(), x.cuda()
        gpu, plain, cpu = (
            wall(lambda f=f, n=n, x=x: f(n, x).sum().backward())
            for f, n, x in ((AGSBF.__call__, on_gpu, y), (plain_forward, on_gpu, y), (AGSBF.__call__, net, x))
        )
        name = f"AGSBF with backward, {net.num_units:,} units, {batch:,} inputs"
        yield name, gpu, "the CPU", cpu
        yield name, gpu, "cdist and softmax on the GPU", plain


if __name__ == "__main__":
    print(torch.cuda.get_device_name(), "with torch", torch.__version__)
    show(rows())
