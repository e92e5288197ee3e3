"""Prose is text that reads as sentences, in any language, as opposed to code, data or a log."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

_SAMPLE_CHARS = 240
_LEAST_SHARE = 0.85
_MAX_VALUES = 256
_TAG = re.compile(r"</?[\w:.-]{1,40}>")
_NOT_PROSE = re.compile(r"[\d_/\\=<>{}\[\]|#$%&*+@^~`\t]|\.\w|  ")
_WORDS = re.compile(r"[^\W\d_]\S* \S*[^\W\d_]|[\u0e00-\u0e7f\u3040-\u9fff\uac00-\ud7af]{2}")
_PIECE = re.compile(r"[\u3000-\u9fff]|[^ \u3000-\u9fff]+| {2,}")


def is_prose(line: str, least_share: float = _LEAST_SHARE) -> bool:
    """Returns whether a line has several words, and few that are numbers, paths or code."""
    sample = line[:_SAMPLE_CHARS]
    if not _WORDS.search(sample):
        return False
    pieces = _PIECE.findall(sample)
    return sum(not _NOT_PROSE.search(piece) for piece in pieces) >= len(pieces) * least_share


def holds_prose(text: str, least_share: float = _LEAST_SHARE) -> bool:
    """Returns whether a text, or a string in its JSON, opens with prose."""
    return any(is_prose(first_line(string), least_share) for string in strings(parsed(text)))


def first_line(text: str) -> str:
    """Returns the beginning of the first line that holds more than tags."""
    return _TAG.sub("", text[: 2 * _SAMPLE_CHARS]).strip().partition("\n")[0].rstrip()


def parsed(text: str) -> Any:
    """Returns the object or the list that a text holds as JSON, or else the text."""
    if text.lstrip().startswith(("{", "[")):
        try:
            return msgspec.json.decode(text)
        except (ValueError, RecursionError):
            pass
    return text


def strings(value: Any) -> Iterator[str]:
    """Yields the first strings in a JSON value, in their order."""
    pending = [value]
    for _ in range(_MAX_VALUES):
        if not pending:
            return
        if isinstance(item := pending.pop(), str):
            yield item
        elif isinstance(item, dict | list):
            pending += reversed(item.values() if isinstance(item, dict) else item)
