"""The five pools that a prompt's tokens are booked to."""

from dataclasses import dataclass
from enum import StrEnum


class Pool(StrEnum):
    SYSTEM_SCHEMA = "system_schema"
    USER_CONSTRAINTS = "user_constraints"
    TOOL_RESULTS = "tool_results"
    RETRIEVAL = "retrieval"
    HISTORY = "history"


@dataclass(frozen=True, slots=True)
class PoolUse:
    """A pool's tokens as the client sent them and as they are forwarded."""

    original_tokens: int
    tokens: int
    quota: int | None = None


@dataclass(frozen=True, slots=True)
class MessageCost:
    turn: int
    pool: Pool
    """That of most of its tokens."""
    original_tokens: int
    tokens: int
