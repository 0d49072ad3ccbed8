"""What stored files may hold, and the migration from format 1. Modules migrate their own state dicts."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, JsonValue, ValidationError

from viatorch.checks import NonNegative, Whole
from viatorch.experiment.errors import FolderError

FORMAT = 2  # of checkpoints and run folders. A change needs a migration, and a fixture in tests/fixtures.


class Stored(BaseModel):
    """Plain data. Nothing is converted, so bytes are never taken for a name."""

    model_config = ConfigDict(strict=True, extra="allow")
    __pydantic_extra__: dict[str, JsonValue]

    @classmethod
    def read(cls, path: Path, values: Any) -> dict[str, Any]:
        """What was read from `path`, in today's format and checked."""
        number = values.pop("format", None) if isinstance(values, dict) else None
        if not isinstance(number, int) or number < 1:
            raise FolderError(f"{path} has no format number, so viatorch did not write it")
        if number > FORMAT:
            raise FolderError(f"{path} has format {number}, newer than this release reads: upgrade viatorch")
        try:
            cls.model_validate(values := cls.from_format_1(values) if number == 1 else values)
        except ValidationError as error:
            fault = error.errors()[0]
            place = ".".join(str(name) for name in fault["loc"] if name not in ("dict", "list"))
            raise FolderError(f"{path} is not as viatorch writes it, at {place}: {fault['msg']}") from None
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise FolderError(f"{path} is not as viatorch wrote it: {error!r}") from None
        return values

    @staticmethod
    def from_format_1(values: dict[str, Any]) -> dict[str, Any]:
        return values


class Config(Stored):
    @staticmethod
    def from_format_1(old: dict[str, Any]) -> dict[str, Any]:
        return old if "paper" in old else old | {"checks": True, "check_share": None}


class Verdict(Stored):
    score: float | None = None
    best_score: float | None = None
    solved: bool = False
    first_success_steps: Whole | None


class Entry(Verdict):
    seed: Whole


class Summary(Stored):
    runs: list[Entry] = Field(min_length=1)
    train_cpu_seconds: NonNegative


class Checkpoint(Stored):
    seed: Whole
    recipe: dict[str, dict[str, JsonValue]]
    agent: dict[str, Any]
    best: dict[str, Any]  # over `agent`, it makes the best policy
    plant: dict[str, Any]
    loop: dict[str, int | float]
    schedule: dict[str, Whole]
    check_steps: Whole
    history: dict[str, list[float]]
    totals: dict[str, float]
    verdict: Verdict
    cpu_seconds: NonNegative
    seconds: NonNegative

    @staticmethod
    def from_format_1(old: dict[str, Any]) -> dict[str, Any]:
        """It packed its counters, kept no policy but the last, and did not count its checks' steps."""
        counters, sums = ("steps", "trials", "decisions", "goals", "bumps"), ("reward", "returns")
        packed = old.pop("counts").tolist() + old.pop("rewards").tolist()
        loop = dict(zip((*counters, "age", *sums), packed, strict=True))
        return old | {
            "best": {},
            "check_steps": 0,
            "loop": loop | {"earned": loop["reward"] - loop["returns"]},
            "schedule": {"checked_at": old["checked_at"], "logged_at": int(old["history"].get("at", [0])[-1])},
            "totals": dict(zip((*counters, *sums, "updates", "td_error", "noise"), old["totals"], strict=True)),
            "verdict": old["verdict"] | {"best_score": old["verdict"].get("score")},
        }
