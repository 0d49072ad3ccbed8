"""Train and load agents from Python."""

import copy
import dataclasses
import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from omegaconf import OmegaConf, open_dict
from torch import Tensor

from viatorch.agents import Agent
from viatorch.experiment import checkpoint
from viatorch.experiment.build import ANY, build, name_of
from viatorch.experiment.config import COMMAND_KEYS, MAY_CHANGE_ON_RESUME, Settings, compose, conflict, settle
from viatorch.experiment.errors import ConfigError, FolderError
from viatorch.experiment.folder import RunFolder
from viatorch.experiment.run import rank
from viatorch.experiment.training import make_runs, raise_failures, train_in_folder, train_in_memory
from viatorch.experiment.workers import plain_torch, trainable
from viatorch.plants import Plant


@dataclass(frozen=True)
class Trained:
    """The final agent, its entry in `summary.json`, its curves, and the agent as it was at its best check."""

    agent: Agent
    summary: dict[str, Any]
    history: dict[str, list[float]]
    best: Agent


@plain_torch()
def train(
    env: Any,
    agent: str | Agent = "via_point_fast",
    *,
    folder: str | os.PathLike[str] | None = None,
    resume: bool = False,
    preset: str | None = None,
    overrides: dict[str, Any] | None = None,
    **settings: Any,
) -> Trained:
    """Train one run.

    Args:
        env: a Gymnasium environment with box spaces, or a `Plant`.
        agent: the name of a recipe, or an agent that you have built, which is trained in place.
        folder: where to leave a run folder, for a recipe. By default nothing is written.
        resume: go on with the run in `folder`. Pass what you passed before; only the length and the like may change.
        preset: the `env` whose settings to use, such as "pendulum". By default they follow from the ranges.
        overrides: keys with dots, as on the command line: {"agent.critic.lr": 0.1}. A `_target_` may be a class.
        settings: keys without: `seed`, `steps`, `trials`, `engine` and so on.
    """
    built = trainable(agent) if isinstance(agent, Agent) else None
    if resume is not False and (resume is not True or not folder):
        raise ConfigError("resume should be True or False, with the run's folder as folder")
    if built and folder:
        raise ConfigError("folder needs a recipe's name; save an agent of your own through its state_dict")
    kind = env.config if isinstance(env, Plant) else "gym"
    name = agent if isinstance(agent, str) else type(agent).__name__
    config = compose([f"agent={'via_point' if built else name}", f"env={preset or kind}"])
    given = {"num_runs": 1} | (overrides or {}) | settings
    changes = {
        key: value.tolist() if isinstance(value, np.ndarray | np.generic | Tensor) else value
        for key, value in given.items()
    }
    for key in changes:
        if (root := key.partition(".")[0]) in COMMAND_KEYS:
            raise ConfigError(f"{key} is a key of the command alone")
        made = key in ("env", "env.id", "env._target_") or key.startswith("env.kwargs") or kind != "gym"
        if (root == "env" and made) or (root == "agent" and built):
            raise ConfigError(f"{key} cannot change an {root} that is already built")
    classes = [value for value in changes.values() if isinstance(value, type)]
    with open_dict(config):
        for key, value in changes.items():
            OmegaConf.update(config, key, name_of(value) if isinstance(value, type) else value, force_add=True)
        if config.num_runs != 1:
            raise ConfigError("num_runs should be 1, since there is one environment: call train once a seed")
        if kind == "gym":
            config.env.id = "?"
            env = build({**OmegaConf.to_object(config.env), "id": env}, "env", None)  # type: ignore[dict-item]
        config.env = {}
        config.agent = {} if built else config.agent
    checked = dataclasses.replace(settle(config, name, changes, trainable(env)), env=env.settings())
    place = RunFolder(folder) if folder else None
    if place and resume:
        checked = _as_stored(checked, place, changes)
    runs = make_runs(checked, place, [*classes, ANY], env, built)
    summary = train_in_folder(checked, runs, place, resume) if place else train_in_memory(checked, runs)
    raise_failures(runs)
    (run,), best = runs, copy.deepcopy(runs[0].agent)
    best.load_state_dict(checkpoint.with_best(run.agent.state_dict(), run.best))
    return Trained(run.agent, summary["runs"][0] | {"cpu_seconds": run.cpu_seconds}, run.history, best)


def _as_stored(settings: Settings, folder: RunFolder, given: dict[str, Any]) -> Settings:
    stored = Settings.check(folder.read_config())
    if "log_every" not in given:
        settings = dataclasses.replace(settings, log_every=stored.log_every)
    for key, value in (vars(settings) | {"unit": settings.unit}).items():
        if key not in MAY_CHANGE_ON_RESUME and (change := conflict(getattr(stored, key), value, f".{key}")):
            raise ConfigError(f"{change}: see {folder.config}")
    return settings


@plain_torch()
def load(
    path: str | os.PathLike[str], seed: int | None = None, *, best: bool = False, allow: Collection[str | type] = ()
) -> Agent:
    """The agent of one run, from a run folder or a checkpoint file. No code from there is run.

    Args:
        seed: the run's; by default that of the run with the best final score.
        best: take the run's best policy at any check, in place of its final one.
        allow: classes of your own that the agent is built from, or their dotted names.
    """
    file = Path(path).expanduser()
    if not file.is_file():
        folder = RunFolder(path)
        seeds = sorted(int(p.stem[5:]) for p in folder.checkpoints.glob("seed_*.pt") if p.stem[5:].isdigit())
        if not seeds:
            raise FolderError(f"{path} is not a run folder: it has no checkpoints")
        if seed is None:
            unfinished = (checkpoint.read(folder.checkpoint(seed))["verdict"] | {"seed": seed} for seed in seeds)
            seed = max(folder.read_summary()["runs"] if folder.summary.exists() else unfinished, key=rank)["seed"]
        if seed not in seeds:
            raise FolderError(f"{path} has no run with seed {seed}, only {', '.join(map(str, seeds))}")
        file = folder.checkpoint(seed)
    state = checkpoint.read(file)
    if seed not in (None, state["seed"]):
        raise FolderError(f"{file} holds the run with seed {state['seed']}, not {seed}")
    agent = build(
        state["recipe"].get("agent"), "agent", [allow] if isinstance(allow, str | type) else list(allow or ())
    )
    with checkpoint.fitting(file):
        agent.load_state_dict(checkpoint.with_best(state["agent"], state["best"] if best else {}))
    return agent
