"""The times and positions of recordings, as users hold them: tensors, arrays, masked arrays, lists, pandas columns."""

from datetime import datetime, timedelta

import numpy as np
import torch
from torch import Tensor

from viatorch.layers.arguments import Values, as_leader, broadcast

Array = np.ndarray


def read_columns(t: Values, x: Values) -> tuple[Array, Array, Tensor]:
    """Times since the first stamp (..., M) and positions (..., M, D), as doubles. Missing positions are NaN.

    The third result has the dtype and the device that the path should have.
    """
    if isinstance(t, list | tuple) and isinstance(x, list | tuple) and len(t) == len(x) > 0 and np.ndim(t[0]) == 1:
        t, x = _padded([_filled("t", each) for each in t], [_filled("x", each) for each in x])
    if isinstance(x, Tensor) and not (x.is_floating_point() or x.is_complex()):
        x = x.double()
    stamps = _filled("t", t)
    if stamps.ndim == 0 or stamps.shape[-1] < 2:
        raise ValueError(f"t should have shape (M,) with M >= 2, not {stamps.shape}")
    like = as_leader("x", x if isinstance(x, Tensor) else _filled("x", x)).detach()
    positions = like.numpy(force=True).astype(np.float64, copy=False)
    if like.ndim < 2 or like.shape[-2] != stamps.shape[-1] or like.shape[-1] == 0:
        hint = ': for one column, pass x[:, None] or table[["x"]]' * (positions.shape == stamps.shape[-1:])
        raise ValueError(
            f"x should have shape ({stamps.shape[-1]}, D), one row for each time, not {positions.shape}{hint}"
        )
    batch = broadcast("t", stamps.shape[:-1], positions.shape[:-2])
    times = _since_first(stamps)
    if times.shape[:-1] != positions.shape[:-2]:
        times = np.broadcast_to(times, (*batch, times.shape[-1]))
        positions = np.broadcast_to(positions, (*batch, *positions.shape[-2:]))
    if not (np.isfinite(positions).all() and np.isfinite(times).all()):
        _refuse("x is infinite", np.isinf(positions).any(-1))
        _refuse("t is not finite", np.isinf(times) | (np.isnan(times) & ~np.isnan(positions).any(-1)))
        times = np.fmax.accumulate(np.nan_to_num(times), -1)  # a blank row gets the time before it
    if isinstance(t, Tensor):  # the path has to accept t - t[0]
        device = like.device if isinstance(x, Tensor) else t.device
        like = like.new_empty(0, dtype=torch.float64 if t.dtype == torch.float64 else like.dtype, device=device)
    return times, positions, like


def _padded(t: list[Array], x: list[Array]) -> tuple[Array, Array]:
    """Demonstrations of any lengths as one batch. The shorter ones end in missing rows."""
    for item, (times, positions) in enumerate(zip(t, x, strict=True)):
        if times.ndim != 1 or len(times) < 2 or positions.shape != (len(times), *x[0].shape[-1:]):
            raise ValueError(
                f"t and x should have shapes (M,) and (M, D), with M >= 2 and one D for all, but batch item {item} has "
                f"{times.shape} and {positions.shape}"
            )
    rows = max(map(len, t))
    missing = [np.full((rows - len(each), each.shape[1]), np.nan, np.float32) for each in x]
    stamps = np.stack([np.pad(each, (0, rows - len(each)), "edge") for each in t])
    return stamps, np.stack([np.concatenate(pair) for pair in zip(x, missing, strict=True)])


def _filled(name: str, value: Values) -> Array:
    """An array with NaN for each entry that is masked or missing."""
    try:
        if isinstance(value, Tensor):
            return value.numpy(force=True)
        if isinstance(value, list | tuple) and any(isinstance(item, np.ma.MaskedArray) for item in value):
            value = np.ma.stack(value)
        if np.ma.is_masked(value):
            return value.astype(np.result_type(value.dtype, np.float32)).filled(np.nan)
        array = np.asarray(value)
        if array.dtype != object or array.size == 0:
            return array
        if isinstance(first := array.flat[0], datetime | timedelta):  # as are pandas' stamps with a time zone
            return np.reshape([(stamp - first).total_seconds() for stamp in array.flat], array.shape)
        return value.to_numpy(np.float64, na_value=np.nan) if hasattr(value, "to_numpy") else array.astype(np.float64)
    except (TypeError, ValueError, OverflowError, RuntimeError) as error:
        raise ValueError(f"{name} should be an array of real numbers: {error}") from None


def _since_first(stamps: Array) -> Array:
    """The first stamp is taken off in the stamps' own type, since clock times need every digit until then."""
    if stamps.dtype.kind not in "fiumM":
        raise ValueError(f"t should hold real numbers, dates or durations, not values such as {stamps.flat[0]!r}")
    missing = np.isnan(stamps)
    places = np.maximum.accumulate(np.where(missing, 0, np.arange(stamps.shape[-1])), -1) if missing.any() else None
    first = stamps[..., :1] if places is None else np.take_along_axis(stamps, missing.argmin(-1)[..., None], -1)
    held = stamps if places is None else np.take_along_axis(stamps, places, -1)  # a missing stamp repeats the last
    if (backwards := held[..., 1:] < held[..., :-1]).any():
        *item, row = np.argwhere(backwards)[0].tolist()
        raise ValueError(
            f"t runs backwards at {_place(row + 1, item)}: {held[*item, row + 1]} follows {held[*item, row]}"
        )
    if stamps.dtype.kind == "f" and stamps.dtype.itemsize < 8:
        steps, grain = np.diff(stamps), np.spacing(np.nanmax(abs(stamps), initial=0))
        if (steps == 0).any() and ((steps > 0) & (steps <= grain)).any() | (grain >= 1 and not (steps > 0).any()):
            raise ValueError(
                f"t has stamps that {stamps.dtype} has merged, since it holds them only to the nearest {grain:g}: "
                "read them as float64, or take the first one off before converting"
            )
    if stamps.dtype.kind in "mM":
        return (stamps - first) / np.timedelta64(1, "s")
    if stamps.dtype.kind == "i":  # a difference may overflow a signed type, but fits in an unsigned one
        return (stamps.astype(np.uint64) - first.astype(np.uint64)).astype(np.float64)
    return (stamps - first).astype(np.float64)


def _refuse(fault: str, rows: Array | np.bool_) -> None:
    if rows.any():
        *item, row = np.argwhere(rows)[0].tolist()
        raise ValueError(f"{fault} at {_place(row, item)}")


def _place(row: int, item: list[int]) -> str:
    return f"row {row} of batch item {item}" if item else f"row {row}"
