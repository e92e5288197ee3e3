"""What one walk must keep to."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from budget.config import StepName
from budget.cutting.spans import Conversation, Kind
from budget.pools import Pool

_EXEMPT_TURNS = 3
_FEW_TOOLS = 3
_SMALL_RESULT_TOKENS = 500


@dataclass(frozen=True, slots=True)
class Limits:
    tokens: int
    order: tuple[StepName, ...]
    """The cuts that may be made when the total is over."""
    trigger_share: float = 1
    quotas: Mapping[Pool, int] = field(default_factory=dict)
    borrow: bool = False
    summary_tokens: int = 0
    """The fixed allowance for a summary, whether or not one has been written."""
    summary_turns: int = 0
    exempt_turns: int = 0
    """This many turns, from turn 0, answer to `tokens` alone, until they pass it."""
    expects_passages: bool = False
    """Room is held for passages even if this request has none, since the next may."""


def exempt_turns(conversation: Conversation, tools: int) -> int:
    """A short conversation, or one with few tools and small results, is not worth managing."""
    if not 1 <= tools <= _FEW_TOOLS:
        return _EXEMPT_TURNS + 1
    for number, turn in enumerate(conversation.turns):
        results = (s for s in turn.spans if s.kind is not Kind.CALL and s.tool)
        if any(span.tokens >= _SMALL_RESULT_TOKENS for span in results):
            return max(number, _EXEMPT_TURNS + 1)
    return max(len(conversation.turns), _EXEMPT_TURNS + 1)
