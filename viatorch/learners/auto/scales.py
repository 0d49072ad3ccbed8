"""What the learner is not told, and measures: the plant's time scale, and the sizes of its states and rewards."""

import numpy as np
import torch
from torch import nn

from viatorch.jit import Compilable, Scalar
from viatorch.kernels.segments import close_up
from viatorch.learners.auto.memory import TERMINAL, WindowMemory
from viatorch.learners.auto.networks import Array, library, like

STRIDE = 0.35  # a pace is the time in which a typical feature moves by this share of its spread
SHORT = 1 / 6  # of a sample: a pace may fall short by so much, since one that is too long costs more
SLOWEST = 64  # the longest pace, in samples
NOISY = 0.7  # a feature's jitter is 0.77 for white noise, and less for motion
PATIENCE = 5000  # paces for which rewards that only charge for the action are ignored
FORESIGHT = 30  # rewards fade by 1/e in this many paces
ZOOM, FINEST = 0.5, 0.05  # a close-up's gain, for each spread in the best stretches; and the least such spread


def find_pace(memory: WindowMemory) -> int:
    """The fewest samples in which the features move by `STRIDE` of their spreads, as an RMS.

    None counts above 1, and one that is nothing but noise does not count.
    """
    features, rows = memory.features, np.arange(0, memory.size, 1 + memory.size // 1000)
    spread = memory.starts.numpy()[rows, :features].std(0, dtype=float)
    for lag in range(1, SLOWEST + 1):
        windows = memory.windows(rows, np.full(len(rows), lag))
        moves = np.sqrt(np.square(windows.end - windows.start, dtype=float)[:, :features].mean(0))
        shares = np.minimum(moves / np.maximum(spread, 1e-30), 1)
        if lag == 1:
            counts = (moves > 0) & ~((shares == 1) & (_jitters(memory) > NOISY))
        if not counts.any() or np.mean(shares[counts] ** 2) >= (STRIDE * lag / (lag + SHORT)) ** 2:
            break
    return lag


def is_noisy(memory: WindowMemory) -> bool:
    """Whether most of the sensors are."""
    jitters = _jitters(memory)
    return bool(jitters.any() and np.median(jitters[jitters > 0]) > NOISY)


def _jitters(memory: WindowMemory) -> np.ndarray:
    """How often each feature's third difference changes its sign, or 0 if it is mostly still."""
    signs = np.sign(np.diff(memory.starts.numpy()[: memory.size, : memory.features].astype(float), 3, axis=0))
    pairs = signs[1:] * signs[:-1]
    return (pairs < 0).mean(0) * ((pairs != 0).mean(0) > 0.5)


def _is_effort(rewards: np.ndarray, actions: np.ndarray) -> bool:
    """Whether the rewards so far only charge for the action. A learner that obeyed them would stop looking."""
    some = slice(None, None, 1 + len(rewards) // 500)
    terms = np.concatenate([np.ones_like(actions[:, :1]), abs(actions), actions**2], 1, dtype=float)
    weights = np.linalg.lstsq(terms[some], rewards[some], rcond=None)[0]
    return bool(abs((terms * weights).sum(1) - rewards).max() < 1e-3 * rewards.std())


class Scales(Compilable):
    """Turns an observation and the action that led to it into the state that the other parts take.

    That state is the observation's features in standard units, and then the action, from -1 to 1. A feature with a
    period is replaced by its sine and cosine. Rewards and values are means a sample, less `baseline`, in `unit`s.

    Shape:
        observation (..., len(period)), action (..., actions) -> (..., features + actions)
    """

    def __init__(self, period: list[float], actions: int) -> None:
        super().__init__()
        self.plain = [i for i, p in enumerate(period) if not p]
        self.angles = [i for i, p in enumerate(period) if p]
        self.features, self.actions = len(period) + len(self.angles), actions
        zeros = torch.zeros(self.features + actions, dtype=torch.float32)
        self.frequency = nn.Buffer(zeros.new_tensor([2 * np.pi / period[i] for i in self.angles]), persistent=False)
        self.origin = nn.Buffer(zeros[: len(period)].clone())  # taken off first, so that float32 keeps the digits
        self.centre, self.spread = nn.Buffer(zeros.clone()), nn.Buffer(zeros + 1)
        self.box = nn.Buffer(torch.stack([zeros - 3, zeros + 3])[:, : self.features].clone())  # of the states seen
        self.speed = nn.Buffer(zeros[: self.features] + STRIDE)  # the RMS change a sample
        self.focus = nn.Buffer(torch.zeros_like(self.box))  # the close-ups' centres, and their gains
        self.pace = Scalar(1, below=SLOWEST + 1)
        self.baseline, self.unit = Scalar(0.0), Scalar(1.0)
        self.scatter = Scalar(0.0)  # of single rewards, in units; 0 until they tell of a task
        self.standing = Scalar(0.0)  # of the mean reward above the worst stretch, in units
        self.limits = nn.Buffer(zeros.new_zeros(2))  # of any value
        self.can_end = Scalar(False)

    def forward(self, observation: Array, action: Array) -> Array:
        return self.standard(self.join(observation, action))

    def join(self, observation: Array, action: Array) -> Array:
        """The state before it is scaled, as the memory holds it."""
        xp, observation = library(observation), observation - like(observation, self.origin)
        parts = [observation]
        if self.angles:
            phase = observation[..., self.angles] * like(observation, self.frequency)
            parts = [observation[..., self.plain], xp.sin(phase), xp.cos(phase)]
        return xp.concatenate([*parts, action], -1)

    def standard(self, joined: Array) -> Array:
        return (joined - like(joined, self.centre)) / like(joined, self.spread)

    def inputs(self, state: Array, *others: Array) -> Array:
        """A network's input: the state, a close-up of each feature where rewards are best, and `others`.

        A feature's spread is that of its failures. Without close-ups, a runner that once fell cannot see itself lean.
        A state that has its close-ups already keeps them, so parts that take the same state can share that work.
        """
        if state.shape[-1] == self.features + self.actions:
            others = close_up(state[..., : self.features], *like(state, self.focus)), *others
        return library(state).concatenate([state, *others], -1) if others else state

    def action(self, state: Array) -> Array:
        return state[..., self.features : self.features + self.actions]

    def discount(self) -> float:
        """Of one sample."""
        return 1 - 1 / (FORESIGHT * self.pace)

    def ended(self) -> float:
        """The value of a terminal state, after which all rewards are zero."""
        return -self.baseline / self.unit

    def update(self, memory: WindowMemory) -> None:
        """Measure all but the pace."""
        size, features, pace = memory.size, self.features, self.pace
        starts, ends = (part.numpy()[:size, :features].T.astype(float, "C") for part in (memory.starts, memory.ends))
        centre, spread = starts.mean(1), np.maximum(starts.std(1), ends.std(1))
        spread[spread <= 1e-6 * abs(centre)] = 1.0
        edges = np.minimum(starts, ends).min(1), np.maximum(starts, ends).max(1)
        self.centre.numpy()[:features], self.spread.numpy()[:features] = centre, spread
        self.box.numpy()[:] = (edges - centre) / spread + [[-0.5], [0.5]]
        self.speed.numpy()[:] = np.sqrt(np.square(ends - starts).mean(1)) / spread + 1e-4

        rewards, endings = memory.rewards.numpy()[:size].astype(float), memory.follows.numpy()[:size] == TERMINAL
        baseline, zero = rewards.mean(), [0.0] * bool(endings.any())
        span, totals = min(FORESIGHT * pace, size // 2), rewards.cumsum()
        means = (totals[span:] - totals[:-span]) / span
        best = starts[:, span // 2 + np.flatnonzero(means >= np.quantile(means, 0.75))]
        self.focus.numpy()[:] = (best.mean(1) - centre) / spread, ZOOM / np.maximum(best.std(1) / spread, FINEST)
        scatter = np.sqrt(rewards.var() + endings.mean() * pace * baseline**2)
        varies = scatter > 1e-6 * abs(baseline)
        if varies and not zero and size < PATIENCE * pace:
            varies = not _is_effort(rewards, memory.ends.numpy()[:size, features:])
        unit = max(np.ptp([means.min(), means.max(), *zero]), scatter / 4) if varies else 1.0
        self.baseline, self.unit, self.scatter = baseline, unit, varies * scatter / unit
        self.limits.numpy()[:] = (np.sort([rewards.min(), rewards.max(), *zero])[[0, -1]] - baseline) / unit * varies
        self.standing, self.can_end = varies * max(0, baseline - min([means.min(), *zero])) / unit, bool(zero)
