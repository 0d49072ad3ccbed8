"""What several test files need: runs from overrides, and the command in this process or in another."""

import subprocess
import sys
import time
from pathlib import Path

import torch

from viatorch.experiment.commands import execute
from viatorch.experiment.config import settings_for
from viatorch.experiment.folder import RunFolder

ROOT = Path(__file__).parents[1]
AGENTS = sorted(path.stem for path in (ROOT / "conf" / "agent").glob("*.yaml"))


def run_in(folder, agent, *overrides, resume=False):
    """Train as the command does, in this process. Returns the summary."""
    execute(settings_for(agent, "figures=false", *overrides), RunFolder(folder), resume)
    return RunFolder(folder).read_summary()


def short(agent):
    """A length that takes a fraction of a second."""
    return "trials=30" if settings_for(agent).trials else "steps=20000"


def start(*arguments, **options):
    command = [sys.executable, ROOT / "train.py", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def command(*arguments, **options):
    """Run `train.py` to its end. Returns the exit status, the output and the errors."""
    process = start(*arguments, **options)
    output, errors = process.communicate(timeout=200)
    return process.returncode, output, errors


def wait_for_progress(process, path):
    """Until the process has replaced a checkpoint."""
    before, deadline = path.stat().st_mtime_ns if path.exists() else None, time.monotonic() + 120
    while not path.exists() or path.stat().st_mtime_ns == before:
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.005)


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
