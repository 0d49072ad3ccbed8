"""From Hydra's composed config to checked settings."""

import dataclasses
import difflib
import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, get_type_hints

from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from viatorch.agents.controller import Engine
from viatorch.agents.loop import NEVER
from viatorch.checks import Count, NonNegative, Positive, Whole, convert
from viatorch.experiment import hydra_internals, resolvers
from viatorch.experiment.build import build
from viatorch.experiment.errors import ConfigError
from viatorch.plants import Plant, PlantSpec

COMMAND_KEYS = ("resume", "allow", "experiment", "hydra")  # they say what to do, and are not stored with a run
MAY_CHANGE_ON_RESUME = ("trials", "steps", "engine", "threads", "figures", "checkpoint_seconds")
VARIES = "varies"  # in place of what looked like a setting of a plant, until the run changed it


@dataclass(frozen=True)
class Settings:
    """A resolved config, as a run folder stores it. `docs/runs.md` explains each key."""

    agent_name: str
    seed: Whole
    num_runs: Count
    trials: Count | None
    steps: Count | None
    log_every: Count | None
    check_every: Count | None
    checks: bool
    check_share: Positive | None
    restart_after: Count | None
    restart_at_bump: bool
    engine: Engine
    threads: Count | None
    figures: bool
    checkpoint_seconds: NonNegative
    env: dict[str, Any]
    agent: dict[str, Any]

    @classmethod
    def check(cls, values: dict[str, Any]) -> "Settings":
        types = get_type_hints(cls, include_extras=True)
        for key in values.keys() - types.keys():
            raise unknown_key(key)
        for key in types.keys() - values.keys():
            raise ConfigError(f"{key} is missing")
        try:
            settings = cls(**{key: convert(key, value, types[key]) for key, value in values.items()})
        except ValueError as error:
            raise ConfigError(str(error)) from None
        if (settings.trials is None) == (settings.steps is None) and settings.env.get("object") != "online":
            raise ConfigError("trials or steps should be set, and not both")
        return settings

    @property
    def unit(self) -> str:
        """What the length, `log_every` and `check_every` count."""
        return "trials" if self.trials else "steps"

    @property
    def length(self) -> int:
        return self.trials or self.steps or NEVER


def compose(overrides: Sequence[str]) -> DictConfig:
    try:
        return hydra_internals.compose(overrides)
    except HydraException as error:
        raise explain(error) from error


def settings_for(agent_name: str, *overrides: str) -> Settings:
    """The settings of the command `agent=AGENT_NAME OVERRIDES...`."""
    return settle(compose([f"agent={agent_name}", *overrides]), agent_name, overridden_keys(overrides))


def settle(config: DictConfig, agent_name: str, overridden: Collection[str], plant: Plant | None = None) -> Settings:
    """Resolve and check `config`. The agent's keys may refer to `plant`, which is built from `env` unless given."""
    if fixed := [key for key in overridden if key.partition(".")[0] in ("plant", "agent_name")]:
        raise ConfigError(f"{fixed[0]} cannot be set: it follows from the keys env and agent")
    resolvers.register()
    written = resolvers.prefixed(OmegaConf.to_container(config))
    config = OmegaConf.create({key: value for key, value in written.items() if key not in COMMAND_KEYS})
    for given, other in ("trials", "steps"), ("steps", "trials"):
        if given in overridden and other not in overridden and config[other]:  # the agent's default gives way
            config[other] = None
            config.check_every = config.check_every if "check_every" in overridden else None
    asked = [key for key in ("log_every", "check_every", "check_share") if key in overridden and config[key]]
    if config.checks is False:
        for key in {*asked} - {"log_every"}:
            raise ConfigError(f"{key} does not apply with checks=false")
        config.check_every = config.check_share = None
    elif asked and "check_share" not in asked:  # the default limit gives way to checks that are asked for
        config.check_share = None
    plant = plant or probe(config.env)
    config.plant = describe(plant.spec)
    values = resolved(config)
    del values["plant"]
    settings = Settings.check({"agent_name": agent_name, **values})
    if any(re.search(r"\binf\b", str(value)) for value in flatten(settings.agent).values()):  # from a missing range?
        try:
            plant.spec.require_ranges()
        except ValueError as error:
            raise ConfigError(str(error)) from None
    if settings.trials and plant.resumable and not (plant.horizon or settings.restart_after):
        raise ConfigError("trials does not apply to a continuing task: set steps")
    if settings.restart_at_bump and "restart_at_bump" in overridden and not plant.resumable:
        raise ConfigError("restart_at_bump does not apply to an environment, which reports no bumps")
    points, multiple = (100 if plant.resumable else 10), settings.check_every or 1  # tests in Python are slow
    default = math.ceil(settings.length / points / multiple) * multiple if settings.length < NEVER else 1000
    return dataclasses.replace(settings, log_every=settings.log_every or default)


def probe(env: DictConfig) -> Plant:
    """A plant that is only there to be described."""
    plant = build(resolved(env), "env", None)
    plant.close()
    return plant


def resolved(node: Any) -> Any:
    try:
        return OmegaConf.to_container(node, resolve=True, throw_on_missing=True) if OmegaConf.is_config(node) else node
    except MissingMandatoryValue as error:
        raise ConfigError(f"{error.full_key} needs a value") from None
    except OmegaConfBaseException as error:
        raise ConfigError(f"{error.full_key}: {str(error).splitlines()[0]}") from None


def flatten(values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Dotted keys, with numbers or text as values. The plant's description follows from `env`, and is left out."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, dict):
            flat |= flatten(value, f"{prefix}{key}.") if key != "plant" else {}
        else:
            flat[f"{prefix}{key}"] = value if isinstance(value, bool | int | float) else str(value)
    return flat


def conflict(stored: Any, given: Any, key: str = "") -> str | None:
    """The first setting that differs from a stored one, in words."""
    if not (isinstance(stored, dict) and isinstance(given, dict)):
        same = stored in (given, VARIES) or repr(stored) == repr(given)  # NaN is NaN
        return None if same else f"{key[1:]} cannot change on resume, from {stored!r} to {given!r}"
    names = stored if list(stored) == ["object"] else stored | given  # format 1 recorded only a plant's class
    return next(filter(None, (conflict(stored.get(n), given.get(n), f"{key}.{n}") for n in names)), None)


def steady(before: Any, now: Any) -> Any:
    """What was recorded `before`, with VARIES wherever it is no longer so."""
    if isinstance(before, dict) and isinstance(now, dict):
        return {name: steady(before.get(name), now.get(name)) for name in before | now}
    return VARIES if conflict(before, now) else before


def overridden_keys(overrides: Sequence[str]) -> list[str]:
    return [override.partition("=")[0].lstrip("+~") for override in overrides]


def unknown_key(key: str) -> ConfigError:
    group, dot, _ = str(key).partition(".")
    if dot and group in ("agent", "env"):
        hint = "choose env=gym first" if key == "env.id" else "`--cfg job` lists them, and +KEY=VALUE adds one"
        return ConfigError(f"{key} is not a key of this {group}; {hint}")
    near = difflib.get_close_matches(str(key), [field.name for field in dataclasses.fields(Settings)], 1)
    return ConfigError(f"{key} is not a key; " + (f"did you mean {near[0]}?" if near else "`--cfg job` lists them"))


def explain(error: BaseException) -> ConfigError:
    """One line from an error of Hydra's or of the YAML parser's."""
    if isinstance(error, UnicodeError):
        return ConfigError(f"a config file is not UTF-8, so save it as that: {error}")
    text = str(error) or str(error.__cause__)
    if key := re.match(r"Could not override '(.*?)'\.\n", text):
        return unknown_key(key[1])
    if choice := re.search(r"Could not find '(\w+)/(.*?)'\s+Available options in .*?:\n((\t.*\n)+)", text):
        return ConfigError(f"{choice[1]} should be one of {', '.join(choice[3].split())}, not {choice[2]}")
    if text.startswith("Error resolving interpolation '${agent}-${env}'"):
        return ConfigError("the recipe names no plant: it needs `# @package _global_`, and `/env` among its defaults")
    return ConfigError(" ".join(text.partition("\nSee https")[0].partition("Config search path")[0].split()))


def describe(spec: PlantSpec) -> dict[str, Any]:
    actions = list(zip(spec.action_low, spec.action_high, strict=True))
    return dataclasses.asdict(spec) | {
        "features": spec.features,
        "actions": spec.actions,
        "range": [high - low for low, high in zip(spec.low, spec.high, strict=True)],
        "action_range": [high - low for low, high in actions],
        "action_centre": [(low + high) / 2 for low, high in actions],
    }
