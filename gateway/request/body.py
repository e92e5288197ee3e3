"""Reads a request's JSON body, within stated limits."""

import gc
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec
from aiohttp import web

from gateway.base.errors import ApiError, invalid

MAX_DEPTH = 128
MAX_VALUES = 2_000_000
_KINDS = {bool: "true or false", int: "a whole number", str: "a string", dict: "an object"}

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Body:
    raw: bytes
    fields: dict[str, Any]

    def get(self, name: str, kind: type[T]) -> T | None:
        value: T | None = self.fields.get(name)
        if value is not None and type(value) is not kind:
            raise invalid(f"{name} must be {_KINDS[kind]}.", name)
        return value

    def encode(self, fields: dict[str, Any]) -> bytes:
        """The client's own bytes, with any new fields at their end, unless one has changed."""
        added = {name: value for name, value in fields.items() if name not in self.fields}
        if not self.fields or fields != self.fields | added:
            return msgspec.json.encode(fields)
        if not added:
            return self.raw
        unclosed = memoryview(self.raw)[: self.raw.rindex(b"}")]
        return b"".join((unclosed, b",", msgspec.json.encode(added)[1:]))


async def read_body(
    request: web.Request, max_bytes: int, take_room: Callable[[int], None] = lambda _: None
) -> bytes:
    chunks: list[bytes] = []
    size = 0
    try:
        while max(size, request.content_length or 0) <= max_bytes:
            if not (chunk := await request.content.readany()):
                return b"".join(chunks)
            take_room(len(chunk))
            chunks.append(chunk)
            size += len(chunk)
    except web.RequestPayloadError:
        raise invalid("The body does not match its length or its Content-Encoding.") from None
    message = f"The body is larger than the limit of {max_bytes} bytes (limits.max_body_bytes)."
    raise ApiError(413, "body_too_large", message)


def parse_body(raw: bytes) -> Body:
    raw = raw.removeprefix(b"\xef\xbb\xbf")
    # Counted before parsing: a parsed value takes twenty times the memory of its text.
    if len(raw) > MAX_VALUES and sum(map(raw.count, (b",", b"[", b"{"))) > MAX_VALUES:
        message = f"The body has more than the limit of {MAX_VALUES} commas and opening brackets."
        raise ApiError(413, "body_too_large", message)
    try:
        fields = msgspec.json.decode(raw)
    except RecursionError:
        raise _too_deep() from None
    except UnicodeError:
        raise invalid("The body is not valid UTF-8.") from None
    except msgspec.DecodeError as error:
        raise invalid(f"The body is not valid JSON: {error}.") from None
    if not isinstance(fields, dict):
        raise invalid("The body must be a JSON object.")
    _check_depth(fields)
    return Body(raw, fields)


def _check_depth(fields: dict[str, Any]) -> None:
    level: list[Any] = [fields]
    for _ in range(MAX_DEPTH):
        if not (level := gc.get_referents(*level)):  # every value of every list and object
            return
    if any(isinstance(value, dict | list) for value in level):
        raise _too_deep()


def _too_deep() -> ApiError:
    return invalid(f"The body is nested deeper than the limit of {MAX_DEPTH} levels.")
