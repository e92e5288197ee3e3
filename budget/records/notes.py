"""A record's notes are the excerpts and the identifiers that the allowance has room for."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count, islice, repeat
from typing import NamedTuple

from budget.prose import holds_prose, is_prose, parsed, strings
from budget.records import wording
from budget.records.excerpts import excerpt, form
from budget.records.identifiers import (
    MAX_SCANNED_CHARS,
    argument_identifiers,
    identifiers,
    prose_identifiers,
)
from budget.spans import Kind, Span
from budget.texts import Texts

SHORT_RESULT_TOKENS = 96
"""A result up to this size costs little more than its record, so it is never cleared."""

# Text beyond this much for each token of the allowance is too old to win a place.
_CHARS_READ_PER_TOKEN = 400
_LEAST_CHARS_READ = 1 << 17
_MAX_EXCERPTS_READ = 2048
_HALF_WEIGHT_AGE_TURNS = 8
_OWN_WORDS_WEIGHT = 3
_MAX_MISSES = 32
_MAX_SUBJECT_CHARS = 60
# The excerpts of each priority stop at this share of the allowance: decisions and flagged errors,
# other failures and short sentences, other short results, and the first lines of long ones.
_EXCERPT_SHARES = (0.8, 0.4, 0.25, 0.2)
_BY_MODEL = (Kind.REASONING, Kind.REPLY, Kind.TOOL_CALL)
_RESULTS = (Kind.TOOL_RESULT, Kind.DECISION)
_FINDERS = {
    Kind.TOOL_CALL: argument_identifiers,
    **dict.fromkeys((Kind.REPLY, Kind.USER_TEXT, Kind.REASONING), prose_identifiers),
}
_NAME = re.compile(r"[\w./@+-]+", re.ASCII)
_SPACES_BETWEEN_NAMES = bytes(byte if _NAME.match(chr(byte)) else ord(" ") for byte in range(256))
_AFTER_JOINT = re.compile(r"[./@+-](?=([^ ]*))")
_MAX_JOINED_CHARS = 200
_WORD = re.compile(r"\w+", re.ASCII)


class CutText(NamedTuple):
    """A text that was cut, with the number of the record that replaces it."""

    record: int
    age_turns: int
    span: Span
    text: str
    is_folded: bool


@dataclass(slots=True)
class _Quote:
    source: CutText
    text: str
    priority: int
    times: int = 1


class _Allowance:
    """An allowance adds items to the records' lists for as long as their tokens fit."""

    def __init__(self, tokens: int, texts: Texts) -> None:
        self._used_tokens = 0
        self._tokens, self._count = tokens, texts.count
        self._opened: set[tuple[int, str]] = set()

    def take(self, record: int, heading: str, item: str, share: float = 1) -> bool:
        tokens = self._count(f" {item}") + (heading == wording.OUTPUT)
        tokens += 0 if (record, heading) in self._opened else self._count(heading)
        if self._used_tokens + tokens > self._tokens * share:
            return False
        self._used_tokens += tokens
        self._opened.add((record, heading))
        return True


def write_notes(
    sources: Sequence[CutText], visible: Sequence[str], allowance_tokens: int, texts: Texts
) -> dict[int, str]:
    """Returns the notes of each record that has any. `visible` is the text that stays."""
    allowance = _Allowance(allowance_tokens, texts)
    said = _choose_excerpts(sources, allowance)
    notes = {record: wording.OUTPUT + ", ".join(items) + "." for record, items in said.items()}
    ranked = _ranked_identifiers(sources, allowance_tokens, texts)
    mentioned = _choose_identifiers(ranked, "\n".join([*visible, *notes.values()]), allowance)
    for record, names in mentioned.items():
        notes[record] = notes.get(record, "") + wording.MENTIONED + " ".join(names)
    return notes


def _choose_excerpts(sources: Sequence[CutText], allowance: _Allowance) -> dict[int, list[str]]:
    """Returns each record's excerpts, oldest first. The rare and the recent win a place."""
    chosen = []
    for quote in sorted(_quotes(sources), key=lambda quote: (quote.priority, quote.times)):
        source = quote.source
        subject = _subject(source, quote.text) if quote.priority < 3 else ""
        item = wording.excerpt(quote.text, quote.times, subject)
        if allowance.take(source.record, wording.OUTPUT, item, _EXCERPT_SHARES[quote.priority]):
            chosen.append((-source.age_turns, source.record, item))
    said = defaultdict(list)
    for _, record, item in sorted(chosen):
        said[record].append(item)
    return said


def _quotes(sources: Sequence[CutText]) -> list[_Quote]:
    """Returns the results' excerpts, newest first. Those of one form and record count as one."""
    quotes: dict[tuple[int, str], _Quote] = {}
    results = (source for source in reversed(sources) if source.span.kind in _RESULTS)
    for source in islice(results, _MAX_EXCERPTS_READ):
        span = source.span
        is_decision = span.kind is Kind.DECISION
        is_whole = is_decision or span.tokens <= SHORT_RESULT_TOKENS
        text, may_be_failure = excerpt(source.text, is_whole=is_whole, is_error=span.is_error)
        if not text:
            continue
        shape = text if is_decision or may_be_failure else form(text)
        if alike := quotes.get((source.record, shape)):
            alike.times += 1
        else:
            is_notable = may_be_failure or (
                is_whole and (is_prose(shape) or holds_prose(source.text))
            )
            priority = (is_decision or span.is_error, is_notable, is_whole, True).index(True)
            quotes[source.record, shape] = _Quote(source, text, priority)
    return list(quotes.values())


def _subject(source: CutText, quoted: str) -> str:
    """Returns what a folded call was about: its first argument, or the end of a long path."""
    first = next(strings(parsed(source.span.arguments)), "") if source.is_folded else ""
    if len(first) > _MAX_SUBJECT_CHARS and " " not in first:
        first = first.rpartition("/")[2]
    is_useful = len(first) <= _MAX_SUBJECT_CHARS and "\n" not in first and first not in quoted
    return f"`{first}`" if is_useful else ""


def _choose_identifiers(
    ranked: Iterator[tuple[str, int, int]], visible: str, allowance: _Allowance
) -> dict[int, list[str]]:
    """Returns each record's identifiers. None appears twice, or in the text that stays."""
    names, misses = _names_in(visible), 0
    chosen: dict[int, list[tuple[int, str]]] = defaultdict(list)
    for name, record, position in ranked:
        if name in names if _NAME.fullmatch(name) else name.strip("“”") in visible:
            continue
        if allowance.take(record, wording.MENTIONED, name):
            chosen[record].append((position, name))
            names |= _names_in(name)
        elif (misses := misses + 1) == _MAX_MISSES:
            break
    # In their first order, which keeps the fields of one item side by side.
    return {record: [name for _, name in sorted(found)] for record, found in chosen.items()}


def _names_in(text: str) -> set[str]:
    """Returns a text's joined words, and each one's parts, beginnings and ends."""
    names = set(text.encode("ascii", "replace").translate(_SPACES_BETWEEN_NAMES).decode().split())
    joined = " ".join([n for n in names if len(n) <= _MAX_JOINED_CHARS and not n.isalnum()])
    names.update(_WORD.findall(joined), _AFTER_JOINT.findall(joined))
    names.update([end[::-1] for end in set(_AFTER_JOINT.findall(joined[::-1]))])
    return names


def _ranked_identifiers(
    sources: Sequence[CutText], allowance_tokens: int, texts: Texts
) -> Iterator[tuple[str, int, int]]:
    """Yields each identifier with its record and its position, the most useful for its size first.

    Each mention counts: more if it is recent, if the model itself wrote it, and if it is one of
    few, as on a receipt, rather than one of many, as in a listing.
    """
    scores: dict[str, float] = defaultdict(float)
    records: dict[str, int] = {}
    positions: dict[str, int] = {}
    position = 0
    unread_chars = max(allowance_tokens * _CHARS_READ_PER_TOKEN, _LEAST_CHARS_READ)
    for record, age_turns, span, text, _ in reversed(sources):
        if unread_chars <= 0:
            break
        unread_chars -= min(len(text), MAX_SCANNED_CHARS)
        found = texts.cached(_FINDERS.get(span.kind, identifiers), text)
        recency = 1 / (1 + age_turns / _HALF_WEIGHT_AGE_TURNS)
        weight = recency * (_OWN_WORDS_WEIGHT if span.kind in _BY_MODEL else 1)
        weight /= (4 + len(found)) ** 0.5
        position -= len(found)
        for name, likelihood in found.items():
            scores[name] += weight * likelihood
        # The call or result that first brought it up says most about what it is.
        records.update(zip(found, repeat(record)))
        positions.update(zip(found, count(position)))
    for name in sorted(scores, key=lambda name: -scores[name] / (8 + _bytes(name)) ** 0.5):
        yield name, records[name], positions[name]


def _bytes(name: str) -> int:
    return len(name.encode(errors="replace"))
