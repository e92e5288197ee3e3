"""Edits are a plan turned into text: the records, and what is left of each shrunk span."""

import json
from functools import partial

from budget.cutting import wording
from budget.cutting.identifiers import CutText, choose_identifiers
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
    identifiers = _choose_identifiers(plan, texts, counter, memo)
    texts |= {span: text for span, text in plan.replaced.items() if not plan.is_folded(span)}
    for span in plan.cleared:
        if not plan.is_folded(span):
            texts[span] = wording.span_record(span, identifiers.get(span, ""))
    folds = []
    for group in plan.all_groups:
        by_tool = {tool: identifiers.get((group.start, tool), "") for tool in ("", *group.calls)}
        record = wording.fold_record(group.calls, by_tool)
        if summary and group.stop == plan.first_unfolded_turn:
            record += wording.summary_record(summary)
        bridge = wording.BRIDGE if group.open else ""
        folds.append(Fold(range(group.start, group.stop), record, bridge))
    return Edits(texts, folds)


def _shrunk(span: Span, tokens: int, counter: TokenCounter, memo: Memo) -> str:
    # A template that escapes a text makes it dearer than it is by itself.
    tokens = tokens * counter.count(span.text) // span.tokens
    make = partial(shrink, span.text, tokens, counter.count)
    return memo.get(counter, ("shrunk", tokens), span.text, make)


def _choose_identifiers(
    plan: Plan, shrunk: dict[Span, str], counter: TokenCounter, memo: Memo
) -> dict[_Record, str]:
    """Returns each record's identifiers. It reads no later than the last step, so they stay put."""
    if not plan.identifier_tokens:
        return {}
    groups = {turn: group for group in plan.all_groups for turn in range(group.start, group.stop)}
    records: dict[_Record, int] = {}
    sources, kept = [], []
    for turn in plan.conversation.turns[: plan.last_step_turn + 1]:
        for span in turn.spans:
            record: _Record
            if span.kind is Kind.PASSAGE:
                continue
            if plan.is_folded(span):
                group = groups[span.turn]
                record = (group.start, span.tool if span.tool in group.calls else "")
            elif span in plan.cleared and span.kind is not Kind.REASONING:
                record = span
            else:
                if span.tokens and span.kind is not Kind.REASONING:
                    kept.append(shrunk.get(span, span.text))
                continue
            number = records.setdefault(record, len(records))
            age_turns = plan.last_step_turn - span.turn
            sources.append(CutText(number, age_turns, span.kind in _BY_MODEL, span.text))

    def choose() -> str:
        chosen = choose_identifiers(sources, "\n".join(kept), plan.identifier_tokens, counter.count)
        return json.dumps([chosen.get(number, "") for number in records.values()])

    identifiers = memo.get(counter, ("names", plan.identifier_tokens), [sources, kept], choose)
    return dict(zip(records, json.loads(identifiers), strict=True))
