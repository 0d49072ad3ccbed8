"""Observations as an environment gives them, and as the vector that an agent sees.

A space's layout is plain data, so a checkpoint can hold it. Gymnasium does the flattening, and is only imported for a
space that needs it.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from torch import Tensor

Layout = dict[str, Any]


def layout_of(space: Any) -> Layout:
    from gymnasium import spaces

    if isinstance(space, spaces.Dict):
        return {"keys": list(space.spaces), "parts": [layout_of(part) for part in space.spaces.values()]}
    if isinstance(space, spaces.Tuple):
        return {"parts": [layout_of(part) for part in space.spaces]}
    if isinstance(space, spaces.Discrete):
        return {"choices": int(space.n), "start": int(space.start)}
    if isinstance(space, spaces.MultiDiscrete):
        return {"choices": space.nvec.tolist(), "start": space.start.tolist()}
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        return {"size": spaces.flatdim(space)}
    raise ValueError(f"the observation space should flatten to a vector of one size, which {space} does not")


def reader(layout: Layout | None, features: int) -> Callable[[Any], np.ndarray]:
    """A function from an observation to its `features` numbers. Those numbers themselves are always taken too."""
    flatten: Any = None
    shape = (features,)
    if layout is not None:
        from gymnasium import spaces

        if _size(layout) != features:
            raise ValueError(f"the observation's layout has {_size(layout)} features, not {features}")
        flatten = functools.partial(spaces.flatten, _space(layout, spaces))

    def read(seen: Any) -> np.ndarray:
        if type(seen) is np.ndarray and seen.shape == shape and seen.dtype.kind == "f":
            return seen
        if isinstance(seen, Tensor):
            seen = seen.detach().cpu().double().numpy()
        try:
            if layout and getattr(seen, "shape", None) != shape:
                _require_parts(layout, seen)
                return flatten(seen)
            values = np.asarray(seen, np.float64)
        except (TypeError, LookupError, ValueError) as error:
            raise ValueError(f"state does not fit the observation space: {error!r}") from None
        if values.size != features:
            raise ValueError(f"state should have shape ({features},), not {values.shape}")
        return values.ravel()

    return read


def feature_names(layout: Layout | None, features: int, path: str = "state") -> list[str]:
    """For a legend, where Matplotlib would take a `$` for maths."""
    if not layout or "parts" not in layout:
        return [f"{path}[{i}]" for i in range(features)]
    keys = (f"[{key!r}]".replace("$", r"\$") for key in layout.get("keys") or range(len(layout["parts"])))
    parts = zip(keys, layout["parts"], strict=True)
    return [name for key, part in parts for name in feature_names(part, _size(part), path + key)]


def _size(layout: Layout) -> int:
    if "parts" in layout:
        return sum(map(_size, layout["parts"]))
    return int(np.abs(layout["size"] if "size" in layout else layout["choices"]).sum())


def _space(layout: Layout, spaces: Any) -> Any:
    if "parts" in layout:
        parts = [_space(part, spaces) for part in layout["parts"]]
        return spaces.Dict(list(zip(layout["keys"], parts, strict=True))) if "keys" in layout else spaces.Tuple(parts)
    if "size" in layout:
        return spaces.Box(-np.inf, np.inf, (layout["size"],), np.float64)
    return (spaces.MultiDiscrete if np.ndim(layout["choices"]) else spaces.Discrete)(
        layout["choices"], start=layout["start"]
    )


def _require_parts(layout: Layout, seen: Any) -> None:
    """Gymnasium checks neither a part's size nor a choice's range, so a wrong one would land on other features."""
    if "parts" in layout:
        for key, part in zip(layout.get("keys") or range(len(seen)), layout["parts"], strict=True):
            _require_parts(part, seen[key])
    elif "size" in layout:
        if np.size(seen) != layout["size"]:
            raise ValueError(f"a part has {np.size(seen)} numbers, not {layout['size']}")
    elif not np.all((0 <= (index := np.subtract(seen, layout["start"]))) & (index < layout["choices"])):  # noqa: SIM300
        raise ValueError(f"{seen} is not among the choices")
