"""Finds the tagged and fenced blocks in a user's text."""

import re

_OPENING = re.compile(r"[ \t]*(?:<([A-Za-z][\w:.-]{0,63})(?: [^<>\n]{0,512})?>|(`{3,}|~{3,}))")
_LINE_OPENING = re.compile("\n" + _OPENING.pattern)
_SPACE = re.compile(r"[\s\ufeff]*")
# Each block that is never closed costs a scan of the rest of the text.
_MAX_UNCLOSED = 8


def split_blocks(text: str) -> list[tuple[int, int, bool]]:
    """`(start, stop, is_block)` pieces that cover the text. Neighbouring blocks are one piece.

    A block opens a line or follows another block. One that is never closed is prose.
    """
    pieces: list[tuple[int, int, bool]] = []
    done = unclosed = 0
    after_space = _skip_space(text, 0)
    match = _OPENING.match(text, after_space) or _LINE_OPENING.search(text)
    while match and unclosed < _MAX_UNCLOSED:
        stop, balanced = _block_end(text, match)
        unclosed += not balanced
        if stop < 0:
            match = _LINE_OPENING.search(text, match.end())
            continue
        if match.start() > after_space:
            pieces.append((done, match.start() + 1, False))
            done = match.start() + 1
        elif pieces:
            done = pieces.pop()[0]
        after_space = _skip_space(text, stop)
        pieces.append((done, after_space if after_space == len(text) else stop, True))
        done = pieces[-1][1]
        match = _OPENING.match(text, after_space) or _LINE_OPENING.search(text, stop)
    if done < len(text) or not pieces:
        pieces.append((done, len(text), False))
    return pieces


def _skip_space(text: str, start: int) -> int:
    match = _SPACE.match(text, start)
    return match.end() if match else start


def _block_end(text: str, opening: re.Match[str]) -> tuple[int, bool]:
    """Where the block ends, or -1, and whether its tags or fences all pair up."""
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
