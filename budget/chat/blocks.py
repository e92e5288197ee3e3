"""A block is a tagged or fenced part of a text."""

import re
from typing import NamedTuple

from budget.scanning import skip

_OPENING = re.compile(r"[ \t]*(?:<([A-Za-z][\w:.-]{0,63})(?: [^<>\n]{0,512})?>|(`{3,}|~{3,}))")
_LINE_OPENING = re.compile("\n" + _OPENING.pattern)
# Each block that is never closed costs a scan of the rest of the text.
_MAX_UNCLOSED = 8

FENCE = "```"


class Piece(NamedTuple):
    start: int
    stop: int
    tag: str = ""
    """A block has its tag's name or `FENCE` here, and prose has nothing."""


def split_blocks(text: str) -> list[Piece]:
    """Returns pieces that cover the text. White space alone is never one.

    A block opens a line or follows another block. One that is never closed is prose.
    """
    pieces: list[Piece] = []
    done = unclosed = 0
    after_space = skip(text, 0)
    match = _OPENING.match(text, after_space) or _LINE_OPENING.search(text)
    while match and unclosed < _MAX_UNCLOSED:
        stop, balanced = _block_end(text, match)
        unclosed += not balanced
        if stop < 0:
            match = _LINE_OPENING.search(text, match.end())
            continue
        if match.start() > after_space:
            pieces.append(Piece(done, done := match.start() + 1))
        after_space = skip(text, stop)
        end = after_space if after_space == len(text) else stop
        pieces.append(Piece(done, done := end, match[1] or FENCE))
        match = _OPENING.match(text, after_space) or _LINE_OPENING.search(text, stop)
    if done < len(text) or not pieces:
        pieces.append(Piece(done, len(text)))
    return pieces


def _block_end(text: str, opening: re.Match[str]) -> tuple[int, bool]:
    """Returns where the block ends, or -1, and whether its tags or fences all pair up."""
    tag, fence = opening.groups()
    closing = f"</{tag}>" if tag else f"\n{fence}"
    scanned, first, depth = opening.end(), -1, 1
    while (found := text.find(closing, scanned)) >= 0:
        if tag:
            depth += text.count(f"<{tag}>", scanned, found) + text.count(f"<{tag} ", scanned, found)
        scanned = found + len(closing)
        first = scanned if first < 0 else first
        if (depth := depth - 1) == 0:
            return scanned, True
    return first, False
