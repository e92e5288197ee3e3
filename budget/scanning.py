"""Moves through a text without copying it."""

import re

_SPACE = re.compile(r"[\s\ufeff]*")


def skip(text: str, start: int, pattern: re.Pattern[str] = _SPACE) -> int:
    """Where the pattern ends. By default that is white space, and any byte order mark."""
    match = pattern.match(text, start)
    return match.end() if match else start
