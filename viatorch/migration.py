"""From the state dicts of format 1 to today's. Each module migrates its own part as it is loaded."""

from typing import Any

# By class: the buffers that packed several numbers, and the names that those have now.
_UNPACKED: dict[str, dict[str, tuple[str, ...]]] = {}


def migrate(module: Any, state: dict[str, Any], prefix: str) -> None:
    """Rewrite `state` in place. One of today's format stays as it is."""
    for cls in type(module).__mro__:
        for old, names in _UNPACKED.get(cls.__name__, {}).items() if getattr(cls, "is_builtin", False) else ():
            if prefix + old in state and state[prefix + old].shape == (len(names),):
                state.update(zip((prefix + name for name in names), state.pop(prefix + old), strict=True))
