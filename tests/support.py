"""What several test files need: runs from overrides, and the command in this process or in another."""

import contextlib
import functools
import io
import logging
import math
import os
import pkgutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import torch
from hydra._internal.sources_registry import SourcesRegistry
from hydra.core.plugins import Plugins
from omegaconf.basecontainer import BaseContainer
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from viatorch.experiment import cli
from viatorch.experiment.commands import execute
from viatorch.experiment.config import settings_for
from viatorch.experiment.folder import RunFolder
from viatorch.plants import KimuraCartPole

ROOT = Path(__file__).parents[1]
AGENTS = sorted(path.stem for path in (ROOT / "conf" / "agent").glob("*.yaml"))
# By agent: overrides with which a slow one starts to learn within a short run.
QUICK = {"via_point_auto": ("agent.wander=40", "agent.updates=0.1", "agent.capacity=1000", "agent.width=32")}


def run_in(folder, agent, *overrides, resume=False):
    """Train as the command does, in this process. Returns the summary."""
    execute(settings_for(agent, "figures=false", *overrides), RunFolder(folder), resume)
    return RunFolder(folder).read_summary()


@functools.cache
def compiles(agent):
    return pkgutil.resolve_name(settings_for(agent).agent["_target_"]).compiles


def short(agent):
    """The overrides of a run that takes about a second at most."""
    if not compiles(agent):
        return "env=miyamoto", "steps=300", "log_every=1e9", "check_every=null", *QUICK.get(agent, ())
    return ("trials=30",) if settings_for(agent).trials else ("steps=20000",)


def start(*arguments, **options):
    command = [sys.executable, ROOT / "train.py", *map(str, arguments)]
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would pass on that it is ignored
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def command(*arguments, cwd="."):
    """Run the command in this process, which saves the imports. Returns the status, the output and the errors."""
    Plugins.instance()
    with (
        mock.patch("sys.argv", ["train.py", *map(str, arguments)]),
        mock.patch("os._exit", sys.exit),
        mock.patch.dict(os.environ),
        mock.patch.dict(SourcesRegistry.instance().types),
        mock.patch.dict(BaseContainer._resolvers),
        mock.patch.object(logging.root, "handlers", []),
        contextlib.chdir(cwd),
        contextlib.redirect_stdout(io.StringIO()) as output,
        contextlib.redirect_stderr(io.StringIO()) as errors,
    ):
        try:
            status = cli.main()
        except SystemExit as stop:
            status = stop.code
    return status or 0, output.getvalue(), errors.getvalue()


def wait_for_progress(process, path):
    """Until the process has replaced a checkpoint."""
    before, deadline = path.stat().st_mtime_ns if path.exists() else None, time.monotonic() + 120
    while not path.exists() or path.stat().st_mtime_ns == before:
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.005)


def events(folder):
    return EventAccumulator(str(folder), {"scalars": 0}, purge_orphaned_data=False).Reload()


def curves(folder):
    board = events(folder)
    return {tag: [(point.step, point.value) for point in board.Scalars(tag)] for tag in board.Tags()["scalars"]}


def learned(path):
    """A checkpoint without its timings."""
    state = torch.load(path, weights_only=True)
    return {key: value for key, value in state.items() if key not in ("seconds", "cpu_seconds")}


def assert_identical(a, b):
    if isinstance(a, dict):
        assert a.keys() == b.keys()
        for key in a:
            assert_identical(a[key], b[key])
    elif isinstance(a, torch.Tensor):
        assert torch.equal(a, b)
    else:
        assert repr(a) == repr(b)  # NaN equals NaN


def miyamoto_trial(control):
    """Section 3.1, written apart from the package. Theta is left unwrapped."""
    x, v, theta, omega, up, dt = 0.0, 0.0, -math.pi, 0.0, 0, 1 / 60
    for _ in range(720):
        (a,) = control([x, v, theta, omega])
        spin = 0.99 * omega + 9.81 * dt / 0.35 * (math.sin(theta) + a * math.cos(theta) / 9.81)
        x, v, theta, omega = x + v * dt + a * dt**2 / 2, v + a * dt, theta + omega * dt, spin
        up += math.cos(theta) > math.cos(math.pi / 4)
        if abs(x) > 2.4:
            break
    return up * dt


def kimura_episode(control):
    """The package's plant in a plain loop: a chaotic minute does not survive another order of rounding."""
    plant, goals = KimuraCartPole(), 0
    plant.reset(None)
    step = plant.compiled("step")
    for _ in range(3000):
        goals += step(control(plant.state)).goal
    return goals / 3000
