"""Write files whole or not at all, and read checkpoints without running their code."""

import contextlib
import copy
import io
import os
import pickle
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from viatorch.experiment.errors import FolderError
from viatorch.experiment.formats import FORMAT, Checkpoint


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
        path.parent.mkdir(parents=True, exist_ok=True)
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


def save(path: Path, state: dict[str, Any], write: Callable[[Path, bytes], None] = write_atomically) -> None:
    buffer = io.BytesIO()
    torch.save({"viatorch": True, "format": FORMAT, **state}, buffer)
    write(path, buffer.getvalue())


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
    return Checkpoint.read(path, state)


def with_best(state: dict[str, Any], best: dict[str, Any]) -> dict[str, Any]:
    """An agent's state dict, with its best policy in place of its last."""
    state = copy.copy(state)  # with its metadata
    state.update(best)
    return state
