"""The samples so far, and windows cut from them."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from viatorch.jit import Compilable, Scalar

CUT, GOES_ON, TERMINAL = range(3)  # what follows a row: something else, the next row, or nothing
COLUMNS = "starts", "ends", "rewards", "follows"


class Windows(NamedTuple):
    """Stretches of one episode each. Past a terminal state, the action keeps its slope and the reward is zero."""

    start: np.ndarray  # (windows, features + actions): the observation, and the action that led to it
    end: np.ndarray
    actions: np.ndarray  # (windows, longest, actions); only the first `length` count
    rewards: np.ndarray  # (windows, longest)
    length: np.ndarray
    terminal: np.ndarray


class WindowMemory(Compilable):
    """One row a sample. Once full, it keeps its first quarter, which holds the failures, and recycles the rest."""

    def __init__(self, features: int, actions: int, capacity: int) -> None:
        super().__init__()
        self.features, self.capacity, self.kept = features, capacity, capacity // 4
        self.starts = nn.Buffer(torch.zeros(capacity, features + actions, dtype=torch.float32))
        self.ends = nn.Buffer(torch.zeros_like(self.starts))
        self.rewards = nn.Buffer(self.starts.new_zeros(capacity))
        self.follows = nn.Buffer(torch.full((capacity,), CUT, dtype=torch.uint8))
        self.count = Scalar(0, below=2**62)  # of all samples ever added

    @property
    def size(self) -> int:
        return min(self.count, self.capacity)

    def row(self, sample: np.ndarray | int) -> np.ndarray:
        """Where the sample with this number was written."""
        return np.where(sample < self.capacity, sample, self.kept + (sample - self.kept) % (self.capacity - self.kept))

    def add(self, start: np.ndarray, end: np.ndarray, reward: float, *, first: bool, terminal: bool) -> None:
        """`first` says that the sample does not carry on from the one before."""
        count, follows = self.count, self.follows.numpy()
        row = int(self.row(count))
        if not first and count and row == self.row(count - 1) + 1:
            follows[row - 1] = GOES_ON
        elif row and follows[row - 1] == GOES_ON:  # it went on into the row that is recycled now
            follows[row - 1] = CUT
        self.starts.numpy()[row], self.ends.numpy()[row], self.rewards.numpy()[row] = start, end, reward
        follows[row] = TERMINAL if terminal else CUT
        self.count = count + 1

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        """Only the rows in use."""
        super()._save_to_state_dict(destination, prefix, keep_vars)
        destination.update({prefix + name: getattr(self, name)[: self.size].clone() for name in COLUMNS})

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        size = min(int(state_dict.get(prefix + "count", 0)), self.capacity)
        for name in COLUMNS:
            if (rows := state_dict.get(prefix + name)) is not None and len(rows) == size:
                state_dict[prefix + name] = torch.cat([rows, rows.new_zeros(self.capacity - size, *rows.shape[1:])])
        super()._load_from_state_dict(state_dict, prefix, *args)

    def windows(self, rows: np.ndarray, wanted: np.ndarray) -> Windows:
        """The windows of `wanted` samples from `rows`. One that meets a cut is shorter."""
        steps, follows, ends = np.arange(wanted.max()), self.follows.numpy(), self.ends.numpy()
        stops = follows.take(rows[:, None] + steps, mode="clip") != GOES_ON
        reach = (stops | (steps == wanted[:, None] - 1)).argmax(1)
        last, inside = rows + reach, rows[:, None] + np.minimum(steps, reach[:, None])
        terminal = follows[last] == TERMINAL
        actions, rewards = ends[:, self.features :][inside], self.rewards.numpy()[inside] * (steps <= reach[:, None])
        if terminal.any():
            slope = (ends[last] - self.starts.numpy()[last])[:, None, self.features :]
            actions = (actions + np.maximum(steps - reach[:, None], 0, dtype="f4")[..., None] * slope).clip(-1, 1)
        length = np.where(terminal, wanted, reach + 1)
        return Windows(self.starts.numpy()[rows], ends[last], actions, rewards, length, terminal)
