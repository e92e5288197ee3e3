"""An edit is seen if the text that it replaces, as far as the history had it, is in the prompt.

Edits are recognised by their form, and never by a tool's name. The cut shares no code with this,
so it cannot mark its own work.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

from budget.serving import Message, text_of
from gateway.offline.facts import arguments_of, decoded, nested

Edit = frozenset[str]
"""The replaced text's lines, and its pairs of neighbouring lines, without margins."""

_MIN_CHARS = 8  # a shorter text stands anywhere by chance
_OLD_KEY = re.compile(r"(old|original|search|find)([_-]?(str|string|text|content|code))?", re.I)
_NEW_KEY = re.compile(r"new|replace|updated", re.I)
_SEARCH_LINE = r"[<-]{3,9} SEARCH\b"
_SEARCH_BLOCK = re.compile(rf"^{_SEARCH_LINE}.*\n((?:(?!{_SEARCH_LINE}).*\n)*?)=======", re.M)
_HUNK = re.compile(r"^(?:@@|\*\*\* Update File:).*\n((?:(?!--- \S)[ +-].*\n?|\r?\n)+)", re.M)
# A line number, with or without the path that a search prints, and then a diff's sign.
_MARGIN = re.compile(r"\s*(?:(?:[\w./-]{1,200}\.\w{1,9}[:-])?L?\d+(?:[\t→:|-]| \|))?[\s+-]*")


def edits_made(messages: Sequence[Message], reply: Message) -> list[Edit]:
    """Return the reply's edits of text that stood in the messages."""
    replaced = list(_replaced_texts(reply))
    history = _readable(messages) if replaced else ""
    edits = (frozenset(part for part in _parts(text) if part in history) for text in replaced)
    return list(filter(None, edits))


def count_seen(edits: Sequence[Edit], forwarded: Sequence[Message]) -> int:
    prompt = _readable(forwarded) if edits else ""
    return sum(all(part in prompt for part in edit) for edit in edits)


def _replaced_texts(reply: Message) -> Iterator[str]:
    """Yield each argument that has a replacement beside it, search block, and hunk of a patch."""
    for value in nested([text_of(reply), *arguments_of(reply)]):
        if isinstance(value, dict) and any(map(_NEW_KEY.match, value)):
            olds = (value[key] for key in value if _OLD_KEY.fullmatch(key))
            yield from (old for old in olds if isinstance(old, str))
        elif isinstance(value, str):
            yield from _SEARCH_BLOCK.findall(value)
            for hunk in _HUNK.findall(value):
                yield "\n".join(line[1:] for line in hunk.split("\n") if not line.startswith("+"))


def _parts(text: str) -> Iterator[str]:
    lines = _bare_lines(text)
    return (part for part in (*lines, *map("\n".join, pairwise(lines))) if len(part) >= _MIN_CHARS)


def _readable(messages: Sequence[Message]) -> str:
    """Return all text without margins. JSON may be a file, or hold one in a string."""
    values: list[Any] = []
    for message in messages:
        text = text_of(message)
        values += text, *arguments_of(message)
        if text.startswith(("{", "[")):
            values.append(decoded(text))
    texts = (value for value in nested(values) if isinstance(value, str))
    return "\n".join(line for text in texts for line in _bare_lines(text))


def _bare_lines(text: str) -> list[str]:
    lines = (_MARGIN.sub("", line, count=1).rstrip() for line in text.split("\n"))
    return list(filter(None, lines))
