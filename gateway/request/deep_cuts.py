"""`trim_on_miss` remembers the turn at which each conversation was last cut deeper than its budget.

That only chooses among cuts that are each a function of the request. A lost or mistaken entry costs
one cache miss.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
from xxhash import xxh3_64

from budget.serving import Message, text_of
from gateway.base.shared_map import SharedMap

MAX_CONVERSATIONS = 65_536


class DeepCut(NamedTuple):
    turn: int
    key: int
    """The key stands for the conversation up to that turn's reply."""


class DeepCuts(SharedMap[int]):
    """The cuts in use: each key has its turn."""

    def __init__(self) -> None:
        super().__init__(MAX_CONVERSATIONS)

    def __contains__(self, cut: DeepCut) -> bool:
        return self.get(cut.key) is not None

    def replace(self, old: DeepCut | None, new: DeepCut | None) -> None:
        if old and old != new:
            self.put(old.key, None)
        if new:
            self.put(new.key, new.turn)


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
