"""A span is divided into pieces when they are to be of different kinds."""

from collections.abc import Callable, Iterable, Iterator
from itertools import groupby

from budget.spans import Kind, Span, Turn

Range = tuple[Kind, int, int]


def divide(span: Span, ranges: Iterable[Range], count: Callable[[str], int]) -> list[Span]:
    """Returns a span for each range of the text. One range alone only changes the span's kind."""
    ranges = list(ranges)
    if len(ranges) == 1:
        span.kind = ranges[0][0]
        return [span]
    message, part, offset = span.address
    pieces = []
    for kind, start, stop in ranges:
        text, address = span.text[start:stop], (message, part, offset + start)
        pieces.append(piece := Span(kind, span.turn, address, text, count(text), tool=span.tool))
        piece.speaker, piece.joinable = span.speaker, span.joinable
        piece.arguments, piece.is_error = span.arguments, span.is_error
    pieces[0].markup_tokens = span.markup_tokens
    return pieces


def joined(ranges: Iterable[Range], kinds: Iterable[Kind]) -> Iterator[Range]:
    """Joins neighbouring ranges that are of the same one of these kinds."""
    for kind, group in groupby(ranges, lambda item: item[0]):
        alike = list(group)
        yield from [(kind, alike[0][1], alike[-1][2])] if kind in kinds else alike


def by_message(turn: Turn) -> list[list[Span]]:
    return [list(spans) for _, spans in groupby(turn.spans, lambda span: span.address[0])]


def charge_markup(message: list[Span], kinds: Iterable[Kind]) -> None:
    """Moves a message's markup to its first span of these kinds, which outlasts the others."""
    markup_tokens = sum(span.markup_tokens for span in message)
    for span in message:
        span.markup_tokens = 0
    next((s for s in message if s.kind in kinds), message[0]).markup_tokens = markup_tokens
