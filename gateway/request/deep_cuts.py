"""`trim_on_miss` remembers the turn at which each conversation was last cut deeper than its budget.

That only chooses among cuts that are each a function of the request. A lost or mistaken entry costs
one cache miss.
"""

from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
from xxhash import xxh3_64

from budget.serving import Message, text_of

MAX_CONVERSATIONS = 65_536


class DeepCut(NamedTuple):
    turn: int
    key: int
    """The key stands for the conversation up to that turn's reply."""


class DeepCuts:
    """The cuts in use. Threads may read them, and only the event loop changes them."""

    def __init__(self) -> None:
        self._keys: OrderedDict[int, None] = OrderedDict()

    def __contains__(self, cut: DeepCut) -> bool:
        return cut.key in self._keys

    def replace(self, old: DeepCut | None, new: DeepCut | None) -> None:
        if old and old != new:
            self._keys.pop(old.key, None)
        if new:
            self._keys[new.key] = None
            self._keys.move_to_end(new.key)
        if len(self._keys) > MAX_CONVERSATIONS:
            self._keys.popitem(last=False)


@dataclass(slots=True)
class DeepCutPicker:
    """A picker gives the fitter the latest cut in use, or with no `cuts` one at the newest turn."""

    scope: str
    cuts: DeepCuts | None
    picked: DeepCut | None = None

    def __call__(self, messages: list[Message]) -> int:
        offered = reversed(list(_offered(messages, self.scope)))
        self.picked = next((cut for cut in offered if self.cuts is None or cut in self.cuts), None)
        return self.picked.turn if self.picked else 0


def _offered(messages: list[Message], scope: str) -> Iterator[DeepCut]:
    """Yield a cut for each turn. Keys cover the task and the replies, which clients leave alone."""
    digest, turn = xxh3_64(msgspec.json.encode(scope)), 0
    for message in messages[:-1]:
        is_reply = message["role"] == "assistant"
        if is_reply or not turn:
            calls = [call.get("id") for call in message.get("tool_calls") or ()] if is_reply else ()
            digest.update(msgspec.json.encode([text_of(message), calls]))
        if is_reply:
            turn += 1
            yield DeepCut(turn, digest.intdigest())
