"""Train all the runs of one config side by side, and fill their folder."""

import contextlib
import functools
import os
import threading
import time
from collections.abc import Callable
from concurrent import futures
from typing import Any

import psutil
import torch
from tqdm import tqdm

from viatorch.agents import Agent
from viatorch.experiment import checkpoint
from viatorch.experiment.board import Board
from viatorch.experiment.build import Allowed, build
from viatorch.experiment.config import Settings, build_plant
from viatorch.experiment.errors import ConfigError, FolderError, RunError
from viatorch.experiment.folder import RunFolder
from viatorch.experiment.run import Run
from viatorch.jit import CompileError
from viatorch.plants import Plant

RUN_BYTES = 4e6  # what a run needs beyond its first tensors: networks grow


def make_runs(
    settings: Settings,
    folder: RunFolder | None,
    allow: Allowed = None,
    plant: Plant | None = None,
    agent: Agent | None = None,
) -> list[Run]:
    """Build everything, so that a bad config fails before any work. `plant` and `agent` replace the config's."""

    def make(seed: int) -> Run:
        learner = agent or build(settings.agent, "agent", allow, seed)
        if not isinstance(learner, Agent):
            raise ConfigError(f"agent._target_ should name a subclass of viatorch.Agent, not {type(learner).__name__}")
        path = folder.checkpoint(seed) if folder else None
        return Run(settings, seed, learner, plant or build_plant(settings.env, allow, seed), path)

    first = make(settings.seed)
    tensors = sum(tensor.nbytes for tensor in first.loop.state_dict().values())
    needed, free = settings.num_runs * (2 * tensors + RUN_BYTES) + 2 * tensors, psutil.virtual_memory().available
    if needed > free / 2:
        raise ConfigError(
            f"num_runs={settings.num_runs:,} of this agent needs about {needed / 1e9:,.1f} GB, and the limit is half "
            f"of the {free / 1e9:.1f} GB free: use fewer runs, or a smaller grid"
        )
    return [first, *map(make, settings.seeds[1:])]


def train_in_folder(settings: Settings, runs: list[Run], folder: RunFolder, resume: bool) -> dict[str, Any]:
    """Train `runs`, going on from their checkpoints if `resume`. Returns what `summary.json` holds."""
    with folder.locked(), _naming_write_errors(folder):
        if not resume:
            folder.require_unused()
        for run in runs:
            if resume and folder.checkpoint(run.seed).exists():
                run.restore(checkpoint.read(folder.checkpoint(run.seed)))
        if (done := max(run.progress for run in runs)) > settings.length:
            raise ConfigError(f"{settings.unit} should be at least the {done:,} already done")
        on_worker(runs[0].compile)
        folder.write_settings(settings)
        if folder.summary.exists() and not all(run.finished for run in runs):
            folder.summary.replace(folder.path / "previous_summary.json")  # it will not describe the checkpoints
        board = Board(folder.tensorboard, settings, runs)
        train_runs(settings, runs, board.update)
        summary = summarise(settings, runs)
        if summary["runs"]:
            folder.write_summary(summary)
        if summary["runs"] and settings.figures:
            from viatorch.experiment.figures import draw_run  # Matplotlib is slow to import

            for picture in on_worker(lambda: draw_run([run for run in runs if run.finished], folder.figures)):
                board.add_image(picture, settings.length)
    return summary


def train_in_memory(settings: Settings, runs: list[Run]) -> dict[str, Any]:
    on_worker(runs[0].compile)
    train_runs(settings, runs, lambda runs: None)
    return summarise(settings, runs)


def train_runs(settings: Settings, runs: list[Run], on_progress: Callable[[list[Run]], None]) -> None:
    """The runs take turns, a log point at a time, so that their mean is known while they train.

    On Ctrl-C or any other exception, each run is saved where it stands.
    """
    stop, pool = threading.Event(), _Workers(settings.threads or _cores())
    started = time.perf_counter() - max(run.seconds for run in runs)
    for run in runs:
        run.started = started
    total, done = settings.length * len(runs), sum(run.progress for run in runs)
    bar = tqdm(total=total, initial=done, desc=settings.agent_name, unit=f" {settings.unit}", unit_scale=True)
    try:
        pending = {pool.submit(run.advance, stop): run for run in runs if not run.finished}
        while pending:
            ready = futures.wait(pending, 0.2, futures.FIRST_COMPLETED).done
            idle = [pending.pop(future) for future in ready]
            pending |= {pool.submit(run.advance, stop): run for run in idle if not (run.finished or run.error)}
            on_progress(idle)
            bar.update(sum(run.progress for run in runs) - bar.n)
    except BaseException:
        stop.set()
        deadline = time.perf_counter() + 0.4
        for run in runs:
            with contextlib.suppress(Exception):  # the last checkpoint stays, and the first cause is the one to report
                on_worker(functools.partial(run.suspend, deadline))
        raise
    finally:
        bar.close()
        pool.dismiss()


def summarise(settings: Settings, runs: list[Run]) -> dict[str, Any]:
    summary = {
        "agent": settings.agent_name,
        "train_seconds": max(run.seconds for run in runs),
        "train_cpu_seconds": sum(run.cpu_seconds for run in runs),
        "runs": [run.summary() for run in runs if run.error is None],
    }
    failed = [{"seed": run.seed, "error": run.explain_error()} for run in runs if run.error]
    return summary | ({"failed": failed} if failed else {})


def raise_failures(runs: list[Run]) -> None:
    if failed := [run for run in runs if run.error]:
        seeds, first = ", ".join(str(run.seed) for run in failed), failed[0]
        kept = f". Its last good checkpoint is {first.path}" if first.path and first.path.exists() else ""
        message = f"{len(failed)} of {len(runs)} runs failed (seed {seeds}). Seed {first.seed}: {first.explain_error()}"
        raise RunError(message + kept, {run.seed: run.agent for run in runs}) from first.plant.failure or first.error


class _Workers(futures.ThreadPoolExecutor):
    """Threads in which torch uses no threads of its own. It would round differently from one call to the next."""

    def __init__(self, count: int) -> None:
        self.torch_threads = torch.get_num_threads()
        super().__init__(count, initializer=torch.set_num_threads, initargs=(1,))

    def dismiss(self) -> None:
        self.shutdown(wait=False, cancel_futures=True)
        torch.set_num_threads(self.torch_threads)


def on_worker(job: Callable[[], Any]) -> Any:
    """Compiled code stays off the main thread, where Ctrl-C can crash it or wait for it."""
    pool = _Workers(1)
    try:
        return pool.submit(job).result()
    except CompileError as error:
        raise RunError(str(error)) from error
    finally:
        pool.dismiss()


@contextlib.contextmanager
def _naming_write_errors(folder: RunFolder) -> Any:
    try:
        yield
    except OSError as error:
        raise FolderError(f"could not write in {folder.path}: {error.strerror or error}") from error


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
