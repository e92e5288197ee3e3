"""A finding is the result of one check, and one line of the report."""

from dataclasses import dataclass
from enum import StrEnum
from functools import partial


class Level(StrEnum):
    OK = "ok"
    WARNING = "warning"
    """The gateway would serve, but less well than it could."""
    FAILED = "failed"


@dataclass(frozen=True, slots=True)
class Finding:
    level: Level
    text: str


ok = partial(Finding, Level.OK)
warning = partial(Finding, Level.WARNING)
failed = partial(Finding, Level.FAILED)
