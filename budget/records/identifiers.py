"""Identifiers are what a later turn may need from a text: ids, paths, names and error lines."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from budget.prose import is_prose, parsed, strings
from budget.records.excerpts import without_envelope
from budget.stopwords import STOPWORDS

MAX_SCANNED_CHARS = 65_536
_MAX_NAME_CHARS = 120
_MAX_VALUE_CHARS = 40
_MAX_ERROR_LINES = 3
_MAX_JSON_VALUES = 4096

_WORD = re.compile(r"[\w/][\w./@:+-]{2,}", re.ASCII)
# Joined words, letters beside digits, camel case, a long number, or a code in capitals.
_NAME_LIKE = re.compile(
    r"[A-Za-z\d]_|_[A-Za-z]|\w[./@-]\w|[A-Za-z]\d|\d[A-Za-z]|[a-z][A-Z]|\d{4}|^[A-Z]{5,8}$"
)
# Years, small measures, ordinals, and abbreviations such as "e.g".
_PROSE = re.compile(
    r"(?:19|20)\d\d(?:-(?:19|20)\d\d)?|\d\.\d|[\d.]+(?:m?s|st|nd|rd|th)|[a-z](?:\.[a-z])+"
)
_COMPOUND = re.compile(r"(?:[A-Z]?[a-z]+|\d{1,3})(?:(?:-[A-Z]?[a-z]+)+|/[A-Z]?[a-z]+)")
_LINE_NUMBER = re.compile(r"(?<=\.[a-z]{2})-\d+(?:-.*)?")  # as grep prints it after a path
_FILE = re.compile(r"[\w./-]{4,}\.[a-z]{1,3}")
_LINE_OR_SIZE = re.compile(r"\d{2,4}[a-z]?")
_EMAIL = re.compile(r"[\w.+-]+@[\w-]+(?:\.[\w-]+)+", re.ASCII)
_QUOTED = re.compile(r"[`「『《“【]([^\n`「『《“【」』》”】]{2,40})[`」』》”】]")
_ERROR_LABELS = ("rror: ", "ERROR: ", "xception: ", "fatal: ", "panic: ")
_ERROR_WORDS = ("FAILED", "denied", "not found", "错误", "失败")
_ERROR = re.compile(rf"(?:{'|'.join(_ERROR_LABELS)}) *[^\s#]|{'|'.join(_ERROR_WORDS)}")
_SOURCE_CODE = re.compile(r"\b(?:except|catch|raise|throw|class|def|return|assert)\b|#|//|[\"'`]")
_ID_KEY = re.compile(r"(?:id|number|code|号)s?$", re.IGNORECASE)
_NAME_KEY = re.compile(r"name$|名", re.IGNORECASE)

_ERROR_WEIGHT, _ID_WEIGHT, _VALUE_WEIGHT, _NUMBER_WEIGHT = 3.0, 1.0, 0.5, 0.2
_FILE_WEIGHT = 4.0
# A field that a result has once describes its subject. One that repeats describes a list's items.
_SINGLE_FIELD_FACTOR = 1.5


def identifiers(text: str) -> dict[str, float]:
    """Returns the identifiers in order of appearance, each scored by how much it looks like one."""
    return _best(_in_json(text) or _in_text(without_envelope(text)))


def argument_identifiers(text: str) -> dict[str, float]:
    """Returns a call's identifiers. Its phrases and small numbers are options, and name nothing."""
    weighted = [(name, weight) for name, weight in _in_json(text) if weight >= 2 * _ID_WEIGHT]
    for value in strings(parsed(text)):
        weighted += _in_text(value) if " " in value else _in_value("", value)
    return _best(weighted)


def prose_identifiers(text: str) -> dict[str, float]:
    """Returns the identifiers of what someone wrote, in which "follow-up" is only a word."""
    return _best(_in_text(text, is_written=True))


def _best(weighted: Iterable[tuple[str, float]]) -> dict[str, float]:
    found: dict[str, float] = {}
    for name, weight in weighted:
        if weight > found.get(name, 0):
            found[name] = weight
    return found


def _in_text(text: str, *, is_written: bool = False) -> Iterator[tuple[str, float]]:
    is_written = is_written or is_prose(text)
    if len(text) > MAX_SCANNED_CHARS:
        text = f"{text[: MAX_SCANNED_CHARS // 2]}\n{text[-MAX_SCANNED_CHARS // 2 :]}"
    for line in islice(_error_lines(text), _MAX_ERROR_LINES):
        # In quotes, so that it reads as something that was said.
        yield f"“{line.strip()}”", _ERROR_WEIGHT
    # Most of a text is plain words and repeats, which string methods drop much faster.
    unusual = [w for w in dict.fromkeys(text.split()) if not (w.isalpha() and w[1:].islower())]
    for word in dict.fromkeys(_WORD.findall(" ".join(unusual))):
        if word.isalpha() and word[1:].islower():
            continue
        for part in [word] if "://" in word else word.split(":"):
            name = part.rstrip("./@:+-")
            name = _LINE_NUMBER.sub("", name) if "-" in name else name
            if _is_name(name) and not (is_written and _COMPOUND.fullmatch(name)):
                yield name, _weight(name, is_written)
    for name in _QUOTED.findall(text) if "`" in text or not text.isascii() else ():
        if " " not in name:
            yield name, _VALUE_WEIGHT


def _weight(name: str, is_written: bool) -> float:
    """A file that someone chose to name comes up again long after, unlike one in a listing."""
    if is_written and _FILE.fullmatch(name):
        return _FILE_WEIGHT
    if _LINE_OR_SIZE.fullmatch(name):
        return _NUMBER_WEIGHT
    return 2 * _ID_WEIGHT if "@" in name and _EMAIL.fullmatch(name) else _ID_WEIGHT


def _error_lines(text: str) -> Iterator[str]:
    """Yields lines that report an error, as opposed to source code that handles or raises one."""
    # A search for each word is many times quicker than the pattern.
    if not any(map(text.__contains__, _ERROR_LABELS + _ERROR_WORDS)):
        return
    for match in _ERROR.finditer(text):
        before = text[max(0, match.start() - _MAX_VALUE_CHARS) : match.start()].rpartition("\n")[2]
        if not _SOURCE_CODE.search(before):
            yield before + text[match.start() : match.start() + _MAX_NAME_CHARS].partition("\n")[0]


def _is_name(word: str) -> bool:
    if not (3 <= len(word) <= _MAX_NAME_CHARS and _NAME_LIKE.search(word)):
        return False
    return not (("/" in word and _is_choice(word)) or _PROSE.fullmatch(word))


def _is_choice(word: str) -> bool:
    """Returns whether a word is like "and/or", and so no path."""
    first, _, second = word.lower().partition("/")
    return first.isalpha() and second.isalpha() and not STOPWORDS.isdisjoint((first, second))


def _in_json(text: str) -> list[tuple[str, float]]:
    if (value := parsed(text)) is text:
        return []
    stack: list[tuple[str, Any]] = [("", value)]
    fields: list[tuple[str, Any]] = []
    for _ in range(_MAX_JSON_VALUES):
        if not stack:
            break
        key, value = stack.pop()
        if any(map(str.isdigit, key)) and isinstance(value, dict | list | int | float):
            fields.append(("", key))  # a table's keys are data
        if isinstance(value, dict):
            stack.extend(reversed(value.items()))
        elif isinstance(value, list):
            stack.extend((key, item) for item in reversed(value[:_MAX_JSON_VALUES]))
        else:
            fields.append((key[:_MAX_VALUE_CHARS], value))
    times = Counter(key for key, _ in fields)
    return [
        (name, weight * (_SINGLE_FIELD_FACTOR if times[key] == 1 else 1))
        for key, value in fields
        for name, weight in _in_value(key, value)
    ]


def _in_value(key: str, value: object) -> Iterator[tuple[str, float]]:
    is_id = _ID_KEY.search(key)
    if isinstance(value, str) and key.lower() in ("error", "错误") and value:
        yield f"“{key}: {' '.join(value[:_MAX_NAME_CHARS].split())}”", _ERROR_WEIGHT
    elif isinstance(value, str):
        if len(value) > _MAX_VALUE_CHARS or value.count(" ") > 3 or "\n" in value:
            yield from _in_text(value)
        elif value and (is_id or _EMAIL.fullmatch(value)):
            yield value, 2 * _ID_WEIGHT
        elif len(value) > 1:
            is_name = _NAME_KEY.search(key) or _NAME_LIKE.search(value)
            yield value, _ID_WEIGHT if is_name else _VALUE_WEIGHT
    elif isinstance(value, int | float) and not isinstance(value, bool):
        yield f"{key}={value}" if key else str(value), 2 * _ID_WEIGHT if is_id else _NUMBER_WEIGHT
