"""When a run is checked, and when its curves get a point."""

from dataclasses import dataclass

from viatorch.checks import Whole
from viatorch.experiment.config import Settings


@dataclass
class Schedule:
    """Marks count what the run's length counts. Each log point has a check."""

    checked_at: Whole = 0
    logged_at: Whole = 0

    def next_mark(self, settings: Settings, unsolved: bool) -> tuple[int, bool]:
        """Where the next check is, and whether it is a log point too."""
        log = min(_next_multiple(self.logged_at, settings.log_every or 1), settings.length)
        check = _next_multiple(self.checked_at, settings.check_every) if settings.check_every and unsolved else log
        return min(check, log), log <= check


def _next_multiple(after: int, every: int) -> int:
    return (after // every + 1) * every
