"""Hashes of a text's sentences show which of them changed, and which moved."""

import re
from array import array
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from heapq import nsmallest
from itertools import repeat
from typing import Any, Self

from xxhash import xxh3_64_intdigest

from budget.serving import text_of
from gateway.diagnostics.causes import stamps
from gateway.diagnostics.causes.changes import Change, RequestPart
from gateway.request.repairs import ONLY_GROUP

_MAX_SENTENCES = 4096  # the rest of a text counts as its last sentence
_MAX_STAMPS = 4
_MIN_SENTENCE_BYTES = 32  # a shorter one recurs by chance
_SAMPLED_SENTENCES = 32
_SENTENCE_ENDS = (b". ", "。".encode())
_MARK = b"\xff"  # UTF-8 never has it
_NAMES = {RequestPart.SYSTEM: "the system prompt", RequestPart.TASK: "the task"}

DIGITS = b"0123456789"
Messages = Iterable[Mapping[str, Any]]


@dataclass(frozen=True, slots=True)
class Lines:
    """A text's lines, as the hash and size of each sentence in them."""

    hashes: "array[int]"
    sizes: "array[int]"

    @classmethod
    def of(cls, messages: Messages, seed: int) -> Self:
        sentences = _split(messages)
        hashes = array("Q", map(xxh3_64_intdigest, sentences, repeat(seed)))
        return cls(hashes, array("I", map(len, sentences)))

    @property
    def size_bytes(self) -> int:
        return 200 + 12 * len(self.hashes)

    def change_from(self, old: Self, messages: Messages, part: RequestPart) -> Change:
        """Say which line changed first, and if only stamps did. `messages` have this text."""
        sentences = [sentence.replace(_MARK, b"").decode() for sentence in _split(messages)]
        pairs = enumerate(zip(self.hashes, old.hashes, strict=False))
        changed = [place for place, (new, before) in pairs if new != before]
        first = changed[0] if changed else min(len(self.hashes), len(old.hashes))
        line = 1 + "".join([*sentences, "\n"][: first + 1]).count("\n")
        where = f"line {line} of {_NAMES[part]}"
        if len(self.hashes) != len(old.hashes) or len(changed) > _MAX_STAMPS:
            return Change(part, where)
        if not all(stamps.is_stamp(sentences[place].strip()) for place in changed):
            return Change(part, where)
        return Change(part, where, is_stamp=True, patterns=_patterns(sentences, changed))


def _patterns(sentences: list[str], changed: list[int]) -> tuple[str, ...]:
    """Return a repair's pattern for each changed sentence, or none if they could move more."""
    texts = [sentence.strip("\r\n") for sentence in sentences]
    kept = [text for place, text in enumerate(texts) if text and place not in changed]
    patterns = []
    for place in changed:
        stamp, pattern = texts[place], stamps.pattern(texts[place])
        if not stamps.is_distinctive(stamp) or not (kept or stamps.is_bare(stamp)):
            return ()
        if any(map(re.compile(pattern).fullmatch, kept)):
            return ()
        starts_line = place == 0 or sentences[place].startswith("\n")
        ends_line = place + 1 == len(sentences) or sentences[place + 1].startswith("\n")
        if not (starts_line and ends_line):
            pattern = f"(?P<{ONLY_GROUP}>{pattern})"
        start = "^" if starts_line else r"(?:^|\. |\u3002)"
        patterns.append(start + pattern + ("$" if ends_line else ""))
    return tuple(dict.fromkeys(patterns))


def outline(messages: Messages, seed: int) -> tuple[int, int]:
    """Return a text's number of lines, and the hash of its longest line without the digits."""
    lines = _text(messages).split(b"\n", _MAX_SENTENCES)
    return len(lines), xxh3_64_intdigest(max(lines, key=len).translate(None, DIGITS), seed)


def sample_sentences(messages: Messages, seed: int) -> "array[int]":
    """Return the smallest hashes of a text's sentences, which equal texts have in common."""
    return array("Q", nsmallest(_SAMPLED_SENTENCES, _sentences(messages, seed)))


def repeated_bytes(messages: Messages, sample: "array[int]", seed: int) -> int:
    """Estimate how much of a text stood in the one that `sample` was taken from."""
    sizes = _sentences(messages, seed)
    is_whole = len(sample) < _SAMPLED_SENTENCES
    comparable = sum(size for digest, size in sizes.items() if is_whole or digest <= sample[-1])
    common = sum(sizes.get(digest, 0) for digest in sample)
    return common and sum(sizes.values()) * common // comparable


def _text(messages: Messages) -> bytes:
    return "\n".join(map(text_of, messages)).encode(errors="replace")


def _split(messages: Messages) -> list[bytes]:
    """Return a text's sentences. Each line but the first starts one, with its line break."""
    text = _text(messages).replace(b"\n", _MARK + b"\n")
    for end in _SENTENCE_ENDS:
        text = text.replace(end, end + _MARK)
    return text.split(_MARK, _MAX_SENTENCES)


def _sentences(messages: Messages, seed: int) -> dict[int, int]:
    sentences = (sentence.removeprefix(b"\n") for sentence in _split(messages))
    return {xxh3_64_intdigest(s, seed): len(s) for s in sentences if len(s) >= _MIN_SENTENCE_BYTES}
