"""When a run is checked, and when its curves get a point."""

from dataclasses import dataclass

from viatorch.agents.loop import NEVER, Loop
from viatorch.checks import Whole
from viatorch.experiment.config import Settings


@dataclass
class Schedule:
    """Marks count what the run's length counts. Each log point has a check, if the run can afford it."""

    checked_at: Whole = 0
    logged_at: Whole = 0
    check_cost: Whole = 0  # the steps that the next check is expected to take, once one has been made
    checks_begun: Whole = 0

    def next_mark(self, settings: Settings, unsolved: bool) -> tuple[int, bool]:
        """Where the next check is, and whether it is a log point too."""
        log = min(_next_multiple(self.logged_at, settings.log_every or 1), settings.length)
        check = _next_multiple(self.checked_at, settings.check_every) if settings.check_every and unsolved else log
        return min(check, log), log <= check

    def allowance(self, settings: Settings, loop: Loop, spent: int, mark: int, logged: bool) -> int:
        """The steps that the check at `mark` may take. A check is made whole or not at all, so that scores compare.

        A plant's time goes on steps and on resets. To limit both limits the time, and reads no clock, so runs repeat.
        """
        if settings.check_share is None or mark >= settings.length:
            return NEVER
        left, episodes = int(settings.check_share * loop.steps) - spent, loop.plant.test_episodes
        ahead = 1 if logged else 2  # an extra check leaves one for the curves
        if loop.trials and (self.checks_begun + ahead) * episodes > settings.check_share * loop.trials:
            return 0
        cost = min(self.check_cost or episodes * loop.steps / max(loop.trials, 1), episodes * loop.plant.test_steps)
        return left if left >= ahead * cost else 0


def _next_multiple(after: int, every: int) -> int:
    return (after // every + 1) * every
