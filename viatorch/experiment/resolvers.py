"""What a recipe can compute. OmegaConf has one table of resolvers a process, so ours go there under a prefix."""

import math
import re
from typing import Any

from omegaconf import DictConfig, OmegaConf


def times(value: Any, factor: float) -> Any:
    """${times:VALUE,FACTOR}, of a number or a list."""
    return OmegaConf.create([item * factor for item in value]) if OmegaConf.is_list(value) else value * factor


def half(count: float) -> int:
    """${half:COUNT}, rounded up."""
    return math.ceil(count / 2)


def per_sample(change: float, _root_: DictConfig) -> float:
    """${per_sample:CHANGE}: the rate that makes this change in one sample."""
    return change / _root_.plant.dt


def radii(units: int, _root_: DictConfig) -> Any:
    """${radii:UNITS}: radii at which about this many units fill the plant's ranges."""
    return times(_root_.plant.range, units ** (-1 / _root_.plant.features))


def boxes(most: int, _root_: DictConfig) -> Any:
    """${boxes:MOST}: the finest even grid with at most this many boxes. The first features get the odd splits."""
    counts = [1] * _root_.plant.features
    while math.prod(counts) // (least := min(counts)) * (least + 1) <= most:
        counts[counts.index(least)] += 1
    return OmegaConf.create(counts)


RESOLVERS: dict[str, Any] = {resolver.__name__: resolver for resolver in (times, half, per_sample, radii, boxes)}


def register(prefix: str = "viatorch.") -> None:
    for name, resolver in RESOLVERS.items():
        OmegaConf.register_new_resolver(prefix + name, resolver, replace=True)


def prefixed(node: Any) -> Any:
    """Plain data, in which each call of one of ours has the prefix."""
    if isinstance(node, dict):
        return {key: prefixed(value) for key, value in node.items()}
    if isinstance(node, str):
        return re.sub(rf"\$\{{\s*({'|'.join(RESOLVERS)})\s*:", r"${viatorch.\1:", node)
    return list(map(prefixed, node)) if isinstance(node, list) else node
