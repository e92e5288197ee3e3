"""A request's JSON body, parsed within stated limits."""

import gc
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec

from gateway.base.errors import ApiError, invalid
from gateway.request.options import coerce_options
from gateway.request.surrogates import lone_surrogate
from gateway.request.values import TOO_DEEP, Contents, survey

MAX_VALUES = 2_000_000
_BYTES_PER_VALUE = 150
_KINDS = {bool: "true or false", int: "a whole number", str: "a string", dict: "an object"}

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Body:
    raw: bytes
    fields: dict[str, Any]
    """Other requests may share what is in the fields, so an edit makes a copy."""
    contents: Contents
    is_packed: bool = False
    """The fields of a packed body are only good for sending."""

    @property
    def memory_bytes(self) -> int:
        """Estimate the memory that a request takes while this body is parsed."""
        return parsed_memory_bytes(self.raw, self.contents.values)

    def get(self, name: str, kind: type[T]) -> T | None:
        """Return a field, or raise a 400 if it has another type."""
        value: T | None = self.fields.get(name)
        if value is not None and type(value) is not kind:
            raise invalid(f"{name} must be {_KINDS[kind]}.", name)
        return value

    def with_fields(self, fields: dict[str, Any]) -> "Body":
        """Return the body that a client would have sent with these fields."""
        return Body(msgspec.json.encode(fields), fields, self.contents)

    def encode(self, fields: Mapping[str, Any]) -> bytes:
        """Encode `fields`. If they only add to the client's, the client's bytes are reused."""
        added = {name: value for name, value in fields.items() if name not in self.fields}
        if not self.fields or fields != self.fields | added:
            return msgspec.json.encode(fields)
        if not added:
            return self.raw
        unclosed = memoryview(self.raw)[: self.raw.rindex(b"}")]
        return b"".join((unclosed, b",", msgspec.json.encode(added)[1:]))


def parsed_memory_bytes(raw: bytes, values: int = 0) -> int:
    """A text is held as sent, as forwarded and as a string, of up to four bytes a character."""
    return 6 * len(raw) + _BYTES_PER_VALUE * values


def most_values(raw: bytes) -> int:
    """Bound the JSON values before parsing, since one takes twenty times the memory of its text."""
    values = sum(map(raw.count, (b",", b"[", b"{")))
    if values > MAX_VALUES:
        message = f"The body has more than the limit of {MAX_VALUES} commas and opening brackets."
        raise ApiError(413, "body_too_large", message)
    return values


def decode_json(text: bytes | msgspec.Raw) -> Any:
    """Decoding holds the GIL, and collections on the way would make that four times as long."""
    gc.disable()
    try:
        return msgspec.json.decode(text)
    finally:
        gc.enable()


def parse_body(raw: bytes) -> Body:
    raw = raw.removeprefix(b"\xef\xbb\xbf")
    if len(raw) > MAX_VALUES:
        most_values(raw)
    try:
        fields = decode_json(raw)
    except RecursionError:
        raise invalid(TOO_DEEP) from None
    except UnicodeError:
        raise lone_surrogate(raw) or invalid("The body is not valid UTF-8.") from None
    except msgspec.DecodeError as error:
        raise lone_surrogate(raw) or invalid(f"The body is not valid JSON: {error}.") from None
    if not isinstance(fields, dict):
        raise invalid("The body must be a JSON object.")
    coerce_options(fields)
    return Body(raw, fields, survey([fields]))
