"""Clients name their conversations in several headers and body fields."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from xxhash import xxh3_128_hexdigest

HEADERS = ("x-session-id", "x-claude-code-session-id", "session-id", "x-session-affinity")
MAX_ID_CHARACTERS = 128


@dataclass(frozen=True, slots=True)
class Session:
    """A session is the client's own name for a conversation."""

    id: str
    is_cache_key: bool = False
    """Clients often give one `prompt_cache_key` to all the conversations of an application."""

    def key(self, opening: bytes) -> bytes:
        """Return what identifies the conversation, given what identifies its first messages."""
        return self.id.encode() + (opening if self.is_cache_key else b"")


def read_session(headers: Mapping[str, str], fields: Mapping[str, Any]) -> Session | None:
    """Return the first name that the request has. A field of another type is left to the worker."""
    for value in (*map(headers.get, HEADERS), fields.get("session_id")):
        if value and isinstance(value, str):
            return Session(_bounded(value))
    if (value := fields.get("prompt_cache_key")) and isinstance(value, str):
        return Session(_bounded(value), is_cache_key=True)
    return None


def _bounded(value: str) -> str:
    """An id is logged and kept in memory, so a long or unprintable one is replaced by its hash."""
    if len(value) <= MAX_ID_CHARACTERS and value.isprintable():
        return value
    return xxh3_128_hexdigest(value.encode(errors="surrogatepass"))
