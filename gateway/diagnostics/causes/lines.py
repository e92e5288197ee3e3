"""Hashes of a text's lines show which of them changed, and hashes of its sentences which moved."""

import re
from array import array
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from heapq import nsmallest
from itertools import repeat
from typing import Any, Self

from xxhash import xxh3_64_intdigest

from budget.serving import text_of

_MAX_LINES = 4096  # the rest of a text counts as its last line
_MAX_STAMPS, _MAX_STAMP_CHARS = 4, 120
_MIN_SENTENCE_BYTES = 32  # a shorter one recurs by chance
_SAMPLED_SENTENCES = 32
_SENTENCE_ENDS = (b". ", "。".encode())

Messages = Iterable[Mapping[str, Any]]


@dataclass(frozen=True, slots=True)
class Lines:
    hashes: "array[int]"
    sizes: "array[int]"

    @classmethod
    def of(cls, messages: Messages, seed: int) -> Self:
        lines = _text(messages).split(b"\n", _MAX_LINES)
        hashes = array("Q", map(xxh3_64_intdigest, lines, repeat(seed)))
        return cls(hashes, array("I", map(len, lines)))

    @property
    def size_bytes(self) -> int:
        return 200 + 12 * len(self.hashes)

    def stamp_patterns(self, old: Self, messages: Messages) -> tuple[str, ...]:
        """Return regular expressions for the lines that changed, if they are all stamps.

        A stamp is a short line with a number in it, such as a clock or a request id. Its pattern
        matches no line that stayed, and holds only its punctuation, so that no text is given away.
        """
        if len(self.hashes) != len(old.hashes):
            return ()
        changed: list[str] = []
        kept: list[str] = []
        lines = _text(messages).decode().split("\n", _MAX_LINES)
        for line, new, before in zip(lines, self.hashes, old.hashes, strict=True):
            (kept if new == before else changed).append(line.removesuffix("\r"))
        if len(changed) > _MAX_STAMPS or not any(kept) or not all(map(_is_stamp, changed)):
            return ()
        patterns = tuple(dict.fromkeys(map(_pattern, changed)))
        matchers = [re.compile(pattern).match for pattern in patterns]
        return () if any(any(map(matches, kept)) for matches in matchers) else patterns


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


def _sentences(messages: Messages, seed: int) -> dict[int, int]:
    text = _text(messages)
    for end in _SENTENCE_ENDS:
        text = text.replace(end, end + b"\n")
    sentences = (s for s in text.split(b"\n", _MAX_LINES) if len(s) >= _MIN_SENTENCE_BYTES)
    return {xxh3_64_intdigest(sentence, seed): len(sentence) for sentence in sentences}


def _is_stamp(line: str) -> bool:
    return len(line) <= _MAX_STAMP_CHARS and any(map(str.isdigit, line))


def _pattern(line: str) -> str:
    between_words = (re.escape(gap).replace("\\ ", " ") for gap in re.split(r"\w+", line))
    return "^" + r"\w+".join(between_words) + "$"
