"""A script is a fitted conversation, kept as token ids so that many trials can play it."""

from array import array
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

from gateway.offline.preparation import Preparation
from gateway.offline.traffic import Traffic
from gateway.simulator import Turn
from router import Prefix

_FIRST_UNUSED_ID = 2**31


@dataclass(frozen=True, slots=True)
class ScriptTurn:
    """Only the ids that differ from the previous prompt's are stored."""

    shared_tokens: int
    new_ids: "array[int]"
    output_tokens: int
    pause_seconds: float
    interval_seconds: float

    @property
    def prompt_tokens(self) -> int:
        return self.shared_tokens + len(self.new_ids)


class Script:
    def __init__(self, turns: Iterable[Turn]) -> None:
        self.turns: list[ScriptTurn] = []
        self.salt, self._key = "", 0
        self.common_tokens = 0
        """Another conversation opens with the same tokens, up to here."""
        previous = array("I")
        for turn in turns:
            ids = array("I", turn.prefix.packed_ids)
            shared = _common_length(previous, ids)
            times = turn.pause_seconds, turn.interval_seconds
            self.turns.append(ScriptTurn(shared, ids[shared:], turn.output_tokens, *times))
            self.salt, self._key, previous = turn.salt, turn.prefix.conversation_key, ids

    def play(self, copy: int) -> Iterator[Turn]:
        """Yield the turns. Copies share only what the conversation shares with others."""
        ids, session_id = array("I"), f"{self._key}/{copy}".encode()
        for turn in self.turns:
            ids = ids[: turn.shared_tokens] + turn.new_ids
            sent = ids[:]
            if copy:  # block hashes are chained, so one id changes all that follow
                sent[min(self.common_tokens, len(sent) - 1)] = _FIRST_UNUSED_ID + copy
            prefix = Prefix.of(sent, scope=self.salt, session_id=session_id)
            yield Turn(
                prefix,
                turn.output_tokens,
                turn.pause_seconds,
                self.salt,
                interval_seconds=turn.interval_seconds,
            )


def scripts_of(traffic: Traffic, preparation: Preparation) -> list[Script]:
    """Return one script for each conversation. It is empty if every request was refused."""
    scripts = [Script(preparation.turns(*each)) for each in enumerate(traffic.conversations)]
    served = sorted((s for s in scripts if s.turns), key=lambda s: (s.salt, s.turns[0].new_ids))
    for one, other in pairwise(served):  # in this order, the closest opening is a neighbour's
        if one.salt == other.salt:
            other.common_tokens = _common_length(one.turns[0].new_ids, other.turns[0].new_ids)
            one.common_tokens = max(one.common_tokens, other.common_tokens)
    return scripts


def _common_length(one: "array[int]", other: "array[int]") -> int:
    ends = range(1, min(len(one), len(other)) + 1)
    return bisect_left(ends, True, key=lambda end: one[:end] != other[:end])
