"""A request's JSON body, parsed within stated limits."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec

from gateway.base.errors import ApiError, invalid
from gateway.request.surrogates import lone_surrogate

MAX_DEPTH = 128
MAX_VALUES = 2_000_000
_TOO_DEEP = f"The body is nested deeper than the limit of {MAX_DEPTH} levels."
_KINDS = {bool: "true or false", int: "a whole number", str: "a string", dict: "an object"}

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Body:
    raw: bytes
    fields: dict[str, Any]

    def get(self, name: str, kind: type[T]) -> T | None:
        """Return a field, or raise a 400 if it has another type."""
        value: T | None = self.fields.get(name)
        if value is not None and type(value) is not kind:
            raise invalid(f"{name} must be {_KINDS[kind]}.", name)
        return value

    def encode(self, fields: Mapping[str, Any]) -> bytes:
        """Encode `fields`. If they only add to the client's, the client's bytes are reused."""
        added = {name: value for name, value in fields.items() if name not in self.fields}
        if not self.fields or fields != self.fields | added:
            return msgspec.json.encode(fields)
        if not added:
            return self.raw
        unclosed = memoryview(self.raw)[: self.raw.rindex(b"}")]
        return b"".join((unclosed, b",", msgspec.json.encode(added)[1:]))


def parse_body(raw: bytes) -> Body:
    raw = raw.removeprefix(b"\xef\xbb\xbf")
    # Counted before parsing: a parsed value takes twenty times the memory of its text.
    if len(raw) > MAX_VALUES and sum(map(raw.count, (b",", b"[", b"{"))) > MAX_VALUES:
        message = f"The body has more than the limit of {MAX_VALUES} commas and opening brackets."
        raise ApiError(413, "body_too_large", message)
    try:
        fields = msgspec.json.decode(raw)
    except RecursionError:
        raise invalid(_TOO_DEEP) from None
    except UnicodeError:
        raise lone_surrogate(raw) or invalid("The body is not valid UTF-8.") from None
    except msgspec.DecodeError as error:
        raise lone_surrogate(raw) or invalid(f"The body is not valid JSON: {error}.") from None
    if not isinstance(fields, dict):
        raise invalid("The body must be a JSON object.")
    _check_depth(fields)
    return Body(raw, fields)


def _check_depth(fields: dict[str, Any]) -> None:
    level: list[Any] = [fields]
    for _ in range(MAX_DEPTH):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) is dict or type(child) is list
        ]
        if not level:
            return
    raise invalid(_TOO_DEEP)
