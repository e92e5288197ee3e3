"""A client that shortens text by UTF-16 units can cut an emoji in half, and resend it forever."""

import json
import re

from gateway.base.errors import ApiError, invalid

_IN_BODY = re.compile(rb"\\u[dD][89a-fA-F]|\xed[\xa0-\xbf]")
_SURROGATE = re.compile("[\ud800-\udfff]")
_SHOWN_CHARACTERS = 200


def lone_surrogate(raw: bytes) -> ApiError | None:
    """Return an error that names the place, if a body would be valid but for a lone surrogate."""
    if not _IN_BODY.search(raw):
        return None
    try:
        found = _find(json.loads(raw))  # unlike msgspec, this parser lets surrogates through
    except (ValueError, RecursionError):
        return None
    if not found:
        return None
    path, match = found
    param = path.removeprefix(".").encode(errors="replace").decode()[:_SHOWN_CHARACTERS]
    return invalid(
        f"{param or 'The body'} holds half of a UTF-16 surrogate pair, \\u{ord(match[0]):x}, at "
        f"character {match.start()}. The text was probably cut inside an emoji. No tokenizer can "
        "read it, so remove that character from the conversation.",
        param or None,
    )


def _find(value: object) -> tuple[str, re.Match[str]] | None:
    if isinstance(value, str):
        return ("", match) if (match := _SURROGATE.search(value)) else None
    if isinstance(value, dict):
        for key, child in value.items():
            if found := _find(key) or _find(child):
                return f".{key}{found[0]}", found[1]
    elif isinstance(value, list):
        for index, child in enumerate(value):
            if found := _find(child):
                return f"[{index}]{found[0]}", found[1]
    return None
