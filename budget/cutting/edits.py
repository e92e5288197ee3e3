"""Edits are a cut's state turned into text: the records, and what is left of each shrunk span."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise

from budget.cutting.folds import FoldGroup
from budget.cutting.matching import matching_lines
from budget.cutting.shrink import shrink
from budget.cutting.state import CutState
from budget.records import wording
from budget.records.notes import CutText, write_notes
from budget.spans import Edits, Fold, Kind, Span

# A record is that of a cleared span, or one tool's line for the group that starts at a turn.
_Record = Span | tuple[int, str]


def write_edits(state: CutState, summary: str) -> Edits:
    """Returns the edits but for the returns. They hold while `state.edits_version` does."""
    texts = {span: text for span, text in state.replaced.items() if not state.is_gone(span)}
    shrunk = state.shrunk.keys() - state.dropped - state.returned.keys()
    texts |= {span: _shrunk(state, span) for span in shrunk}
    notes = _notes(state, texts)
    for span in state.cleared - state.dropped - state.returned.keys():
        texts[span] = wording.span_record(span, notes.get(span, ""))
    folds = list(_folds(state.folds.groups, notes, summary))
    return Edits(texts, folds, frozenset(state.dropped))


def _folds(groups: Sequence[FoldGroup], notes: dict[_Record, str], summary: str) -> Iterator[Fold]:
    calls = {group.start: Counter[str]() for group in groups}
    errors = {group.start: Counter[str]() for group in groups}
    for group, reporter in zip(groups, _reporters(groups), strict=True):
        calls[reporter].update(group.calls)
        errors[reporter].update(group.errors)
    for group in groups:
        start = group.start
        by_tool = {tool: notes.get((start, tool), "") for tool in ("", *calls[start])}
        record = wording.fold_record(calls[start], errors[start], group.removed_messages, by_tool)
        if summary and group is groups[-1]:
            record += wording.summary_record(summary)
        bridge = "" if group.lasting_messages else wording.BRIDGE
        yield Fold(range(start, group.stop), record, bridge)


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


def returned_texts(state: CutState) -> dict[Span, str]:
    """Returns the earlier results that stand before each host, the oldest first."""
    prefixes: dict[Span, str] = {}
    for copy, (host, opening) in state.returned.items():
        if not state.is_gone(copy):
            text = copy.text
            if copy in state.shrunk:
                framing_tokens = state.texts.count(opening + wording.RETURN_CLOSING)
                text = _shorter(state, copy, state.size(copy) - framing_tokens)
            prefixes[host] = opening + text + wording.RETURN_CLOSING + prefixes.get(host, "")
    return prefixes


def _shrunk(state: CutState, span: Span) -> str:
    # A template that escapes a text makes it dearer than it is by itself.
    tokens = state.size(span) * state.texts.count(span.text) // span.tokens
    return _shorter(state, span, tokens)


def _shorter(state: CutState, span: Span, tokens: int) -> str:
    """A result that has been read keeps what matches the turns up to its shrinking."""
    text, count, turn = state.text(span), state.texts.count, state.shrunk[span]
    is_read = span.kind is Kind.TOOL_RESULT and (span.turn < turn or span in state.returned)
    turns = state.conversation.turns[: turn + 1][-state.params.query_turns :] if is_read else ()
    kinds = (Kind.REPLY, Kind.TOOL_CALL, Kind.USER_TEXT)
    said = (s.text for recent in turns for s in recent.spans if s.kind in kinds)
    query = "\n".join(said).replace("\\n", " ").replace("\\t", " ")

    def make() -> str:
        return (query and matching_lines(text, query, tokens, count)) or shrink(text, tokens, count)

    shorter: str = state.texts.memoized(("shrunk", tokens), [text, query], make)
    return shorter


def _notes(state: CutState, texts: dict[Span, str]) -> dict[_Record, str]:
    """Returns each record's notes. It reads no later than the last step, so they stay put."""
    groups, step_turn = state.folds.groups, state.last_step_turn
    reporter_of = {
        turn: reporter
        for group, reporter in zip(groups, _reporters(groups), strict=True)
        for turn in range(group.start, group.stop)
    }
    records: dict[_Record, int] = {}
    sources, visible = [], []
    for number, turn in enumerate(state.conversation.turns[: step_turn + 1]):
        tools = {span.tool for span in turn.spans if span.kind is Kind.TOOL_CALL}
        for span in turn.spans:
            record: _Record = span
            if not state.is_gone(span):
                if span.tokens and span.kind not in (Kind.REASONING, Kind.PASSAGE):
                    visible.append(texts.get(span, span.text))
                continue
            if number in reporter_of:
                record = (reporter_of[number], span.tool if span.tool in tools else "")
            elif span.kind is Kind.REASONING:
                continue
            if span.kind not in (Kind.PASSAGE, Kind.SYSTEM):
                place, age = records.setdefault(record, len(records)), step_turn - number
                sources.append(CutText(place, age, span, state.text(span), number in reporter_of))

    def write() -> list[str]:
        notes = write_notes(sources, visible, state.note_tokens, state.texts)
        return [notes.get(number, "") for number in records.values()]

    read = [
        (record, age, span.kind, span.is_error, span.tokens, span.arguments[:256], text, is_folded)
        for record, age, span, text, is_folded in sources
    ]
    written = state.texts.memoized(("notes", state.note_tokens), [read, visible], write)
    return dict(zip(records, written, strict=True))
