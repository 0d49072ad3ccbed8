"""Write files whole or not at all, and read checkpoints without running their code."""

import io
import os
import pickle
import zipfile
from pathlib import Path
from typing import Any

import torch

from viatorch.experiment.errors import FolderError

FORMAT = 1  # of checkpoints and run folders. A change needs a migration, and a fixture in tests/fixtures.


def write_atomically(path: Path, data: bytes) -> None:
    """Whatever happens, `path` holds either its old contents or `data`."""
    partial = path.with_name(path.name + ".partial")
    try:
        path.parent.mkdir(exist_ok=True)
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        partial.unlink(missing_ok=True)
        raise FolderError(f"could not write {path}: {error.strerror}") from error


def save(path: Path, state: dict[str, Any]) -> None:
    buffer = io.BytesIO()
    torch.save({"viatorch": True, "format": FORMAT, **state}, buffer)
    write_atomically(path, buffer.getvalue())


def read(path: Path) -> dict[str, Any]:
    data = io.BytesIO(path.read_bytes())  # once, since a live run may replace the file
    try:
        if zipfile.ZipFile(data).testzip() is not None:  # torch.load does not check the sums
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
    return state


def require_format(path: Path, number: Any) -> None:
    if not isinstance(number, int) or number < 1:
        raise FolderError(f"{path} has no format number, so viatorch did not write it")
    if number > FORMAT:
        raise FolderError(f"{path} has format {number}, newer than this viatorch reads ({FORMAT}): upgrade viatorch")
