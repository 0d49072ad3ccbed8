"""What the command does with a composed config: start, resume, or run a paper's experiment."""

import contextlib
import dataclasses
import statistics
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from viatorch.experiment.build import Allowed
from viatorch.experiment.config import COMMAND_KEYS, Settings, overridden_keys, resolved, settle
from viatorch.experiment.errors import ConfigError
from viatorch.experiment.folder import RunFolder
from viatorch.experiment.stopping import stop_on_sigterm
from viatorch.experiment.tables import runs_table
from viatorch.experiment.training import make_runs, raise_failures, train_in_folder

MAY_CHANGE_ON_RESUME = ("trials", "steps", "engine", "threads", "figures", "checkpoint_seconds")


def run(config: DictConfig) -> float:
    """Hydra's task. Returns the mean score, for a sweeper to maximise."""
    hydra = HydraConfig.get()
    overrides, folder = list(hydra.overrides.task), RunFolder(hydra.runtime.output_dir)
    keys = overridden_keys(overrides)
    try:
        with stop_on_sigterm():
            if config.resume is not None:
                return _resume(config, keys)
            settings = settle(config, hydra.runtime.choices["agent"], keys)
            return _mean_score(
                execute(settings, folder, hydra.mode == RunMode.MULTIRUN and _requeued(folder, settings))
            )
    finally:
        with contextlib.suppress(OSError):
            Path(folder.path).rmdir()  # Hydra makes it even for a config that is then refused


def execute(settings: Settings, folder: RunFolder, resume: bool, allow: Allowed = None) -> dict[str, Any]:
    runs = make_runs(settings, folder, allow)
    try:
        summary = train_in_folder(settings, runs, folder, resume)
    except KeyboardInterrupt as stop:
        if folder.config.exists():
            stop.add_note(f"Go on with: resume={folder.path}")
        raise
    if summary["runs"]:
        print(runs_table(summary, runs[0].plant.score_name), f"Results: {folder.path}", sep="\n", flush=True)
    raise_failures(runs)
    return summary


def _resume(config: DictConfig, keys: list[str]) -> float:
    folder = RunFolder(str(config.resume))
    stored = folder.read_config()
    for key in keys:
        if key not in (*MAY_CHANGE_ON_RESUME, *COMMAND_KEYS) or key == "experiment":
            raise ConfigError(f"{key} cannot change on resume; only {', '.join(MAY_CHANGE_ON_RESUME)} can")
    changes = {key: resolved(config[key]) for key in keys if key in MAY_CHANGE_ON_RESUME}
    if "object" in stored.get("env", {}):
        raise ConfigError(f"{folder.path} was trained on an object in Python, which the command cannot make again")
    for unit in {"trials", "steps"} & changes.keys():
        if stored.get(unit) is None:
            raise ConfigError(f"{unit} is not what this run's length counts")
    allow = [config.allow] if isinstance(config.allow, str) else list(config.allow or ())
    return _mean_score(execute(Settings.check(stored | changes), folder, True, allow))


def _requeued(folder: RunFolder, settings: Settings) -> bool:
    """Whether this job of a sweep has started before and not finished, as after a pre-emption."""
    return (
        folder.config.exists() and not folder.summary.exists() and folder.read_config() == dataclasses.asdict(settings)
    )


def _mean_score(summary: dict[str, Any]) -> float:
    return statistics.fmean(run["score"] for run in summary["runs"])
