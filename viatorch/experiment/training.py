"""Train all the runs of one config side by side, and fill their folder."""

import collections
import contextlib
import functools
import itertools
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent import futures
from typing import Any

from tqdm import tqdm

from viatorch.agents import Agent
from viatorch.experiment import checkpoint
from viatorch.experiment.board import Board
from viatorch.experiment.build import Allowed, build
from viatorch.experiment.config import Settings
from viatorch.experiment.errors import ConfigError, RunError
from viatorch.experiment.folder import RunFolder
from viatorch.experiment.memory import free_bytes
from viatorch.experiment.run import Run, rank
from viatorch.experiment.workers import Worker, plain_torch
from viatorch.jit import CompileError
from viatorch.plants import Plant

RUN_BYTES = 4e6  # what a run needs beyond its first tensors: networks grow


@plain_torch()
def make_runs(
    settings: Settings,
    folder: RunFolder | None,
    allow: Allowed = None,
    plant: Plant | None = None,
    agent: Agent | None = None,
) -> list[Run]:
    """Build everything, so that a bad config fails before any work. `plant` and `agent` replace the config's.

    An environment stays on the thread that made it, which is the caller's unless runs go side by side.
    """
    threads = min(settings.threads or _cores(), settings.num_runs)
    makers, shared = [Worker(int(threads > 1)) for _ in range(threads)], Worker(threads)
    runs: list[Run] = []
    with contextlib.ExitStack() as made:
        for seed, maker in zip(range(settings.seed, settings.seed + settings.num_runs), itertools.cycle(makers)):
            learner = agent or build(settings.agent, "agent", allow, seed)
            own = plant or maker.call(functools.partial(build, settings.env, "env", allow, seed))
            if not plant:
                made.callback(maker.call, own.close)
            runs.append(run := Run(settings, seed, learner, own, folder.checkpoint(seed) if folder else None))
            run.worker = shared if own.resumable else maker
            if seed == settings.seed:
                _require_memory(run)
        made.pop_all()
    return runs


def _require_memory(first: Run) -> None:
    """Each run holds its agent, a copy for the checks, and the best so far. Saving takes as much again."""
    tensors = sum(tensor.nbytes for tensor in (*first.loop.parameters(), *first.loop.buffers()))
    needed, free = first.settings.num_runs * (3 * tensors + RUN_BYTES) + 3 * tensors, free_bytes()
    if needed > free / 2:
        raise ConfigError(
            f"num_runs={first.settings.num_runs:,} of this agent needs about {needed / 1e9:,.1f} GB, and the limit is "
            f"half of the {free / 1e9:.1f} GB free: use fewer runs, or a smaller grid"
        )


@contextlib.contextmanager
def closing_plants(runs: list[Run]) -> Iterator[list[Run]]:
    try:
        yield runs
    finally:
        for run in runs:
            run.worker.call(run.plant.close)


@plain_torch()
def train_in_folder(settings: Settings, runs: list[Run], folder: RunFolder, resume: bool) -> dict[str, Any]:
    """Train `runs`, going on from their checkpoints if `resume`. Returns what `summary.json` holds."""
    with folder.locked():
        board = open_folder(settings, runs, folder, resume, runs[0].compile)
        train_runs(settings, runs, board.update)
        return close_folder(settings, runs, folder, board)


def open_folder(
    settings: Settings, runs: list[Run], folder: RunFolder, resume: bool, compile: Callable[[], None]
) -> Board:
    """Nothing is written until the runs have been restored and compiled."""
    if not resume:
        folder.require_unused()
    restore(settings, runs, folder)
    on_worker(compile)
    folder.write_config(vars(settings))
    if folder.summary.exists() and not all(run.finished for run in runs):
        folder.summary.replace(folder.path / "previous_summary.json")  # it will not describe the checkpoints
    return Board(folder.tensorboard, settings, runs)


def restore(settings: Settings, runs: list[Run], folder: RunFolder) -> None:
    for run in runs:
        if folder.checkpoint(run.seed).exists():
            run.restore(checkpoint.read(folder.checkpoint(run.seed)))
    if (done := max(run.progress for run in runs)) > settings.length:
        raise ConfigError(f"{settings.unit} should be at least the {done:,} already done")


def close_folder(settings: Settings, runs: list[Run], folder: RunFolder, board: Board) -> dict[str, Any]:
    """The results are safe before any picture is drawn. A picture may take steps, which are then counted too."""
    summary, good = summarise(settings, runs), [run for run in runs if run.error is None]
    if good:
        folder.write_summary(summary)
    if good and settings.figures:
        from viatorch.experiment.figures import draw_run  # Matplotlib is slow to import

        for picture in draw_run(good, folder.figures):
            board.add_image(picture, good[0].schedule.logged_at)
        if settings.checks and not runs[0].plant.resumable:  # it was the plant itself that moved, and not a copy
            max(good, key=lambda run: rank(run.verdict)).save()
            folder.write_summary(summary := summarise(settings, runs))
    return summary


@plain_torch()
def train_in_memory(settings: Settings, runs: list[Run]) -> dict[str, Any]:
    on_worker(runs[0].compile)
    train_runs(settings, runs, lambda runs: None)
    return summarise(settings, runs)


def train_runs(settings: Settings, runs: list[Run], on_progress: Callable[[list[Run]], None]) -> None:
    """The runs take turns, a log point at a time, so that their mean is known while they train.

    On Ctrl-C or any other exception, each run is saved where it stands.
    """
    stop, started = threading.Event(), time.perf_counter() - max(run.seconds for run in runs)
    for run in runs:
        run.started = started
    total, done = settings.length * len(runs), sum(run.progress for run in runs)
    hidden = False if "ipykernel" in sys.modules else None  # None: unless on a terminal
    bar = tqdm(
        None, settings.agent_name, total, initial=done, unit=f" {settings.unit}", unit_scale=True, disable=hidden
    )
    waiting, pending = collections.deque(run for run in runs if not run.finished), dict[futures.Future[None], Run]()

    def moved() -> None:
        with bar.get_lock():
            bar.update(sum(run.progress for run in runs) - bar.n)

    try:
        while waiting or pending:
            if waiting:
                run = waiting.popleft()
                pending[run.worker.submit(functools.partial(run.advance, stop, moved), stop)] = run
            for future in futures.wait(pending, 0 if waiting else 0.2, futures.FIRST_COMPLETED).done:
                on_progress([run := pending.pop(future)])
                future.result()
                if not (run.finished or run.error):
                    waiting.append(run)
    except BaseException:
        stop.set()
        futures.wait(pending)
        deadline = time.perf_counter() + 0.4
        for run in runs:
            with contextlib.suppress(Exception):  # the last checkpoint stays, and the first cause is the one to report
                run.worker.call(functools.partial(run.suspend, deadline))
        raise
    finally:
        bar.close()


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
        best: dict[int, object] = {run.seed: run.best_agent() for run in failed if run.best}
        raise RunError(message + kept, {run.seed: run.agent for run in runs}, best) from (
            first.plant.failure or first.error
        )


@plain_torch()
def on_worker(job: Callable[[], Any]) -> Any:
    """For a long job that steps no environment, such as compiling: Ctrl-C need not wait for it."""
    try:
        return Worker(1).call(job)
    except CompileError as error:
        raise RunError(str(error)) from error


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
