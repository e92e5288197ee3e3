"""Books each uncached token to one cause.

From its start, a prompt has: what its worker held, what another worker held, what some worker
once held, what would be held had the prefix not changed, and new text.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from budget.serving import ChatRequest
from gateway.diagnostics.causes.fingerprint import Change, Part, first_difference
from gateway.diagnostics.causes.recent import SeenBlocks
from gateway.diagnostics.causes.turns import Comparison, Turns
from router import BLOCK_TOKENS, Prefix

_SEEN_BLOCKS = 1 << 17


class Cause(StrEnum):
    NEW_TEXT = "new_text"
    BUDGET_STEP = "budget_step"
    EVICTION = "eviction"
    ROUTED_ELSEWHERE = "routed_elsewhere"
    TEMPLATE_REWRITE = "template_rewrite"
    CLIENT_CHANGE = "client_change"


@dataclass(slots=True, kw_only=True)
class Sent:
    """One prompt, and what became of it."""

    request: ChatRequest | None
    """The chat request before any cut and without moved lines. None for a plain prompt."""
    has_moved_lines: bool
    prefix: Prefix
    arrived_at: float
    original_tokens: int
    preamble_tokens: int
    uncached_tokens: int
    elsewhere_tokens: int
    """What another worker was believed to hold, if that was more than the chosen one."""
    block_tokens: int
    """The worker caches whole blocks of this size."""


@dataclass(slots=True)
class Diagnosis:
    causes: dict[Cause, int]
    """Adds up to the uncached tokens."""
    changes: Sequence[Change] = ()


@dataclass(slots=True)
class _Break:
    cause: Cause
    reusable_tokens: int
    changes: Sequence[Change] = ()


class Diagnoser:
    """For one thread. It keeps hashes and tool names, and no other text."""

    def __init__(self) -> None:
        self._seen = SeenBlocks(_SEEN_BLOCKS)
        self._turns = Turns()

    def diagnose(self, sent: Sent) -> Diagnosis:
        prefix, tokens, broken = sent.prefix, sent.prefix.tokens, None
        links = self._seen.add(prefix.block_hashes, sent.arrived_at)
        seen = (links - 1) * BLOCK_TOKENS
        if sent.request:
            comparison = self._turns.add(sent.request, prefix, sent.original_tokens, links)
            if comparison.before and comparison.extends:
                seen = max(seen, comparison.before.tokens)
            else:
                broken = _explain(comparison, sent)
        # A worker always computes the last token, and so the block that it stands in.
        seen = min(seen, tokens - 1) // sent.block_tokens * sent.block_tokens
        cached = max(0, tokens - sent.uncached_tokens)
        held = max(cached, min(sent.elsewhere_tokens, tokens))
        once_held = max(held, seen)
        lost = max(0, min(broken.reusable_tokens, tokens) - once_held) if broken else 0
        causes = {
            Cause.ROUTED_ELSEWHERE: held - cached,
            Cause.EVICTION: once_held - held,
            Cause.NEW_TEXT: sent.uncached_tokens - (once_held - cached) - lost,
        }
        if broken and lost:
            return Diagnosis({**causes, broken.cause: lost}, broken.changes)
        return Diagnosis(causes)


def _explain(comparison: Comparison, sent: Sent) -> _Break | None:
    """Why the prompt does not extend an earlier one, and how much of it is not new."""
    turn, before = comparison.turn, comparison.before
    if before is None:
        changes = turn.preamble.changes_from(comparison.sibling) if comparison.sibling else []
        return _Break(Cause.CLIENT_CHANGE, sent.preamble_tokens, changes) if changes else None
    growth = max(0, turn.original_tokens - before.original_tokens)
    # Where old text has shrunk, the growth understates the new text.
    new_tokens = max(
        growth, int((turn.original_tokens - sent.preamble_tokens) * comparison.new_share)
    )
    stepped = turn.original_tokens - turn.tokens != before.original_tokens - before.tokens
    changes = turn.preamble.changes_from(before.preamble)
    if stepped:  # many templates ignore these two, so the step is the surer cause
        changes = [c for c in changes if c.part not in (Part.DOCUMENTS, Part.OPTIONS)]
    if changes:
        return _Break(Cause.CLIENT_CHANGE, turn.tokens - growth, changes)
    same = first_difference(turn.messages, before.messages)
    if same < len(before.messages):
        where = f"messages[{same + turn.preamble.system_messages}]"
        return _Break(Cause.CLIENT_CHANGE, turn.tokens - new_tokens, [Change(Part.MESSAGE, where)])
    if stepped:
        return _Break(Cause.BUDGET_STEP, turn.tokens - growth)
    # A moved line ends each prompt, and the next one does not repeat it.
    slack = 2 * BLOCK_TOKENS if sent.has_moved_lines else 0
    return _Break(Cause.TEMPLATE_REWRITE, turn.tokens - new_tokens - slack)
