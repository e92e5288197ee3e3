"""How an API words its errors, reports its usage and ends its streams."""

import re
import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from gateway.base.errors import ApiError
from router import Usage


@dataclass(frozen=True, slots=True)
class Reading:
    """What a whole reply, or one event of a stream, says about itself."""

    usage: Usage | None = None
    only_usage: bool = False
    error_status: int | None = None
    last: bool = False
    response_id: str | None = None


@dataclass(frozen=True, slots=True)
class Answer:
    """An assistant's reply that the gateway writes itself, in both forms. It used no tokens."""

    whole: dict[str, Any]
    stream: bytes


@dataclass(frozen=True)
class Dialect:
    error_body: Callable[[ApiError], dict[str, Any]]
    error_event: Callable[[ApiError], bytes]
    notable: re.Pattern[bytes]
    """Found in every event that is worth reading. The others are relayed unparsed."""
    reader: Callable[[bytes], Reading]
    answer: Callable[[str, Mapping[str, Any]], Answer]
    """Takes the text and the request."""
    preamble: re.Pattern[bytes] | None = None
    """Matches the events that a worker sends before it has run the prompt."""

    def read(self, data: bytes) -> Reading:
        """A reply that cannot be understood is still the client's, so this never fails."""
        try:
            return self.reader(data)
        except (ValueError, RecursionError):
            return Reading()


def event(payload: Mapping[str, Any]) -> bytes:
    """A server-sent event, named after its payload's type if it has one."""
    name = f"event: {payload['type']}\n" if "type" in payload else ""
    return b"%bdata: %b\n\n" % (name.encode(), msgspec.json.encode(payload))


def new_id(prefix: str) -> str:
    return prefix + secrets.token_hex(12)


def error_status(code: int | str | None) -> int:
    return code if isinstance(code, int) and 400 <= code <= 599 else 500
