"""Spans are the input of the cut, and edits are its output."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum, auto
from typing import Any

from budget.pools import Pool


class Kind(IntEnum):
    """A kind says what a span holds, and so which cuts may touch it."""

    SYSTEM = auto()
    USER_TEXT = auto()  # what the user typed, and all of the task
    PASTED = auto()  # a fenced or long block in a user message
    INSTRUCTIONS = auto()  # a result that instructs the agent, such as a skill
    OPAQUE = auto()  # an unknown role, or a reply that is to be continued
    PASSAGE = auto()
    TOOL_RESULT = auto()
    DECISION = auto()  # a result that holds the user's answer, refusal or approval
    MEDIA = auto()
    TOOL_REFERENCE = auto()  # names a tool that a search found, and goes only with its turn
    REASONING = auto()
    REPLY = auto()
    TOOL_CALL = auto()


NO_TURN = -1
"""A passage that stands outside the messages has no turn."""

LASTING = frozenset({Kind.SYSTEM, Kind.USER_TEXT, Kind.PASTED, Kind.INSTRUCTIONS, Kind.OPAQUE})
"""Spans of these kinds are lasting text: they stay when their turn is folded."""

QUOTABLE = frozenset({Kind.REPLY, Kind.USER_TEXT, Kind.PASTED})
"""Recall may quote spans of these kinds, if they have a speaker."""

LONG_TOKENS = 200
"""People rarely type more than this at once."""

POOLS = {
    Kind.SYSTEM: Pool.SYSTEM_SCHEMA,
    Kind.USER_TEXT: Pool.USER_CONSTRAINTS,
    Kind.PASTED: Pool.USER_CONSTRAINTS,
    Kind.INSTRUCTIONS: Pool.USER_CONSTRAINTS,
    Kind.DECISION: Pool.USER_CONSTRAINTS,
    Kind.OPAQUE: Pool.HISTORY,
    Kind.PASSAGE: Pool.RETRIEVAL,
    Kind.TOOL_RESULT: Pool.TOOL_RESULTS,
    Kind.MEDIA: Pool.TOOL_RESULTS,
    Kind.TOOL_REFERENCE: Pool.TOOL_RESULTS,
    Kind.REASONING: Pool.HISTORY,
    Kind.REPLY: Pool.HISTORY,
    Kind.TOOL_CALL: Pool.HISTORY,
}


@dataclass(slots=True, eq=False)
class Span:
    """A span is a piece of a request that is kept or cut as a unit."""

    kind: Kind
    turn: int
    address: Any
    """The address locates the span in the request. It opens with the index of its message."""
    text: str
    tokens: int
    """The text is counted as rendered, so it costs 0 if the template omits it."""
    markup_tokens: int = 0
    """The template's markup around the text stays when the text is replaced."""
    tool: str = ""
    template_drops: bool = False
    """A template may stop rendering a span at the next user message."""
    place: int | None = None
    """A passage's place in its list, best first. None means that it is a whole list."""
    speaker: str = ""
    """The role, `user` or `assistant`, under which recall may quote the text. A decision has
    `user` only if it is surely theirs."""
    mark: Pool | None = None
    """The client has assigned the text to this pool."""
    pinned: bool = False
    """Pinned text is never cut, except for a task that leaves no room to go on."""
    joinable: bool = False
    """The span's message can be joined with a neighbouring user message."""
    may_be_output: bool = False
    arguments: str = ""
    """A result has the arguments of its call."""
    is_error: bool = False
    """The API, or the result's own JSON, has marked the result as an error."""


@dataclass(slots=True)
class Turn:
    """A turn is one assistant reply with what follows it. Turn 0 precedes the first reply."""

    spans: list[Span] = field(default_factory=list)
    has_user_message: bool = False
    question: Sequence[Span] = ()
    """The question is what the user typed in this turn, unless that is the task."""

    @property
    def reply_tokens(self) -> int:
        """Returns the tokens of the reply's text and calls, which only a fold removes."""
        return sum(s.tokens for s in self.spans if s.kind in (Kind.REPLY, Kind.TOOL_CALL))


@dataclass(frozen=True, slots=True)
class Conversation:
    """A conversation is a whole request as spans, grouped into turns."""

    turns: Sequence[Turn]
    passages: Sequence[Span]
    """The passages were retrieved for this request alone, and belong to no turn."""
    fixed_tokens: int
    """The fixed tokens are the tool schemas and whatever else the template writes once."""
    message_tokens: int
    """Each message that the cut adds costs this much markup."""

    def spans(self) -> Iterator[Span]:
        for turn in self.turns:
            yield from turn.spans
        yield from self.passages


@dataclass(frozen=True, slots=True)
class Fold:
    """A fold replaces consecutive turns with one reply, the record, and then their lasting text."""

    turns: range
    record: str
    bridge: str
    """With no lasting text, a bridge from the user follows the record, so that roles alternate."""


@dataclass(frozen=True, slots=True)
class Edits:
    texts: Mapping[Span, str]
    """Each edited span has its new text. An empty text removes the span."""
    folds: Sequence[Fold] = ()
    """The folds are in order. The turns between them stay."""
    dropped: frozenset[Span] = frozenset()
    """These spans of folded turns are gone, and so is a message that has no others."""
    prefixes: Mapping[Span, str] = field(default_factory=dict)
    """Each of these spans has recalled words or returned results before its text."""
