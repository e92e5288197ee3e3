"""The names that a reply took from its history show whether a cut kept what was needed.

A name is defined by the model's vocabulary and by what it passed to a tool. The cut chooses what
to keep by other rules, and shares no code with this, so it cannot mark its own work.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from string import ascii_letters, digits
from typing import Any

from budget.serving import Message, function_of, text_of
from gateway.diagnostics.messages import all_text

_MAX_NAMES = 256
_NAME_CHARS = range(3, 121)
_WORD = re.compile(r"[A-Za-z0-9_À-ӿ](?:[A-Za-z0-9_À-ӿ./@-]*[A-Za-z0-9_À-ӿ])?")
_ESCAPE = re.compile(r"\\[nrt]")
_JOINS = frozenset(ascii_letters + digits)


def names_needed(
    messages: Sequence[Message], reply: Message, count: Callable[[str], int]
) -> list[str]:
    """Return the reply's names that stand only between the first reply and the newest."""
    replies = [i for i, message in enumerate(messages) if message["role"] == "assistant"] or [0]
    history = _text(messages[replies[0] : replies[-1]])
    rest = _text([*messages[: replies[0]], *messages[replies[-1] :]])
    names = islice(_names(reply, count), _MAX_NAMES)
    return [name for name in names if not _holds(rest, name) and _holds(history, name)]


def count_kept(names: Sequence[str], forwarded: Sequence[Message]) -> int:
    text = _text(forwarded) if names else ""
    return sum(_holds(text, name) for name in names)


def arguments_of(message: Message) -> list[Any]:
    """Return the arguments of each of a message's tool calls."""
    calls = message.get("tool_calls")
    if not isinstance(calls, list):
        return []
    return [decoded(function_of(call).get("arguments")) for call in calls]


def decoded(value: Any) -> Any:
    """Return what a string of JSON holds, and any other value as it is."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        return value


def nested(values: Iterable[Any]) -> Iterator[Any]:
    """Yield each JSON value, and all the values inside it."""
    for outermost in values:
        pending = [outermost]
        while pending:
            yield (value := pending.pop())
            if isinstance(value, dict | list):
                pending += value.values() if isinstance(value, dict) else value


def _names(reply: Message, count: Callable[[str], int]) -> Iterator[str]:
    """Yield each one-word argument, and each word that the vocabulary has no single token for."""
    values = [str(v) for v in nested(arguments_of(reply)) if type(v) in (str, int, float)]
    passed = dict.fromkeys(v for v in values if len(v) in _NAME_CHARS and len(v.split()) == 1)
    yield from passed
    prose = "\n".join([text_of(reply), *(value for value in values if value not in passed)])
    for word in dict.fromkeys(_WORD.findall(prose)):
        if len(word) in _NAME_CHARS and word not in passed and count(f" {word}") > 1:
            yield word


def _text(messages: Sequence[Message]) -> str:
    return _ESCAPE.sub(" ", "\n".join(map(all_text, messages)))


def _holds(text: str, name: str) -> bool:
    """Whether the name stands whole in the text: `item_10` does not hold `item_1`."""
    start = text.find(name)
    while start >= 0:
        end = start + len(name)
        if text[start - 1 : start] not in _JOINS and text[end : end + 1] not in _JOINS:
            return True
        start = text.find(name, end)
    return False
