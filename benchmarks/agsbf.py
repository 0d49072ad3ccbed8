"""AGSBF and the learners beside plain eager torch, on one thread: python benchmarks/agsbf.py"""

import copy
import math
import subprocess
import sys
from collections.abc import Iterator

import numpy as np
import torch
from timing import Row, seconds, show

from viatorch import AGSBF, BoxCritic, BoxGrid, LocalLinearGaussian, TDCritic, ViaPointActor

# The radius that gives about this many (units, features) in a cube. With 4 features most units are near any input.
RADII = {(200, 4): 0.57, (2000, 4): 0.281, (2000, 2): 0.0365, (5000, 4): 0.21, (20_000, 4): 0.133}


def samples(count: int, features: int = 4) -> tuple[torch.Tensor, torch.Tensor]:
    x = torch.rand(count, features, dtype=torch.float64) * 2 - 1
    return x, torch.sin(3 * x[:, :1]) * x[:, 1:2]


def grown(units: int, features: int) -> AGSBF:
    torch.manual_seed(0)
    net = AGSBF(features, radius=RADII[units, features], e_max=0, dtype=torch.float64)
    net.update(*samples(200_000, features))
    return net


def plain_forward(net: AGSBF, x: torch.Tensor) -> torch.Tensor:
    centres, weight = net.centres[:, : net.num_units].T / net.radius, net.weight[:, : net.num_units].T
    return torch.cat(
        [torch.softmax(torch.cdist(part, centres) ** 2 / -2, 1) @ weight for part in (x / net.radius).split(256)]
    )


def plain_update(centres: torch.Tensor, weight: torch.Tensor, radius: float, x: torch.Tensor, y: torch.Tensor) -> None:
    """The same rule as a user would write it."""
    for point, target in zip(x, y, strict=True):
        distance = ((centres - point) / radius).square().sum(1)
        basis = torch.softmax(distance / -2, 0)
        error = target - basis @ weight
        if math.exp(distance.min().item() / -2) < 0.6 and error.abs().max() > 0.01:
            centres, weight = torch.cat([centres, point[None]]), torch.cat([weight, target[None]])
        else:
            weight.addr_(basis, error, alpha=0.3)


def update_each(net: AGSBF, x: torch.Tensor, y: torch.Tensor) -> None:
    for point, target in zip(x, y, strict=True):
        net.update(point, target)


def layer_rows(units: int, features: int) -> Iterator[Row]:
    net, (x, y) = grown(units, features), samples(50_000, features)
    size, name = net.num_units, f"AGSBF, {net.num_units:,} units in {features}-D:"
    start = net.centres[:, :size].T.contiguous(), net.weight.detach()[:, :size].T.clone(), RADII[units, features]
    plain = seconds(lambda: plain_update(*start, x[:300], y[:300])) / 300
    yield f"{name} `update`, a row of 50,000", seconds(lambda: net.update(x, y)) / len(x), "an eager loop", plain
    yield (
        f"{name} `update`, one sample",
        seconds(lambda: update_each(net, x[:300], y[:300])) / 300,
        "an eager loop",
        plain,
    )
    for batch in x[:1], x[:1000]:
        with torch.no_grad():
            ours, theirs = (seconds(lambda f=f, batch=batch: f(net, batch)) for f in (AGSBF.__call__, plain_forward))
        yield f"{name} forward, {len(batch):,}", ours, "cdist and softmax", theirs
    for what, batch in ("weights", x[:1000]), ("weights and inputs", x[:1000].clone().requires_grad_()):
        ours, theirs = (
            seconds(lambda f=f, b=batch: f(net, b).sum().backward()) for f in (AGSBF.__call__, plain_forward)
        )
        yield f"{name} backward to {what}, 1,000", ours, "cdist and softmax", theirs


def learner_rows() -> Iterator[Row]:
    """One update through `compiled`, beside the same method run eagerly."""
    (x, _), rng, f64 = samples(3000), np.random.default_rng(0), {"dtype": torch.float64}
    critic, actor = TDCritic(4, radius=0.3, **f64), ViaPointActor(4, radius=0.3, **f64)
    for state, next_state in zip(x, x[1:], strict=False):
        critic.compiled("update")(state, -1.0, next_state)
        actor.compiled("act")(state, rng)
        actor.compiled("update")(state, 1.0, next_state)
    grid = BoxGrid(5, [-1] * 4, [1] * 4, **f64)
    calls = [(critic, "update", x[0], -1.0, x[1]), (actor, "update", x[0], 1.0, x[1])]
    calls += [(BoxCritic(grid), "update", x[0], x[2], x[1]), (LocalLinearGaussian(grid), "act", x[0])]
    for module, name, *arguments in calls:
        rules = module.compiled(name), getattr(copy.deepcopy(module), name)
        ours, eager = (seconds(lambda rule=rule, arguments=arguments: rule(*arguments)) for rule in rules)
        yield f'`{type(module).__name__}.compiled("{name}")`', ours, "the eager method", eager


def rows() -> Iterator[Row]:
    for units, features in (200, 4), (2000, 4), (2000, 2), (20_000, 4):
        yield from layer_rows(units, features)
    yield from learner_rows()


def peak_memory() -> None:
    import resource

    net = grown(5000, 4)
    with torch.no_grad():
        net(samples(100_000)[0])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"Forward on 100,000 inputs with {net.num_units:,} units: the process peaks at {peak:.0f} MB\n")


if __name__ == "__main__":
    if sys.argv[1:] == ["memory"]:
        peak_memory()
    else:
        subprocess.run([sys.executable, __file__, "memory"], check=True)
        show(rows())
