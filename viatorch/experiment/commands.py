"""What the command does with a composed config: start, resume, or run a paper's experiment."""

import contextlib
import dataclasses
import importlib
import os
import shlex
import statistics
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from viatorch.experiment.build import Allowed, foreign
from viatorch.experiment.checkpoint import write_atomically
from viatorch.experiment.config import MAY_CHANGE_ON_RESUME, Settings, overridden_keys, resolved, settings_for, settle
from viatorch.experiment.errors import ConfigError, FolderError
from viatorch.experiment.folder import RunFolder
from viatorch.experiment.run import Run, rank
from viatorch.experiment.stopping import stop_on_sigterm
from viatorch.experiment.tables import printable, runs_table
from viatorch.experiment.training import closing_plants, make_runs, on_worker, raise_failures, restore, train_in_folder

PAPERS = ("miyamoto2004", "kimura1999")


def run(config: DictConfig) -> float:
    """Hydra's task. Returns the mean score, for a sweeper to maximise; of an experiment, that of its first study."""
    hydra = HydraConfig.get()
    overrides, new = list(hydra.overrides.task), RunFolder(hydra.runtime.output_dir)
    old = None if config.resume is None else RunFolder(str(config.resume))
    named = "hydra.run.dir" in overridden_keys(hydra.overrides.hydra) and hydra.mode == RunMode.RUN
    folder = new if named or not old else old
    try:
        with stop_on_sigterm():
            if old:
                runs = _resume(config, overrides, old, folder)
            elif config.allow:
                raise ConfigError("allow applies only to resume: a new run may name any class")
            elif "tuned" in overridden_keys(overrides) and hydra.runtime.choices["tuned"] != "none":
                raise ConfigError("tuned can only be set to none: env chooses among what was tuned")
            elif "experiment" in config:
                runs = _start_experiment(config, overrides, folder)
            else:
                settings = settle(config, hydra.runtime.choices["agent"], overridden_keys(overrides))
                runs = execute(settings, folder, _requeued(folder, vars(settings), folder.summary))
        return statistics.fmean(rank(run.verdict)[0] for run in runs)
    except KeyboardInterrupt as stop:
        if folder.config.exists():
            names = _allowed(config) if old else foreign(OmegaConf.to_container(config))
            words = [f"resume={folder.path}", *[f"allow={names}"] * bool(names)]
            stop.add_note(f"Go on with: {shlex.join(words)}")
        raise
    finally:
        with contextlib.suppress(OSError):
            new.path.rmdir()  # Hydra makes it even for a config that is then refused


def execute(settings: Settings, folder: RunFolder, resume: bool, allow: Allowed = None) -> list[Run]:
    """Train, print the results, and raise if a run has failed."""
    runs = _train(settings, folder, resume, allow)
    raise_failures(runs)
    return runs


def _train(settings: Settings, folder: RunFolder, resume: bool, allow: Allowed) -> list[Run]:
    with closing_plants(make_runs(settings, folder, allow)) as runs:
        summary = train_in_folder(settings, runs, folder, resume)
    if summary["runs"]:
        print(runs_table(summary, runs[0].plant), printable(f"Results: {folder.path}"), sep="\n", flush=True)
    return runs


def _allowed(config: DictConfig) -> list[str]:
    return [config.allow] if isinstance(config.allow, str) else list(config.allow or ())


def _resume(config: DictConfig, overrides: list[str], old: RunFolder, folder: RunFolder) -> list[Run]:
    """Go on with `old` in `folder`, which is `old` itself or becomes a copy of it."""
    keys = [key for key in overridden_keys(overrides) if key not in ("resume", "allow")]
    if fixed := [key for key in keys if key not in MAY_CHANGE_ON_RESUME]:
        raise ConfigError(f"{fixed[0]} cannot change on resume; only {', '.join(MAY_CHANGE_ON_RESUME)} can")
    changes = {key: resolved(config[key]) for key in keys}
    allow, stored = _allowed(config), old.read_config()
    if "paper" not in stored:
        settings, studies = _stored_settings(old, changes), {}
    elif stored["paper"] in PAPERS and isinstance(stored.get("studies"), list) and stored["studies"]:
        figures = bool(changes.pop("figures", stored.get("figures")))
        studies = {name: _stored_settings(old.study(name), changes) for name in stored["studies"]}
    else:
        raise FolderError(f"{old.config} is not the config of one of viatorch's experiments")
    if old.path.resolve() != folder.path.resolve():
        for place, own in [(old.study(name), own) for name, own in studies.items()] or [(old, settings)]:
            _rehearse(own, place, allow)
        old.copy_to(folder)
    if "paper" not in stored:
        return execute(settings, folder, True, allow)
    with folder.locked():
        return _run_experiment(stored["paper"], studies, folder, figures, allow)


def _rehearse(settings: Settings, folder: RunFolder | None, allow: Allowed) -> None:
    """Build one run, and restore it from `folder`, so that what will be refused is refused before any writing."""
    with closing_plants(make_runs(dataclasses.replace(settings, num_runs=1), folder, allow)) as runs:
        if folder:
            restore(settings, runs, folder)


def _stored_settings(folder: RunFolder, changes: dict[str, Any]) -> Settings:
    stored = folder.read_config()
    for unit in {"trials", "steps"} & changes.keys():
        if stored.get(unit) is None:
            raise ConfigError(f"{unit} is not what this run's length counts")
    settings = Settings.check(stored | changes)
    if "_target_" not in settings.env:
        raise ConfigError(f"{folder.path} was trained on an object in Python, so go on with train or online")
    return settings


def _requeued(folder: RunFolder, config: dict[str, Any], result: Path) -> bool:
    """Whether this job of a sweep was cut off before, as by a pre-emption. That may come as late as its figures."""
    cut_off = HydraConfig.get().mode == RunMode.MULTIRUN and (not result.exists() or "SUBMITIT_EXECUTOR" in os.environ)
    return cut_off and folder.config.exists() and folder.read_config() == config


def _start_experiment(config: DictConfig, overrides: list[str], folder: RunFolder) -> list[Run]:
    """The user's own overrides, such as `num_runs=3`, apply to every study."""
    keys, experiment = overridden_keys(overrides), OmegaConf.to_container(config.experiment, resolve=False)
    assert isinstance(experiment, dict)
    if chosen := {"agent", "env", "checks"} & set(keys):
        raise ConfigError(f"{chosen.pop()} cannot be chosen for an experiment, which brings its own")
    common = [override for override, key in zip(overrides, keys, strict=True) if not key.startswith("experiment")]
    sources = HydraConfig.get().runtime.config_sources  # with those of --config-dir
    paths = [f"{source.schema}://{source.path}" for source in sources if "command-line" in source.provider]
    common.append(f"hydra.searchpath=[{','.join(QuotedString(path, Quote.single).with_quotes() for path in paths)}]")
    studies = {
        name: settings_for(agent.removeprefix("agent="), *own, *common, "figures=false")
        for name, (agent, *own) in experiment["studies"].items()
    }
    for settings in studies.values():
        _rehearse(settings, None, None)
    own = {"paper": experiment["paper"], "studies": list(studies), "figures": config.figures}
    configs = {folder.study(name): vars(settings) for name, settings in studies.items()} | {folder: own}
    with folder.locked():
        for place, values in configs.items():
            if not _requeued(place, values, folder.report):
                place.require_unused()
        for place, values in configs.items():
            place.write_config(values)
        return _run_experiment(experiment["paper"], studies, folder, config.figures, None)


def _run_experiment(
    paper: str, studies: dict[str, Settings], folder: RunFolder, figures: bool, allow: Allowed
) -> list[Run]:
    from viatorch.experiment.figures import save  # Matplotlib is slow to import
    from viatorch.experiment.papers.report import Study

    done, every_run = {}, []
    for number, (name, settings) in enumerate(studies.items(), 1):
        print(f"\nStudy {number} of {len(studies)}: {name}", flush=True)
        every_run += (runs := _train(settings, folder.study(name), True, allow))
        done[name] = Study([run for run in runs if run.finished])
    if not all(study.runs for study in done.values()):
        raise_failures(every_run)
    report = on_worker(lambda: importlib.import_module(f"viatorch.experiment.papers.{paper}").report(done))
    for name, (_, figure) in report.figures.items() if figures else ():
        save(figure, folder.figures / f"{name}.png")
    write_atomically(folder.report, report.markdown(figures).encode())
    print("", report.claims_table(), printable(f"Report: {folder.report}"), sep="\n")
    raise_failures(every_run)
    return next(iter(done.values())).runs
