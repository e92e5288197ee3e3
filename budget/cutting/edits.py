"""Turns a plan's sizes into text: the records, and what is left of each shrunk span."""

import json
from functools import partial

from budget.cutting import wording
from budget.cutting.plan import Plan
from budget.cutting.records import Source, choose_names
from budget.cutting.shrink import shrink
from budget.cutting.spans import Edits, Fold, Kind, Span
from budget.memo import Memo
from budget.prompt import TokenCounter

_BY_MODEL = (Kind.REASONING, Kind.REPLY, Kind.CALL)

# A record is that of a cleared span, or one tool's line in the record of the run that starts here.
_Record = Span | tuple[int, str]


def write_edits(plan: Plan, summary: str, counter: TokenCounter, memo: Memo) -> Edits:
    texts = {
        span: _shrunk(span, plan.size(span), counter, memo)
        for span in plan.shrunk
        if not plan.is_folded(span)
    }
    names = _names(plan, texts, counter, memo)
    texts |= {span: text for span, text in plan.rewritten.items() if not plan.is_folded(span)}
    for span in plan.cleared:
        if not plan.is_folded(span):
            texts[span] = wording.span_record(span, names.get(span, ""))
    folds = []
    for run in (*plan.old_runs, *plan.runs):
        by_tool = {tool: names.get((run.start, tool), "") for tool in ("", *run.calls)}
        record = wording.fold_record(run.calls, by_tool)
        if summary and run.stop == plan.first_whole_turn:
            record += wording.summary_record(summary)
        folds.append(Fold(range(run.start, run.stop), record, wording.BRIDGE if run.open else ""))
    return Edits(texts, folds)


def _shrunk(span: Span, tokens: int, counter: TokenCounter, memo: Memo) -> str:
    # A template that escapes a text makes it dearer than it is by itself.
    tokens = tokens * counter.count(span.text) // span.tokens
    make = partial(shrink, span.text, tokens, counter.count)
    return memo.get(counter, ("shrunk", tokens), span.text, make)


def _names(
    plan: Plan, shrunk: dict[Span, str], counter: TokenCounter, memo: Memo
) -> dict[_Record, str]:
    """Reads nothing that came after the last step, so the records hold still until the next."""
    if not plan.name_tokens:
        return {}
    runs = {t: run for run in (*plan.old_runs, *plan.runs) for t in range(run.start, run.stop)}
    records: dict[_Record, int] = {}
    sources, kept = [], []
    for turn in plan.conversation.turns[: plan.stepped_at + 1]:
        for span in turn.spans:
            record: _Record
            if span.kind is Kind.PASSAGE:
                continue
            if plan.is_folded(span):
                run = runs[span.turn]
                record = (run.start, span.tool if span.tool in run.calls else "")
            elif span in plan.cleared and span.kind is not Kind.REASONING:
                record = span
            else:
                if span.tokens and span.kind is not Kind.REASONING:
                    kept.append(shrunk.get(span, span.text))
                continue
            number = records.setdefault(record, len(records))
            age_turns = plan.stepped_at - span.turn
            sources.append((number, age_turns, span.kind in _BY_MODEL, span.text))

    def choose() -> str:
        cut = [Source(*source) for source in sources]
        chosen = choose_names(cut, "\n".join(kept), plan.name_tokens, counter.count)
        return json.dumps([chosen.get(number, "") for number in records.values()])

    names = memo.get(counter, ("names", plan.name_tokens), [sources, kept], choose)
    return dict(zip(records, json.loads(names), strict=True))
