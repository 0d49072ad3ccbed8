"""Train and load agents from Python."""

import dataclasses
import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from omegaconf import OmegaConf, open_dict
from torch import Tensor

from viatorch.agents import Agent
from viatorch.experiment import checkpoint
from viatorch.experiment.build import ANY, build, name_of
from viatorch.experiment.config import COMMAND_KEYS, MAY_CHANGE_ON_RESUME, Settings, compose, conflict, resolved, settle
from viatorch.experiment.errors import ConfigError, FolderError
from viatorch.experiment.folder import RunFolder
from viatorch.experiment.run import Run, rank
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
        env: a Gymnasium environment whose actions are a box, its id, or a `Plant`.
        agent: the name of a recipe, or an agent that you have built, which is trained in place.
        folder: where to leave a run folder, for a recipe. By default nothing is written.
        resume: go on with the run in `folder`. Pass what you passed before; only the length and the like may change.
        preset: the `env` whose settings to use, such as "pendulum". By default they follow from the ranges.
        overrides: keys with dots, as on the command line: {"agent.critic.lr": 0.1}. A `_target_` may be a class.
        settings: keys without: `seed`, `steps`, `trials`, `checks` and so on.
    """
    if resume is not False and (resume is not True or not folder):
        raise ConfigError("resume should be True or False, with the run's folder as folder")
    if isinstance(env, str):
        with gymnasium.make(env) as made:
            return train(made, agent, folder=folder, resume=resume, preset=preset, overrides=overrides, **settings)
    place = RunFolder(folder) if folder else None
    run = prepare(env, agent, place, resume, preset, (overrides or {}) | settings, {})
    summary = train_in_folder(run.settings, [run], place, resume) if place else train_in_memory(run.settings, [run])
    raise_failures([run])
    return Trained(run.agent, summary["runs"][0] | {"cpu_seconds": run.cpu_seconds}, run.history, run.best_agent())


def prepare(
    env: Any,
    agent: str | Agent,
    folder: RunFolder | None,
    resume: bool,
    preset: str | None,
    given: dict[str, Any],
    fixed: dict[str, Any],
) -> Run:
    """The one run that a call from Python asks for. The user has `given` some keys, and our caller has `fixed` some."""
    built = trainable(agent) if isinstance(agent, Agent) else None
    if built and folder:
        raise ConfigError("folder needs a recipe's name; save an agent of your own through its state_dict")
    is_plant, name = isinstance(env, Plant), agent if isinstance(agent, str) else type(agent).__name__
    for key in given:
        if (root := key.partition(".")[0]) in COMMAND_KEYS:
            raise ConfigError(f"{key} is a key of the command alone")
        made = key in ("env", "env.id", "env._target_") or key.startswith("env.kwargs") or is_plant
        if (root == "env" and made) or (root == "agent" and built):
            raise ConfigError(f"{key} cannot change an {root} that is already built")
    config = compose(
        [f"agent={'via_point' if built else name}", f"env={preset or (env.config if is_plant else 'gym')}"]
    )
    changes = {"num_runs": 1} | given | fixed
    allow: list[Any] = [ANY, *(value for value in changes.values() if isinstance(value, type))]
    with open_dict(config):
        for key, value in changes.items():
            value = value.tolist() if isinstance(value, np.ndarray | np.generic | Tensor) else value
            OmegaConf.update(config, key, name_of(value) if isinstance(value, type) else value, force_add=True)
        if config.num_runs != 1:
            raise ConfigError("num_runs should be 1, since there is one environment: call train once a seed")
        if not is_plant:
            if "kwargs" not in config.env:
                raise ConfigError(f"preset should be one for an environment, such as pendulum, not {preset}")
            config.env.id = "?"
            env = build(resolved(config.env) | {"id": env}, "env", allow)
        recorded = trainable(env).settings()
        config.env, config.agent = {"object": recorded["object"]}, {} if built else config.agent
    settings = dataclasses.replace(settle(config, name, changes, env), env=recorded)
    (run,) = make_runs(
        _as_stored(settings, folder, given) if folder and resume else settings, folder, allow, env, built
    )
    return run


def _as_stored(settings: Settings, folder: RunFolder, given: dict[str, Any]) -> Settings:
    stored = Settings.check(folder.read_config())
    if "log_every" not in given:
        settings = dataclasses.replace(settings, log_every=stored.log_every)
    if "check_share" not in given:
        settings = dataclasses.replace(settings, check_share=stored.check_share)
    stored = dataclasses.replace(stored, env={"object": stored.env.get("object")})  # the checkpoint knows the rest
    for key, value in ({"env": None, "checks": None} | vars(settings) | {"unit": settings.unit}).items():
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
