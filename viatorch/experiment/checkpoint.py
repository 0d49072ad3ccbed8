"""Write files whole or not at all, and read checkpoints without running their code."""

import contextlib
import io
import os
import pickle
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel, ConfigDict, JsonValue, ValidationError

from viatorch.checks import NonNegative, Whole
from viatorch.experiment.errors import FolderError

FORMAT = 1  # of checkpoints and run folders. A change needs a migration, and a fixture in tests/fixtures.


class Plain(BaseModel):
    """What a stored file may hold. Nothing is converted, so bytes are never taken for a name."""

    model_config = ConfigDict(strict=True, extra="allow")
    __pydantic_extra__: dict[str, JsonValue]

    @classmethod
    def require(cls, path: Path, values: Any) -> None:
        try:
            cls.model_validate(values)
        except ValidationError as error:
            fault = error.errors()[0]
            place = ".".join(str(name) for name in fault["loc"] if name not in ("dict", "list"))
            raise FolderError(f"{path} is not as viatorch writes it, at {place}: {fault['msg']}") from None


class Verdict(Plain):
    score: float | None = None
    solved: bool = False
    first_success_steps: Whole | None


class _Checkpoint(Plain):
    seed: Whole
    recipe: dict[str, dict[str, JsonValue]]
    agent: dict[str, Any]
    best: dict[str, Any] = {}
    plant: dict[str, Any]
    counts: Any
    rewards: Any
    history: dict[str, list[float]]
    totals: list[float]
    checked_at: Whole
    verdict: Verdict
    cpu_seconds: NonNegative
    seconds: NonNegative


@contextlib.contextmanager
def fitting(path: Path | None) -> Iterator[None]:
    """Around the loading of a checkpoint into modules, which refuse what they could not have written."""
    try:
        yield
    except (RuntimeError, ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
        raise FolderError(f"{path} does not fit its recipe: {' '.join(str(error).split())}") from error


def write_atomically(path: Path, data: bytes) -> None:
    """Whatever happens, `path` holds either its old contents or `data`."""
    partial = path.with_name(path.name + ".partial")
    try:
        path.parent.mkdir(exist_ok=True)
        partial.unlink(missing_ok=True)  # it may be a link
        with partial.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        with contextlib.suppress(OSError):
            partial.unlink()
        raise FolderError(f"could not write {path}: {error.strerror}") from error


def save(path: Path, state: dict[str, Any]) -> None:
    buffer = io.BytesIO()
    torch.save({"viatorch": True, "format": FORMAT, **state}, buffer)
    write_atomically(path, buffer.getvalue())


def read(path: Path) -> dict[str, Any]:
    data = io.BytesIO(path.read_bytes())  # once, since a live run may replace the file
    try:
        archive = zipfile.ZipFile(data)  # torch.save does not compress, and torch.load does not check the sums
        if sum(item.file_size for item in archive.filelist) > len(data.getbuffer()) or archive.testzip() is not None:
            raise zipfile.BadZipFile
    except (zipfile.BadZipFile, NotImplementedError, ValueError, EOFError, RuntimeError):
        raise FolderError(f"{path} is truncated or damaged, or is not a checkpoint") from None
    try:
        data.seek(0)
        state = torch.load(data, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError):
        state = None
    if not isinstance(state, dict) or state.get("viatorch") is not True:
        raise FolderError(f"{path} is not a viatorch checkpoint")
    require_format(path, state.get("format"))
    _Checkpoint.require(path, state)
    return state


def require_format(path: Path, number: Any) -> None:
    if not isinstance(number, int) or number < 1:
        raise FolderError(f"{path} has no format number, so viatorch did not write it")
    if number > FORMAT:
        raise FolderError(f"{path} has format {number}, newer than this viatorch reads ({FORMAT}): upgrade viatorch")
