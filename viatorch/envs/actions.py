"""The check on an action from outside, before compiled code reads it."""

import math
from typing import Any

import numpy as np
from torch import Tensor


def read_action(action: Any, size: int, name: str = "action") -> np.ndarray:
    """`action` as a new vector of `size` finite doubles."""
    try:
        values = np.array(action.tolist() if isinstance(action, Tensor) else action, np.float64).ravel()
    except (TypeError, ValueError, OverflowError):
        raise ValueError(f"{name} should be an array of numbers, not {action!r}") from None
    if values.size != size:
        raise ValueError(f"{name} should have shape ({size},), not {np.shape(action)}")
    if not all(map(math.isfinite, values.tolist())):
        raise ValueError(f"{name} is not finite: {action!r}")
    return values
