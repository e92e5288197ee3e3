"""This module defines the findings that `warmgate check` prints."""

from dataclasses import dataclass
from enum import StrEnum


class Level(StrEnum):
    """A level says how serious a finding is."""

    OK = "ok"
    WARNING = "warning"
    """The gateway would serve, but less well than it could."""
    FAILED = "failed"


@dataclass(frozen=True, slots=True)
class Finding:
    """A finding is the result of one check, and one line of the report."""

    level: Level
    text: str


def ok(text: str) -> Finding:
    return Finding(Level.OK, text)


def warning(text: str) -> Finding:
    return Finding(Level.WARNING, text)


def failed(text: str) -> Finding:
    return Finding(Level.FAILED, text)
