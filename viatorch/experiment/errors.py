"""Errors whose message is all that a user of the command needs."""


class ExperimentError(Exception):
    """The base of those below."""


class ConfigError(ExperimentError, ValueError):
    """A key is unknown, or has an impossible value."""


class FolderError(ExperimentError, ValueError):
    """A run folder or a checkpoint cannot be read, or may not be written."""


class RunError(ExperimentError, RuntimeError):
    """Training failed. By seed, `agents` has each agent as it last stood, and `best` a failed one at its best."""

    def __init__(
        self, message: str, agents: dict[int, object] | None = None, best: dict[int, object] | None = None
    ) -> None:
        super().__init__(message)
        self.agents, self.best = agents or {}, best or {}
