"""The search ranks the passages of earlier messages against a question, and picks the cut ones."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import accumulate, chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from budget.bm25 import Segment, passage_ranges, scores
from budget.cutting.recall_rooms import RecallRoom
from budget.cutting.state import CutState
from budget.recall import quotes
from budget.records import wording
from budget.spans import Span

_PASSAGE_TOKENS = 120
_SEGMENT_CHARS = 1 << 16
# An answer often shares no word with the question, and stands beside a passage that does.
_NEIGHBOUR_SHARE = 0.4
_LEAST_SHARE_OF_BEST = 0.2
_RARE_SHARE = 0.1
_MAX_MISFITS = 8
# A correction seldom repeats the words of what it corrects, and follows within a few turns.
_FOLLOWED_MATCHES, _FOLLOWING_MESSAGES, _MAX_FOLLOWING_PASSAGES = 3, 16, 64
_REASONING_TAG = re.compile(
    r"[<\[◁](/?)(?:\w{1,16}:)?(?:think|thinking|thought|reasoning|scratchpad)[>\]▷]", re.IGNORECASE
)

_Rows = NDArray[np.int32]


class Recalled(NamedTuple):
    question: Span
    """The block stands before this span."""
    block: str
    passages: int
    tokens: int


class _Passages:
    """An index of consecutive messages. Each row of `ranges` is a message, a start and a stop."""

    def __init__(self, spans: Sequence[Span]) -> None:
        ranges = [(place, *found) for place, span in enumerate(spans) for found in _ranges(span)]
        self.ranges = np.array(ranges, np.int32).reshape(-1, 3)
        self.segment = Segment([spans[place].text[start:stop] for place, start, stop in ranges])

    def __sizeof__(self) -> int:
        return self.ranges.nbytes + self.segment.bytes


def recall(state: CutState, room: RecallRoom) -> Recalled | None:
    """Returns the block for one question, or None if nothing that was cut matches it."""
    # Nothing after the last step has been cut, so the indexes change only at steps.
    last_part = room.question[-1].address[:2]
    asked = [s for s in room.question if s.address[:2] == last_part or _is_whole(state, s)]
    end = min((asked[0].turn, asked[0].address), (state.last_step_turn + 1, ()))
    spans = state.quotable[: bisect_left(state.quotable, end, key=lambda s: (s.turn, s.address))]
    texts = [span.text for span in spans]
    offsets, found = [], []
    for group in _segments(texts):
        found.append(state.texts.memoized("recall", texts[group], partial(_Passages, spans[group])))
        offsets.append(group.start)
    question = " ".join(span.text for span in asked)
    own = scores([passages.segment for passages in found], question, _RARE_SHARE)
    if not own.any():
        return None
    padded = np.pad(own, 1)
    total = own + _NEIGHBOUR_SHARE * np.maximum(padded[:-2], padded[2:])
    matches = np.flatnonzero(total >= total.max() * _LEAST_SHARE_OF_BEST)
    ranked = matches[np.lexsort((-matches, -total[matches]))]  # among equals, the latest first
    ranges = np.concatenate(
        [np.add(p.ranges, (at, 0, 0)) for p, at in zip(found, offsets, strict=True)]
    )

    def passages(rows: Iterable[_Rows]) -> Iterator[tuple[Span, int, int]]:
        return ((spans[row[0]], int(row[1]), int(row[2])) for row in rows)

    def is_cut(passage: tuple[Span, int, int]) -> bool:
        return not _is_whole(state, passage[0])

    # A quoted fact must not stand nearer to the question than its correction, cut or not.
    quotes_best = any(map(is_cut, passages(ranges[ranked[:_FOLLOWED_MATCHES]])))
    following = passages(_following(spans, ranges, ranked[:_FOLLOWED_MATCHES]))
    following = (p for p in following if is_cut(p) or (quotes_best and p[0].speaker == "user"))
    candidates = chain(filter(is_cut, passages(ranges[ranked])), following)
    if not (chosen := _choose(state, candidates, room.tokens)):
        return None
    block = quotes.block(_in_order(chosen), state.texts.count)
    return Recalled(asked[0], block, len(chosen), state.texts.count(block))


def _following(spans: list[Span], ranges: _Rows, best: Iterable[int]) -> Iterator[_Rows]:
    """Yields the passages of the messages that followed the best matches, the shortest first."""
    following: set[int] = set()
    for match in best:
        stop = ranges[:, 0].searchsorted(ranges[match][0] + _FOLLOWING_MESSAGES, "right")
        following.update(range(match + 1, min(stop, match + _MAX_FOLLOWING_PASSAGES)))

    def order(row: int) -> tuple[bool, int, int]:
        span = spans[ranges[row][0]]
        return span.speaker != "user", span.tokens, -row  # it is the user who corrects a fact

    return (ranges[row] for row in sorted(following, key=order))


def _is_whole(state: CutState, span: Span) -> bool:
    return not (state.is_gone(span) or span in state.shrunk)


def _segments(texts: list[str]) -> Iterator[slice]:
    """Divides the texts so that a longer history changes only the last group."""
    chars_before, start = [0, *accumulate(map(len, texts))], 0
    while start < len(texts):
        stop = bisect_left(chars_before, chars_before[start] + _SEGMENT_CHARS)
        yield slice(start, stop)
        start = stop


def _ranges(span: Span) -> Iterator[tuple[int, int]]:
    """Yields a span's passages. They leave out reasoning, and the gateway's own questions."""
    text = span.text
    start, stop = 0, len(text)
    if span.speaker == "assistant":
        if text.lstrip().startswith(wording.ASKING):
            return
        for tag in _REASONING_TAG.finditer(text):
            start, stop = (tag.end(), len(text)) if tag[1] else (start, min(stop, tag.start()))
    chars = _PASSAGE_TOKENS * len(text) // max(1, span.tokens)
    yield from passage_ranges(text, max(_PASSAGE_TOKENS // 2, chars), start, stop)


def _choose(
    state: CutState, ranked: Iterator[tuple[Span, int, int]], tokens: int
) -> list[tuple[Span, int, int]]:
    count = state.texts.count
    left = tokens - count(quotes.OPENING + quotes.CLOSING)
    line_tokens = count(quotes.attribution("assistant", state.last_step_turn))
    chosen, misfits = {}, 0
    for span, start, stop in ranked:
        if (text := span.text[start:stop]) in chosen:
            continue
        is_whole = len(text) == len(span.text) and span.tokens
        cost = line_tokens + (span.tokens if is_whole else count(text))
        if cost <= left:
            left -= cost
            chosen[text] = (span, start, stop)
        elif (misfits := misfits + 1) == _MAX_MISFITS:
            break
    return list(chosen.values())


def _in_order(chosen: list[tuple[Span, int, int]]) -> Iterator[quotes.Quote]:
    """Yields quotes in the order in which they were said. Passages that touch become one."""
    merged: list[tuple[Span, int, int]] = []
    for span, start, stop in sorted(chosen, key=lambda item: (item[0].address, item[1])):
        if merged and merged[-1][0] is span and merged[-1][2] == start:
            start = merged.pop()[1]
        merged.append((span, start, stop))
    for span, start, stop in merged:
        yield quotes.Quote(span.speaker, span.turn, span.text[start:stop])
