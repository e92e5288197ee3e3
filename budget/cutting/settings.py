"""The settings of a cut are what the config and the request decide."""

from collections.abc import Mapping
from dataclasses import dataclass

from budget.config import CutName
from budget.cutting.params import PARAMS, CutParams
from budget.pools import Pool
from budget.spans import Conversation, Kind


@dataclass(frozen=True, slots=True)
class CutSettings:
    tokens: int
    """The most tokens that the prompt may have."""
    order: tuple[CutName, ...]
    trigger_share: float
    quotas: Mapping[Pool, int]
    borrow: bool
    summary_tokens: int
    """Room for a summary is set aside, whether or not one has been written."""
    summary_turns: int
    exempt_turns: int
    """Quotas, the trigger and summaries skip this many turns, unless `tokens` forces a step."""
    expects_passages: bool
    """If true, room is reserved for passages even in a request that has none."""
    recall: bool
    deep_turn: int
    """If not 0, this turn takes a step whatever its size."""
    clears_first: bool = False
    """The config names `clear_tool_results`, so results go before replies however old."""
    params: CutParams = PARAMS

    @property
    def has_optional_limits(self) -> bool:
        return bool(self.quotas or self.summary_turns or self.trigger_share < 1)

    @property
    def archives(self) -> bool:
        return "archive_user_text" in self.order


def exempt_turns(conversation: Conversation, tools: int) -> int:
    """Returns how many opening turns are too few, or too light, to be worth an optional cut."""
    least = PARAMS.exempt_turns + 1
    if not 1 <= tools <= PARAMS.few_tools:
        return least
    for number, turn in enumerate(conversation.turns):
        results = (s for s in turn.spans if s.kind is not Kind.TOOL_CALL and s.tool)
        if any(span.tokens >= PARAMS.small_result_tokens for span in results):
            return max(number, least)
    return max(len(conversation.turns), least)
