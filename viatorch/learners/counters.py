"""What a decision that lasts several samples keeps count of."""

from viatorch.checks import Finite
from viatorch.jit import Compilable, Scalar, rule


class Countdown(Compilable):
    """Makes a decision due every `samples` samples."""

    def __init__(self, samples: int) -> None:
        super().__init__()
        self.samples, self.remaining = samples, Scalar(0, below=2**62)

    @rule
    def expire(self) -> None:
        self.remaining = 0

    @rule
    def due(self) -> bool:
        return self.remaining == 0

    @rule
    def tick(self) -> bool:
        """Count one sample. Returns whether it starts a decision."""
        due = self.due()
        self.remaining = (self.samples if due else self.remaining) - 1
        return due


class DiscountedSum(Compilable):
    """total = r_0 + gamma r_1 + gamma^2 r_2 ..., and `discount`, the weight of whatever comes next."""

    def __init__(self, gamma: float) -> None:
        super().__init__()
        self.gamma, self.total, self.discount = gamma, Scalar(0.0), Scalar(1.0)

    @rule
    def reset(self) -> None:
        self.total, self.discount = 0.0, 1.0

    @rule
    def add(self, reward: Finite, last: bool = False) -> None:
        """`last` says that nothing comes after it."""
        self.total += self.discount * reward
        self.discount *= 0.0 if last else self.gamma
