"""The limits are what one plan must keep to."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from budget.config import CutName
from budget.cutting.spans import Conversation, Kind
from budget.pools import Pool

_EXEMPT_TURNS = 3
_FEW_TOOLS = 3
_SMALL_RESULT_TOKENS = 500


@dataclass(frozen=True, slots=True)
class PlanLimits:
    tokens: int
    order: tuple[CutName, ...]
    """These cuts may be made when the total is over, in this order."""
    trigger_share: float = 1
    quotas: Mapping[Pool, int] = field(default_factory=dict)
    borrow: bool = False
    summary_tokens: int = 0
    """This much is set aside for a summary, whether or not one has been written."""
    summary_turns: int = 0
    exempt_turns: int = 0
    """Quotas, the trigger and summaries skip this many turns, unless `tokens` forces a step."""
    expects_passages: bool = False
    """If true, room is reserved for passages even in a request that has none."""


def exempt_turns(conversation: Conversation, tools: int) -> int:
    """Returns how many opening turns are too few, or too light, to be worth an optional cut."""
    if not 1 <= tools <= _FEW_TOOLS:
        return _EXEMPT_TURNS + 1
    for number, turn in enumerate(conversation.turns):
        results = (s for s in turn.spans if s.kind is not Kind.TOOL_CALL and s.tool)
        if any(span.tokens >= _SMALL_RESULT_TOKENS for span in results):
            return max(number, _EXEMPT_TURNS + 1)
    return max(len(conversation.turns), _EXEMPT_TURNS + 1)
