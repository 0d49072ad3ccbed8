"""How much memory this process may still take."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import psutil

MEMBERSHIPS, CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
FILES = {  # by controller, for versions 2 and 1: the limit, the use, and the part of that which is only a cache
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def free_bytes() -> int:
    """The least that the machine, the container and the batch job have left."""
    return min([psutil.virtual_memory().available, *_left_in_cgroups()])


def _left_in_cgroups() -> Iterator[int]:
    for line in MEMBERSHIPS.read_text().splitlines() if MEMBERSHIPS.exists() else ():
        _, controller, own = line.split(":", 2)
        for group in [Path(own), *Path(own).parents] if controller in FILES else ():
            folder, (limit, used, cache) = CGROUPS / controller / group.relative_to("/"), FILES[controller]
            with contextlib.suppress(OSError, ValueError, KeyError):  # not shown here, or "max"
                stats = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                yield int((folder / limit).read_text()) - int((folder / used).read_text()) + int(stats[cache])
