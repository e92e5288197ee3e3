"""A pool is one of the five categories to which a prompt's tokens are attributed."""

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
    """A pool's use is its tokens as the client sent them and as they are forwarded."""

    original_tokens: int
    tokens: int
    quota: int | None = None


@dataclass(frozen=True, slots=True)
class MessageCost:
    turn: int
    pool: Pool
    """A message belongs to the pool of its largest span."""
    original_tokens: int
    tokens: int
