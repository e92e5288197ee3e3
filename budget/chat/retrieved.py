"""Retrieved text is told from the rest of a message by its tags or its tool."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from budget.scanning import skip
from budget.spans import Kind, Span


class RetrievalMarkers(NamedTuple):
    """Retrieval markers are the tool names and tags that the config declares as retrieved text."""

    tools: frozenset[str]
    tags: tuple[str, ...]


def split_tagged(span: Span, tags: tuple[str, ...], count: Callable[[str], int]) -> list[Span]:
    """Splits a span into pieces, of which those inside one of the tags are passages."""
    text, done = span.text, 0
    pieces = []
    for start, stop in sorted(block for tag in tags for block in _blocks(text, tag)):
        if start < done:
            continue
        if skip(text, done) < start:
            pieces.append((span.kind, done, start))
            done = start
        pieces.append((Kind.PASSAGE, done, done := skip(text, stop)))
    if not pieces:
        return [span]
    if done < len(text):
        pieces.append((span.kind, done, len(text)))
    return [
        Span(kind, span.turn, (*span.address[:2], start), text[start:stop], count(text[start:stop]))
        for kind, start, stop in pieces
    ]


def without_tagged(text: str, tags: tuple[str, ...]) -> str:
    for tag in tags:
        edges = [0, *(edge for block in _blocks(text, tag) for edge in block), len(text)]
        text = " ".join(text[a:b] for a, b in zip(edges[::2], edges[1::2], strict=True))
    return text


def is_tagged(text: str, tags: tuple[str, ...]) -> bool:
    text = text.strip()
    return any(text.startswith(f"<{tag}") and text.endswith(f"</{tag}>") for tag in tags)


def number_siblings(spans: list[Span]) -> None:
    """Numbers adjacent passages by their order, since clients put the best first."""
    passages = [span for span in spans if span.kind is Kind.PASSAGE]
    if len(passages) > 1:
        for place, span in enumerate(passages):
            span.place = place


def _blocks(text: str, tag: str) -> Iterator[tuple[int, int]]:
    """Yields each element's range. Prose may name the tag too, so the nearest opening counts."""
    closing, done = f"</{tag}>", 0
    while (end := text.find(closing, done)) >= 0:
        start = max(text.rfind(f"<{tag}>", done, end), text.rfind(f"<{tag} ", done, end))
        done = end + len(closing)
        if start >= 0 and skip(text, text.find(">", start) + 1) < end:
            yield start, done
