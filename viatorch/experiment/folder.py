"""The layout of a run folder."""

import contextlib
import dataclasses
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import yaml
from omegaconf import OmegaConf

from viatorch.experiment import checkpoint
from viatorch.experiment.checkpoint import FORMAT, require_format, write_atomically
from viatorch.experiment.config import Settings
from viatorch.experiment.errors import FolderError


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = path = Path(path).expanduser()
        self.config, self.summary, self.report = path / "config.yaml", path / "summary.json", path / "report.md"
        self.checkpoints, self.tensorboard, self.figures = path / "checkpoints", path / "tensorboard", path / "figures"

    def checkpoint(self, seed: int) -> Path:
        return self.checkpoints / f"seed_{seed}.pt"

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other processes out. The lock dies with its process."""
        lock = filelock.FileLock(self.path / ".lock", timeout=0)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except filelock.Timeout:
            raise FolderError(f"{self.path} is in use by another process") from None
        except OSError as error:
            raise FolderError(f"could not write {self.path}: {error.strerror}") from error
        try:
            yield
        finally:
            lock.release()

    def require_unused(self) -> None:
        if any(p.exists() for p in (self.config, self.summary, self.report, self.checkpoints, self.tensorboard)):
            raise FolderError(f"{self.path} already holds results: choose another folder, or resume it")

    def write_config(self, values: dict[str, Any]) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        write_atomically(self.config, OmegaConf.to_yaml({"format": FORMAT, **values}).encode())

    def write_settings(self, settings: Settings) -> None:
        self.write_config(dataclasses.asdict(settings))

    def read_config(self) -> dict[str, Any]:
        """The stored config as plain data. Nothing in it is resolved or run."""
        if not self.config.is_file():
            raise FolderError(f"{self.path} is not a run folder: it has no config.yaml")
        try:
            with self.config.open("rb") as file:
                values: Any = OmegaConf.to_container(OmegaConf.load(file), resolve=False)
        except (yaml.YAMLError, OSError, ValueError) as error:
            raise FolderError(f"{self.config} cannot be read: {' '.join(str(error).split())}") from error
        require_format(self.config, values.pop("format", None) if isinstance(values, dict) else None)
        return values

    def write_summary(self, summary: dict[str, Any]) -> None:
        write_atomically(self.summary, json.dumps({"format": FORMAT, **summary}, indent=2).encode() + b"\n")

    def read_summary(self) -> dict[str, Any]:
        if not self.summary.is_file():
            raise FolderError(f"{self.path} is not a finished run: it has no summary.json")
        try:
            summary = json.loads(self.summary.read_bytes())
        except ValueError as error:
            raise FolderError(f"{self.summary} cannot be read: {error}") from error
        require_format(self.summary, summary.get("format") if isinstance(summary, dict) else None)
        return summary

    def read_histories(self) -> list[dict[str, list[float]]]:
        """The curves of each finished run."""
        return [checkpoint.read(self.checkpoint(run["seed"]))["history"] for run in self.read_summary()["runs"]]
