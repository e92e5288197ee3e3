"""A change is what a client did to a prefix that it had sent before."""

from dataclasses import dataclass
from enum import StrEnum


class RequestPart(StrEnum):
    """Each member is a part of a request that a client can change between turns."""

    TOOL_ORDER = "tool_order"
    TOOL = "tool"
    SYSTEM = "system"
    TASK = "task"
    """The task is all between the system prompt and the first reply."""
    ATTACHMENT = "attachment"
    """An attachment is text that the client moves from each question to the next."""
    HISTORY = "history"
    """The history changes when the client drops old messages, or shortens old tool results."""
    MESSAGE = "message"
    DOCUMENTS = "documents"
    OPTIONS = "options"


@dataclass(frozen=True, slots=True)
class Change:
    part: RequestPart
    where: str
    is_stamp: bool = False
    """All that changed looks like a clock or an id."""
    patterns: tuple[str, ...] = ()
    """Moving what these regular expressions match would undo the change."""
