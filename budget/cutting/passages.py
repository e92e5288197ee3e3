"""A retrieved text is split into passages, so that only whole ones are dropped."""

import json
import re
from collections.abc import Iterator

from budget.records.wording import passages_notice
from budget.scanning import skip

_PUNCTUATION = re.compile(r"[\s,:]*")
_OPENING = re.compile(r"<([A-Za-z][\w:.-]{0,63})(?:\s[^<>]{0,2048})?>")
_NUMBER = r"(?:\[\d+\]|\d+[.)] |(?:Document|Passage|Source|Result) #?\d+|\{)"
_NUMBERED = re.compile(_NUMBER)
_BEFORE_NUMBER = re.compile(rf"\r?\n(?={_NUMBER})")
_SEPARATORS = (re.compile(r"\r?\n(?:-{3,}|={3,})\r?\n"), re.compile(r"\r?\n[ \t]*\r?\n"))
_MAX_DEPTH = 3
_decode = json.JSONDecoder().raw_decode

Range = tuple[int, int]


def first_passages(text: str, number: int) -> str:
    """Returns the text with only this many passages. JSON stays JSON, and tags stay closed."""
    passages = (listed := items(text)) or _paragraphs(text)
    if len(passages) <= number:
        return text
    # Prose may be one document, whose beginning must not pass for the whole.
    notice = "" if listed else passages_notice(len(passages) - number, len(passages))
    return text[: passages[number - 1][1]] + notice + text[passages[-1][1] :]


def paragraphs_within(text: str, chars: int) -> int:
    """Returns how many paragraphs end within so many characters. A list has none."""
    return 0 if items(text) else sum(stop <= chars for _, stop in _paragraphs(text))


def items(text: str) -> list[Range]:
    """Returns the items of a JSON list or a row of elements. Other JSON is one, and prose none."""
    start, stop = inside_tags(text)
    if text.startswith(("[", "{"), start):
        try:
            if _decode(text, start)[1] == stop:
                return _json_items(text, start, _MAX_DEPTH) or [(start, stop)]
        except (ValueError, RecursionError):
            pass
    return _elements(text, start, stop)


def inside_tags(text: str) -> Range:
    """Returns the range of the text inside the white space and the single elements around it."""
    start, stop = 0, len(text)
    for _ in range(_MAX_DEPTH):
        start, stop = skip(text, start), len(text[:stop].rstrip())
        opening = _OPENING.match(text, start)
        closing = f"</{opening[1]}>" if opening else ""
        if not opening or text.find(closing, start) != stop - len(closing):
            break
        start, stop = opening.end(), stop - len(closing)
    return start, stop


def _elements(text: str, start: int, stop: int) -> list[Range]:
    found = []
    while start < stop:
        opening = _OPENING.match(text, start)
        end = text.find(f"</{opening[1]}>", start, stop) if opening else -1
        if not opening or end < 0:
            return []
        found.append((start, end := end + len(opening[1]) + 3))
        start = skip(text, end)
    return found


def _json_items(text: str, start: int, depth: int) -> list[Range]:
    """Returns the items of a list or, for an object, those of its largest member."""
    if text[start] == "[":
        return list(_values(text, start))
    if text[start] != "{" or depth == 0:
        return []
    members = list(_values(text, start))[1::2]
    largest = max(members, key=lambda member: member[1] - member[0], default=None)
    return _json_items(text, largest[0], depth - 1) if largest else []


def _values(text: str, opening: int) -> Iterator[Range]:
    end = opening + 1
    while text[start := skip(text, end, _PUNCTUATION)] not in "]}":
        yield start, (end := _decode(text, start)[1])


def _paragraphs(text: str) -> list[Range]:
    start, stop = inside_tags(text)
    numbered = (_BEFORE_NUMBER,) if _NUMBERED.match(text, start) else ()
    for separator in (*numbered, *_SEPARATORS):
        ends = [match.start() for match in separator.finditer(text, start, stop)]
        pieces = zip([start, *ends], [*ends, stop], strict=True)
        if ends:
            return [(a, b) for a, b in pieces if text[a:b].strip()]
    return [(start, stop)]
