"""The layout of a run folder."""

import contextlib
import errno
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from viatorch.experiment import checkpoint
from viatorch.experiment.checkpoint import write_atomically
from viatorch.experiment.errors import FolderError
from viatorch.experiment.formats import FORMAT, Config, Summary

LEASE_SECONDS = 10.0


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = path = Path(path).expanduser()
        self.config, self.summary, self.report = path / "config.yaml", path / "summary.json", path / "report.md"
        self.checkpoints, self.tensorboard, self.figures = path / "checkpoints", path / "tensorboard", path / "figures"

    def checkpoint(self, seed: int) -> Path:
        return self.checkpoints / f"seed_{seed}.pt"

    def study(self, name: str) -> "RunFolder":
        """The folder of one of an experiment's studies."""
        if not re.fullmatch(r"\w+", str(name)) or (self.path / name).is_symlink():
            raise FolderError(f"the study {name!r} should be a plain folder in {self.path}")
        return RunFolder(self.path / name)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Take the folder for writing, and keep other processes out. The lock dies with its process."""
        seeds = self.tensorboard.glob("seed_*")
        for path in self.checkpoints, self.figures, self.tensorboard, self.tensorboard / "mean", *seeds:
            if path.is_symlink():  # a file is replaced, never written into, so only a folder could lead outside
                raise FolderError(f"{path} is a link, and nothing is written through one: resume in a copy")
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            with self._lock():
                yield
        except OSError as error:
            raise FolderError(f"could not write in {self.path}: {error.strerror or error}") from error

    def _lock(self) -> contextlib.AbstractContextManager[Any]:
        """Without `flock`, the holder keeps touching a file, and one that stays untouched is a dead job's."""
        lock = filelock.FileLock(self.path / ".lock", fallback_to_soft=False, thread_local=False)
        lease = filelock.SoftFileLease(self.path / ".lease", lease_duration=LEASE_SECONDS, thread_local=False)
        try:
            try:
                return lock.acquire(0)
            except OSError as error:
                if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                    raise
                return lease.acquire(1.2 * LEASE_SECONDS)
        except filelock.Timeout:
            raise FolderError(f"{self.path} is in use by another process") from None

    def copy_to(self, new: "RunFolder") -> None:
        """All that a run needs to go on. Its config comes last, so a copy that is cut short is no run."""
        with new.locked():
            new.require_unused()
            for name in self.read_config().get("studies", ()):
                self.study(name).copy_to(new.study(name))
            for file in filter(Path.is_file, [*self.checkpoints.glob("seed_*.pt"), self.summary, self.config]):
                write_atomically(new.path / file.relative_to(self.path), file.read_bytes())

    def require_unused(self) -> None:
        if any(p.exists() for p in (self.config, self.summary, self.report, self.checkpoints, self.tensorboard)):
            raise FolderError(f"{self.path} already holds results: choose another folder, or resume it")

    def write_config(self, values: dict[str, Any]) -> None:
        write_atomically(self.config, OmegaConf.to_yaml({"format": FORMAT, **values}).encode())

    def read_config(self) -> dict[str, Any]:
        """The stored config as plain data. Nothing in it is resolved or run."""
        if not self.config.is_file():
            raise FolderError(f"{self.path} is not a run folder: it has no config.yaml")
        try:
            with self.config.open("rb") as file:
                values: Any = OmegaConf.to_container(OmegaConf.load(file), resolve=False)
        except (yaml.YAMLError, OmegaConfBaseException, OSError, ValueError) as error:
            raise FolderError(f"{self.config} cannot be read: {' '.join(str(error).split())}") from error
        return Config.read(self.config, values)

    def write_summary(self, summary: dict[str, Any]) -> None:
        write_atomically(self.summary, json.dumps({"format": FORMAT, **summary}, indent=2).encode() + b"\n")

    def read_summary(self) -> dict[str, Any]:
        if not self.summary.is_file():
            raise FolderError(f"{self.path} is not a finished run: it has no summary.json")
        try:
            summary = json.loads(self.summary.read_bytes())
        except ValueError as error:
            raise FolderError(f"{self.summary} cannot be read: {error}") from error
        return Summary.read(self.summary, summary)

    def read_histories(self) -> list[dict[str, list[float]]]:
        """The curves of each finished run."""
        return [checkpoint.read(self.checkpoint(run["seed"]))["history"] for run in self.read_summary()["runs"]]
