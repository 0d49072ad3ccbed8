"""Turn a config into modules. Unlike Hydra's `instantiate`, this names the key at fault, and can refuse a class."""

import inspect
import pkgutil
import re
import threading
from collections.abc import Collection
from typing import Any

import torch
from torch import nn

from viatorch.agents import Agent
from viatorch.checks import convert
from viatorch.experiment.errors import ConfigError
from viatorch.plants import Plant, PlantSpec

Allowed = Collection[str | type] | None  # beside viatorch's own modules; None allows any class
ANY = "*"  # among what is allowed, it does so too
_SEEDING = threading.Lock()  # torch has one generator for all threads


def build(node: dict[str, Any], key: str, allow: Allowed, seed: int = 0) -> Any:
    """The agent or the env that `node` describes, in float64. `seed` is for a module with random first weights."""
    with _SEEDING, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        module = _build(node, key, allow)
    if not isinstance(module, base := Plant if key == "env" else Agent):
        raise ConfigError(
            f"{key}._target_ should name a subclass of viatorch.{base.__name__}, not {type(module).__name__}"
        )
    return module


def name_of(target: str | type) -> str:
    return target if isinstance(target, str) else f"{target.__module__}.{target.__qualname__}"


def foreign(node: Any) -> list[str]:
    """What must be allowed before a stored copy of this config is built."""
    if not isinstance(node, dict):
        return []
    target, env_id = str(node.get("_target_", "viatorch.")), str(node.get("id"))
    own = [target] * (not target.startswith("viatorch.")) + [env_id] * (":" in env_id)
    return own + [name for value in node.values() for name in foreign(value)]


def _build(node: Any, key: str, allow: Allowed) -> Any:
    if not isinstance(node, dict) or "_target_" not in node:
        return node
    cls = _find(node["_target_"], f"{key}._target_", allow)
    arguments = {name: _build(value, f"{key}.{name}", allow) for name, value in node.items() if name != "_target_"}
    if isinstance(env_id := arguments.get("id"), str) and ":" in env_id and not (allow is None or env_id in allow):
        raise _refusal(f"{key}.id", env_id)  # Gymnasium would import the module before the colon
    if "dtype" in inspect.signature(cls).parameters:
        arguments = {"dtype": torch.float64} | arguments
    try:
        if key == "agent" and "plant" in arguments:  # for a constructor that is not `@checked`
            arguments["plant"] = convert("plant", arguments["plant"], PlantSpec)
        return cls(**arguments)
    except (TypeError, ValueError, RuntimeError, MemoryError) as error:  # the last two for an impossible size
        if (unknown := re.search(r"unexpected keyword argument '(.*?)'", str(error))) and unknown[1] in arguments:
            raise ConfigError(f"{key}.{unknown[1]} is not a key of {cls.__name__}") from error
        names_a_key = str(error).partition(" ")[0] in {*arguments, *inspect.signature(cls).parameters}
        raise ConfigError(f"{key}{'.' if names_a_key else ': '}{error}") from error


def _find(target: Any, key: str, allow: Allowed) -> type:
    given = {name_of(item): item for item in allow or ()}
    if isinstance(cls := given.get(name_of(target) if isinstance(target, type) else str(target), target), type):
        return cls
    trusted = allow is None or ANY in given or str(target) in given
    if not trusted and not re.fullmatch(r"viatorch(\.[a-zA-Z]\w*)+", str(target)):
        raise _refusal(key, target)
    module, _, name = str(target).rpartition(".")
    try:
        cls = pkgutil.resolve_name(target if trusted else f"{module}:{name}")
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        if not trusted:
            raise _refusal(key, target) from error
        raise ConfigError(f"{key} names {target}, which cannot be imported: {error}. Is it on PYTHONPATH?") from error
    if not trusted:
        if not (inspect.isclass(cls) and issubclass(cls, nn.Module) and cls.__module__.startswith("viatorch.")):
            raise _refusal(key, target)
        if issubclass(cls, Plant) != (key == "env._target_") or issubclass(cls, Agent) != (key == "agent._target_"):
            raise ConfigError(f"{key} names {target}, which a recipe cannot hold there")
    return cls


def _refusal(key: str, name: Any) -> ConfigError:
    return ConfigError(f"{key} names {name}, which is not part of viatorch. If you trust it, pass allow=['{name}']")
