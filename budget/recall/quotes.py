"""The recall block quotes earlier text word for word. No quote can close it or pose as another."""

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

TAG = "earlier_messages"
OPENING = f"<{TAG}>\nQuotes from earlier in this conversation. Later messages may supersede them."
CLOSING = f"\n</{TAG}>\n\n"
_MARKUP = re.compile(
    rf"(?P<ours><\s*/?\s*{TAG}|\[\s*\w+[\s,]+turn\s*\d)|</?\|?[^\s<>]{{1,40}}>|\[/?[A-Z_]{{3,24}}\]",
    re.IGNORECASE,
)


class Quote(NamedTuple):
    speaker: str
    turn: int
    text: str


def attribution(speaker: str, turn: int) -> str:
    return f"\n[{speaker}, turn {turn}] "


def block(quotes: Iterable[Quote], count: Callable[[str], int]) -> str:
    def escape(found: re.Match[str]) -> str:
        # Markup that is a single token is one of the model's control tokens.
        markup = found[0]
        return f"{markup[0]}\\{markup[1:]}" if found["ours"] or count(markup) == 1 else markup

    lines = (attribution(q.speaker, q.turn) + _MARKUP.sub(escape, q.text.strip()) for q in quotes)
    return OPENING + "".join(lines) + CLOSING
