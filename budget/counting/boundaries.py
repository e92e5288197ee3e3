"""Boundaries are where a text can be split so that its pieces encode to the ids of the whole.

A tokenizer finds its added tokens first and encodes what lies between them separately. So the place
just before an added token is safe, if the token is sure to be matched there and takes nothing from
its left. The token stays with the text after it, which keeps that text from looking like the start
of a prompt and leaves the token the spaces that it strips on its right.
"""

import re
from collections.abc import Collection
from itertools import pairwise
from typing import Protocol


class AddedToken(Protocol):
    content: str
    lstrip: bool
    normalized: bool
    single_word: bool


class Boundaries:
    """This splits only before the safe tokens in `sample`, as fewer are quicker to find."""

    def __init__(self, added: Collection[AddedToken] = (), sample: str = "") -> None:
        used = {token.content for token in added if token.content in sample}
        safe = [re.escape(text.encode()) for text in sorted(used) if _is_safe(text, added)]
        self._pattern = re.compile(b"|".join(safe)) if safe else None

    def split(self, text: bytes) -> list[bytes]:
        if self._pattern is None:
            return [text]
        starts = map(re.Match.start, self._pattern.finditer(text, 1))
        return [text[start:end] for start, end in pairwise([0, *starts, len(text)])]


def _is_safe(text: str, added: Collection[AddedToken]) -> bool:
    # A neighbour that strips spaces, or that must be a whole word, would look at this character.
    if not re.match(r"[^\w\s]", text):
        return False
    for token in added:
        other = token.content
        if other.startswith(text) and (token.lstrip or token.normalized or token.single_word):
            return False
        tails = [other[at:] for at in range(1, len(other)) if other[at] == text[0]]
        if any(text.startswith(tail) or tail.startswith(text) for tail in tails):
            return False  # a match that began earlier could run over this token's start
    return True
