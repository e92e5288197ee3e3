"""The search ranks the passages of earlier messages against a question, and picks the cut ones."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from budget.bm25 import Segment, passage_ranges, scores
from budget.cutting import wording
from budget.cutting.plan import Plan, RecallSlot
from budget.cutting.spans import Span
from budget.memo import Memo
from budget.prompt import TokenCounter
from budget.recall import quotes

_PASSAGE_TOKENS = 120
_SEGMENT_CHARS = 1 << 16
# An answer often shares no word with the question, and stands beside a passage that does.
_NEIGHBOUR_SHARE = 0.4
_LEAST_SHARE_OF_BEST = 0.2
_RARE_SHARE = 0.1
_MAX_MISFITS = 8
_REASONING_TAG = re.compile(
    r"[<\[◁](/?)(?:\w{1,16}:)?(?:think|thinking|thought|reasoning|scratchpad)[>\]▷]", re.IGNORECASE
)


class Recalled(NamedTuple):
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


def recall(plan: Plan, slot: RecallSlot, counter: TokenCounter, indexes: Memo) -> Recalled | None:
    """Returns the block for one question, or None if nothing that was cut matches it."""
    # Nothing after the last step has been cut, so the indexes change only at steps.
    end_turn = min(slot.turn, plan.last_step_turn + 1)
    spans = plan.quotable[: bisect_left(plan.quotable, end_turn, key=lambda span: span.turn)]
    texts = [span.text for span in spans]
    offsets, found = [], []
    for group in _segments(texts):
        found.append(indexes.get(counter, "recall", texts[group], partial(_Passages, spans[group])))
        offsets.append(group.start)
    question = " ".join(span.text for span in slot.question)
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
    rows = (row.tolist() for row in ranges[ranked])
    candidates = ((spans[place], start, stop) for place, start, stop in rows)
    chosen = _choose(plan, candidates, slot.tokens, counter)
    if not chosen:
        return None
    block = quotes.block(_in_order(chosen), counter.count)
    return Recalled(block, len(chosen), counter.count(block))


def _segments(texts: list[str]) -> Iterator[slice]:
    """Divides the texts so that a longer history changes only the last group."""
    chars_before, start = [0, *accumulate(map(len, texts))], 0
    while start < len(texts):
        stop = bisect_left(chars_before, chars_before[start] + _SEGMENT_CHARS)
        yield slice(start, start := stop)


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
    plan: Plan, ranked: Iterator[tuple[Span, int, int]], tokens: int, counter: TokenCounter
) -> list[tuple[Span, int, int]]:
    left = tokens - counter.count(quotes.OPENING + quotes.CLOSING)
    line_tokens = counter.count(quotes.attribution("assistant", plan.last_step_turn))
    chosen, misfits = {}, 0
    for span, start, stop in ranked:
        if not plan.is_cut(span) or (text := span.text[start:stop]) in chosen:
            continue
        is_whole = len(text) == len(span.text) and span.tokens
        cost = line_tokens + (span.tokens if is_whole else counter.count(text))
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
