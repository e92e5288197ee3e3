"""What an adapter hands to the cut, and what it gets back."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum, auto
from typing import Any

from budget.pools import Pool


class Kind(IntEnum):
    SYSTEM = auto()
    WORDS = auto()  # the user's own, and all of the task
    PASTED = auto()  # a block inside the user's prose
    OPAQUE = auto()  # an unknown role, or a reply that is to be continued
    PASSAGE = auto()
    RESULT = auto()
    MEDIA = auto()
    REFERENCE = auto()  # names a tool that a search found, and goes only with its turn
    REASONING = auto()
    REPLY = auto()
    CALL = auto()


NO_TURN = -1
"""The turn of a passage that stands outside the messages."""

PINNED = frozenset({Kind.SYSTEM, Kind.WORDS, Kind.PASTED, Kind.OPAQUE})
"""The kinds that stay when their turn is folded."""

POOLS = {
    Kind.SYSTEM: Pool.SYSTEM_SCHEMA,
    Kind.WORDS: Pool.USER_CONSTRAINTS,
    Kind.PASTED: Pool.USER_CONSTRAINTS,
    Kind.OPAQUE: Pool.HISTORY,
    Kind.PASSAGE: Pool.RETRIEVAL,
    Kind.RESULT: Pool.TOOL_RESULTS,
    Kind.MEDIA: Pool.TOOL_RESULTS,
    Kind.REFERENCE: Pool.TOOL_RESULTS,
    Kind.REASONING: Pool.HISTORY,
    Kind.REPLY: Pool.HISTORY,
    Kind.CALL: Pool.HISTORY,
}


@dataclass(slots=True, eq=False)
class Span:
    """A piece of a request that is kept or cut as one."""

    kind: Kind
    turn: int
    address: Any
    """Where it stands. Only the adapter reads this."""
    text: str
    tokens: int
    """What the template makes of the text: nothing, if it does not render it."""
    frame_tokens: int = 0
    """The template's markup around it, which stays when the text is replaced."""
    tool: str = ""
    fleeting: bool = False
    """The template stops rendering it at the next user message."""
    rank: int | None = None
    """Its place in a list of passages, best first. Without one, a passage span is a whole list."""


@dataclass(slots=True)
class Turn:
    """One assistant reply with what follows it. Turn 0 is what precedes the first reply."""

    spans: list[Span] = field(default_factory=list)
    has_user_message: bool = False
    joinable: bool = True
    """What is pinned here can share a message with what is pinned in a neighbouring turn."""


@dataclass(frozen=True, slots=True)
class Conversation:
    turns: Sequence[Turn]
    passages: Sequence[Span]
    """Retrieved for this request alone, and in no turn."""
    head_tokens: int
    """Tool schemas, and whatever else the template writes once."""
    message_tokens: int
    """The markup of one message that the cut adds."""

    def spans(self) -> Iterator[Span]:
        for turn in self.turns:
            yield from turn.spans
        yield from self.passages


@dataclass(frozen=True, slots=True)
class Fold:
    """Consecutive turns that give way to one reply, the record, and then their pinned spans."""

    turns: range
    record: str
    bridge: str
    """A user message to follow the record where nothing is pinned, so that roles alternate."""


@dataclass(frozen=True, slots=True)
class Edits:
    texts: Mapping[Span, str]
    """New text by span. An empty one removes the span."""
    folds: Sequence[Fold]
    """In order, from turn 1 on, with no gaps."""

    def __bool__(self) -> bool:
        return bool(self.texts or self.folds)

    @property
    def folded_turns(self) -> range:
        return range(1, self.folds[-1].turns.stop if self.folds else 1)
