"""A pool is one of the five categories to which a prompt's tokens are attributed."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

POOL_MARK = "x-warmgate-pool"
"""A client assigns a message or a part to a pool with this key, which is its pool mark."""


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


def is_marked(item: object) -> bool:
    return isinstance(item, dict) and POOL_MARK in item


def has_marks(message: dict[str, Any]) -> bool:
    """Returns whether a message or one of its parts has a pool mark."""
    content = message.get("content")
    return POOL_MARK in message or (type(content) is list and any(map(is_marked, content)))
