"""Edits are a plan turned into text: the records, and what is left of each shrunk span."""

import json
from collections import Counter
from collections.abc import Sequence
from functools import partial
from itertools import pairwise

from budget.cutting import wording
from budget.cutting.folds import FoldGroup
from budget.cutting.notes import CutText, write_notes
from budget.cutting.plan import Plan
from budget.cutting.shrink import shrink
from budget.cutting.spans import Edits, Fold, Kind, Span
from budget.memo import Memo
from budget.prompt import TokenCounter

_BY_MODEL = (Kind.REASONING, Kind.REPLY, Kind.TOOL_CALL)

# A record is that of a cleared span, or one tool's line for the group that starts at a turn.
_Record = Span | tuple[int, str]


def write_edits(plan: Plan, summary: str, counter: TokenCounter, memo: Memo) -> Edits:
    texts = {
        span: _shrunk(span, plan.size(span), counter, memo)
        for span in plan.shrunk
        if not plan.is_folded(span)
    }
    notes = _notes(plan, texts, counter, memo)
    texts |= {span: text for span, text in plan.replaced.items() if not plan.is_folded(span)}
    for span in plan.cleared - plan.dropped:
        texts[span] = wording.span_record(span, notes.get(span, ""))
    groups = plan.folds.groups
    calls = {group.start: Counter[str]() for group in groups}
    for group, reporter in zip(groups, _reporters(groups), strict=True):
        calls[reporter].update(group.calls)
    summarised = max((g.start for g in groups if g.start < plan.first_unfolded_turn), default=0)
    folds = []
    for group in groups:
        by_tool = {tool: notes.get((group.start, tool), "") for tool in ("", *calls[group.start])}
        record = wording.fold_record(calls[group.start], group.removed_messages, by_tool)
        if summary and group.start == summarised:
            record += wording.summary_record(summary)
        bridge = "" if group.kept_messages else wording.BRIDGE
        folds.append(Fold(range(group.start, group.stop), record, bridge))
    return Edits(texts, folds, frozenset(plan.dropped))


def _reporters(groups: Sequence[FoldGroup]) -> list[int]:
    """Returns, for each group, the first turn of the one whose record tells of its calls.

    Joined user messages only grow. A record before them that changed at each step would have them
    all recomputed, so their group leaves the telling to the next.
    """
    reporters = [group.start for group in groups]
    for place, (group, later) in enumerate(pairwise(groups)):
        if group.joined_tokens and group.stop == later.start:
            reporters[place] = later.start
    return reporters


def _shrunk(span: Span, tokens: int, counter: TokenCounter, memo: Memo) -> str:
    # A template that escapes a text makes it dearer than it is by itself.
    tokens = tokens * counter.count(span.text) // span.tokens
    make = partial(shrink, span.text, tokens, counter.count)
    return memo.get(counter, ("shrunk", tokens), span.text, make)


def _notes(
    plan: Plan, shrunk: dict[Span, str], counter: TokenCounter, memo: Memo
) -> dict[_Record, str]:
    """Returns each record's notes. It reads no later than the last step, so they stay put."""
    groups, step_turn = plan.folds.groups, plan.last_step_turn
    reporter_of = {
        turn: reporter
        for group, reporter in zip(groups, _reporters(groups), strict=True)
        for turn in range(group.start, group.stop)
    }
    records: dict[_Record, int] = {}
    sources, kept = [], []
    for number, turn in enumerate(plan.conversation.turns[: step_turn + 1]):
        tools = {span.tool for span in turn.spans if span.kind is Kind.TOOL_CALL}
        for span in turn.spans:
            record: _Record = span
            if span.kind in (Kind.PASSAGE, Kind.SYSTEM) and plan.is_cut(span):
                continue
            if span not in plan.dropped and span not in plan.cleared:
                if span.tokens and span.kind not in (Kind.REASONING, Kind.PASSAGE):
                    kept.append(shrunk.get(span, span.text))
                continue
            if number in reporter_of:
                record = (reporter_of[number], span.tool if span.tool in tools else "")
            elif span.kind is Kind.REASONING:
                continue
            place = records.setdefault(record, len(records))
            by_model, is_result = span.kind in _BY_MODEL, span.kind is Kind.TOOL_RESULT
            sources.append(CutText(place, step_turn - number, by_model, is_result, span.text))

    def write() -> str:
        notes = write_notes(sources, "\n".join(kept), plan.identifier_tokens, counter.count)
        return json.dumps([notes.get(number, "") for number in records.values()])

    written = memo.get(counter, ("notes", plan.identifier_tokens), [sources, kept], write)
    return dict(zip(records, json.loads(written), strict=True))
