"""Identifiers are what a later turn may need from a text: ids, paths, names and error lines."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import msgspec

from budget.cutting import wording

_MAX_SCANNED_CHARS = 65_536
_MAX_NAME_CHARS = 120
_MAX_VALUE_CHARS = 40
_MAX_ERROR_LINES = 3
_MAX_JSON_VALUES = 4096

_WORD = re.compile(r"[\w/][\w./@:+-]{2,}", re.ASCII)
# Joined words, letters beside digits, camel case, a long number, or a code in capitals.
_NAME_LIKE = re.compile(
    r"[A-Za-z\d]_|_[A-Za-z]|\w[./@-]\w|[A-Za-z]\d|\d[A-Za-z]|[a-z][A-Z]|\d{4}|^[A-Z]{5,8}$"
)
_QUOTED = re.compile(r"[`「『《“【]([^\n`「『《“【」』》”】]{2,40})[`」』》”】]")
_ERROR = re.compile(r"(?:rror|ERROR|xception|fatal|panic):|FAILED|denied|not found|错误|失败")
_ID_KEY = re.compile(r"(?:id|number|code|号)s?$", re.IGNORECASE)

_ERROR_WEIGHT, _ID_WEIGHT, _VALUE_WEIGHT, _NUMBER_WEIGHT = 3.0, 1.0, 0.5, 0.2

# Text beyond this much for each token of the allowance is too old to win a place.
_CHARS_READ_PER_TOKEN = 400
_HALF_WEIGHT_AGE_TURNS = 8
_OWN_WORDS_WEIGHT = 3
_MAX_MISSES = 32


def identifiers(text: str) -> dict[str, float]:
    """Returns the identifiers in order of appearance, each scored by how much it looks like one."""
    found: dict[str, float] = {}
    for name, weight in _in_json(text) or _in_text(text):
        if weight > found.get(name, 0):
            found[name] = weight
    return found


def _in_text(text: str) -> Iterator[tuple[str, float]]:
    if len(text) > _MAX_SCANNED_CHARS:
        text = f"{text[: _MAX_SCANNED_CHARS // 2]}\n{text[-_MAX_SCANNED_CHARS // 2 :]}"
    for match in islice(_ERROR.finditer(text), _MAX_ERROR_LINES):
        before = text[max(0, match.start() - _MAX_VALUE_CHARS) : match.start()]
        after = text[match.start() : match.start() + _MAX_NAME_CHARS]
        line = before.rpartition("\n")[2] + after.partition("\n")[0]
        # In quotes, so that it reads as something that was said.
        yield f"“{line.strip()}”", _ERROR_WEIGHT
    for word in dict.fromkeys(_WORD.findall(text)):
        for name in [word] if "://" in word else word.split(":"):
            name = name.rstrip("./@:+-")
            if 3 <= len(name) <= _MAX_NAME_CHARS and _NAME_LIKE.search(name):
                yield name, _ID_WEIGHT
    for name in _QUOTED.findall(text):
        if " " not in name:
            yield name, _VALUE_WEIGHT


def _in_json(text: str) -> list[tuple[str, float]]:
    if not text.lstrip().startswith(("{", "[")):
        return []
    try:
        stack: list[tuple[str, Any]] = [("", msgspec.json.decode(text))]
    except (ValueError, RecursionError):
        return []
    found: list[tuple[str, float]] = []
    for _ in range(_MAX_JSON_VALUES):
        if not stack:
            break
        key, value = stack.pop()
        if any(map(str.isdigit, key)):
            found.append((key[:_MAX_NAME_CHARS], _NUMBER_WEIGHT if len(key) < 3 else _ID_WEIGHT))
        if isinstance(value, dict):
            stack.extend(reversed(value.items()))
        elif isinstance(value, list):
            stack.extend((key, item) for item in reversed(value[:_MAX_JSON_VALUES]))
        else:
            found.extend(_in_value(key[:_MAX_VALUE_CHARS], value))
    return found


def _in_value(key: str, value: object) -> Iterator[tuple[str, float]]:
    is_id = _ID_KEY.search(key)
    if isinstance(value, str) and key.lower() in ("error", "错误") and value:
        yield f"“{key}: {' '.join(value[:_MAX_NAME_CHARS].split())}”", _ERROR_WEIGHT
    elif isinstance(value, str):
        if len(value) > _MAX_VALUE_CHARS or value.count(" ") > 3 or "\n" in value:
            yield from _in_text(value)
        elif is_id and value:
            yield value, 2 * _ID_WEIGHT
        elif len(value) > 1:
            yield value, _ID_WEIGHT if _NAME_LIKE.search(value) else _VALUE_WEIGHT
    elif isinstance(value, int | float) and not isinstance(value, bool):
        yield f"{key}={value}" if key else str(value), 2 * _ID_WEIGHT if is_id else _NUMBER_WEIGHT


class CutText(NamedTuple):
    """A text that was cut carries the number of the record that replaces it."""

    record: int
    age_turns: int
    by_model: bool
    text: str


def choose_identifiers(
    sources: Sequence[CutText], kept_text: str, allowance_tokens: int, count: Callable[[str], int]
) -> dict[int, str]:
    """Returns the identifiers for each record. None appears twice, or in the text that stays."""
    scores, locations = _score(sources, allowance_tokens)
    chosen: dict[int, list[str]] = defaultdict(list)
    left, misses = allowance_tokens, 0
    for name in sorted(
        scores, key=lambda name: -scores[name] / (8 + len(name.encode(errors="replace"))) ** 0.5
    ):
        if _mentions(kept_text, name):
            continue
        record = locations[name][0]
        tokens = count(f", {name}") + (0 if record in chosen else count(wording.MENTIONED))
        if tokens <= left:
            left -= tokens
            chosen[record].append(name)
            kept_text += f"\n{name}"
        elif (misses := misses + 1) == _MAX_MISSES:
            break
    # In their first order, which keeps the fields of one item side by side.
    return {r: ", ".join(sorted(names, key=locations.__getitem__)) for r, names in chosen.items()}


def _score(
    sources: Sequence[CutText], allowance_tokens: int
) -> tuple[dict[str, float], dict[str, tuple[int, int]]]:
    """Returns how likely each identifier is to be needed, and its record and position there.

    Each mention counts: more if it is recent, if the model itself wrote it, and if it is one of
    few, as on a receipt, rather than one of many, as in a listing.
    """
    scores: dict[str, float] = defaultdict(float)
    locations: dict[str, tuple[int, int]] = {}
    unread_chars = allowance_tokens * _CHARS_READ_PER_TOKEN
    place = 0
    for source in reversed(sources):
        if unread_chars <= 0:
            break
        unread_chars -= min(len(source.text), _MAX_SCANNED_CHARS)
        found = identifiers(source.text)
        recency = 1 / (1 + source.age_turns / _HALF_WEIGHT_AGE_TURNS)
        weight = recency * (_OWN_WORDS_WEIGHT if source.by_model else 1) / (4 + len(found)) ** 0.5
        place -= len(found)
        for offset, (name, likelihood) in enumerate(found.items()):
            scores[name] += weight * likelihood
            # The call or result that first brought it up says most about what it is.
            locations[name] = (source.record, place + offset)
    return scores, locations


def _mentions(text: str, name: str) -> bool:
    """Returns whether the name is in the text, other than as a piece of a longer word or number."""
    end = 0
    for _ in range(8):
        if (start := text.find(name, end)) < 0:
            break
        end = start + len(name)
        neighbours = text[start - 1 : start] + text[end : end + 1]
        if not any(char.isascii() and (char.isalnum() or char == "_") for char in neighbours):
            return True
    return False
