"""A record's notes are its calls' failures, and the identifiers that its allowance has room for."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from budget.cutting import wording
from budget.cutting.failures import failure
from budget.cutting.identifiers import MAX_SCANNED_CHARS, identifiers

# Text beyond this much for each token of the allowance is too old to win a place.
_CHARS_READ_PER_TOKEN = 400
_LEAST_CHARS_READ = 1 << 17
_HALF_WEIGHT_AGE_TURNS = 8
_OWN_WORDS_WEIGHT = 3
_MAX_MISSES = 32


class CutText(NamedTuple):
    """A text that was cut carries the number of the record that replaces it."""

    record: int
    age_turns: int
    by_model: bool
    is_result: bool
    text: str


def write_notes(
    sources: Sequence[CutText], kept_text: str, allowance_tokens: int, count: Callable[[str], int]
) -> dict[int, str]:
    """Returns the notes of each record that has any. Failures come first, and are always noted."""
    failures: dict[int, list[str]] = defaultdict(list)
    for source in sources:
        if source.is_result and (cause := failure(source.text)):
            failures[source.record].append(cause)
    notes = {r: wording.failure_note(len(causes), causes[-1]) for r, causes in failures.items()}
    left = allowance_tokens - sum(map(count, notes.values()))
    kept_text = "\n".join([kept_text, *notes.values()])
    for record, names in _choose(sources, kept_text, left, count).items():
        notes[record] = notes.get(record, "") + wording.MENTIONED + ", ".join(names)
    return notes


def _choose(
    sources: Sequence[CutText], kept_text: str, allowance_tokens: int, count: Callable[[str], int]
) -> dict[int, list[str]]:
    """Returns the identifiers for each record. None appears twice, or in the text that stays."""
    scores, locations = _score(sources, allowance_tokens)
    chosen: dict[int, list[str]] = defaultdict(list)
    left, misses = allowance_tokens, 0
    for name in sorted(
        scores, key=lambda name: -scores[name] / (8 + len(name.encode(errors="replace"))) ** 0.5
    ):
        if _mentions(kept_text, name.strip("“”")):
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
    return {record: sorted(names, key=locations.__getitem__) for record, names in chosen.items()}


def _score(
    sources: Sequence[CutText], allowance_tokens: int
) -> tuple[dict[str, float], dict[str, tuple[int, int]]]:
    """Returns how likely each identifier is to be needed, and its record and position there.

    Each mention counts: more if it is recent, if the model itself wrote it, and if it is one of
    few, as on a receipt, rather than one of many, as in a listing.
    """
    scores: dict[str, float] = defaultdict(float)
    locations: dict[str, tuple[int, int]] = {}
    unread_chars = max(allowance_tokens * _CHARS_READ_PER_TOKEN, _LEAST_CHARS_READ)
    place = 0
    for source in reversed(sources):
        if unread_chars <= 0:
            break
        unread_chars -= min(len(source.text), MAX_SCANNED_CHARS)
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
