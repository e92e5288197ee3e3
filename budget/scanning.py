"""Scanning moves through a text without copying it."""

import re

_SPACE = re.compile(r"[\s\ufeff]*")


def skip(text: str, start: int, pattern: re.Pattern[str] = _SPACE) -> int:
    """Returns the end of the pattern at `start`: by default, white space and byte order marks."""
    match = pattern.match(text, start)
    return match.end() if match else start
