"""A cut removes what a candidate names, or less if that frees `excess` tokens."""

from collections.abc import Callable, Sequence

from budget.cutting.encoded import without_base64
from budget.cutting.rank import USER_TEXT, Candidate, Loss
from budget.cutting.retrieval import KEEP_ANY, KEEP_SOME, keep_best
from budget.cutting.state import CutState
from budget.spans import LONG_TOKENS, Kind, Span


def make_cut(state: CutState, candidate: Candidate, excess: int) -> str:
    """Makes a cut, and returns the name under which its saving is reported."""
    name, cut = _CUTS[candidate.loss]
    spans = [span for span in candidate.spans if state.is_uncut(span)]
    if spans or candidate.loss is Loss.NOTES:
        cut(state, spans, excess)
    elif not candidate.spans:
        state.fold(candidate.turn)
        return "compress_history"
    return name


def _clear(state: CutState, spans: Sequence[Span], _: int) -> None:
    state.clear(spans[0])


def _clear_result(state: CutState, spans: Sequence[Span], excess: int) -> None:
    (span,) = spans
    left = state.size(span) - excess
    if span.kind is Kind.TOOL_RESULT and left >= state.params.least_part_tokens:
        state.shrink(span, left)
    else:
        state.clear(span)


def _remove_base64(state: CutState, spans: Sequence[Span], _: int) -> None:
    state.replace_text(spans[0], state.texts.cached(without_base64, spans[0].text))


def _archive(state: CutState, spans: Sequence[Span], excess: int) -> None:
    """Shrinks a long text if enough of it can stay. A large task never goes altogether."""
    (span,) = spans
    left = state.size(span) - excess
    if span.pinned and span.tokens > state.settings.tokens * state.params.large_task_share:
        left = max(left, LONG_TOKENS)
    if left < LONG_TOKENS or (span.kind in (Kind.SYSTEM, Kind.INSTRUCTIONS)):
        state.clear(span)
    elif left < state.size(span):
        state.shrink(span, left)


def _drop_earlier_passages(state: CutState, spans: Sequence[Span], excess: int) -> None:
    some_can_stay = sum(map(state.size, spans)) > excess
    keep_best(state, spans, KEEP_ANY if some_can_stay else (0,), state.tokens - excess)


def _drop_latest_passages(state: CutState, spans: Sequence[Span], excess: int) -> None:
    keep_best(state, spans, KEEP_SOME, target := state.tokens - excess)
    room = state.settings.tokens - state.lasting_tokens
    left = state.cost(span for span in spans if state.is_uncut(span))
    if spans[0].turn < state.turn and left > room * state.params.read_passages_share:
        keep_best(state, spans, KEEP_ANY, target)


def _drop_last_passages(state: CutState, spans: Sequence[Span], excess: int) -> None:
    """An unread result keeps some text, or the agent would call again."""
    keep_best(state, spans, (*KEEP_SOME, 1), target := state.tokens - excess)
    keep_best(state, [s for s in spans if s.turn < state.turn or not s.tool], (0,), target)
    unread = [span for span in spans if span.turn == state.turn and state.is_uncut(span)]
    if state.tokens > target:
        _shrink(state, unread, state.tokens - target)


def _drop_notes(state: CutState, _: Sequence[Span], excess: int) -> None:
    """Drops the newest reasoning and the records' notes, unless a shrink must follow anyway."""
    target = state.tokens - excess
    state.folds.join(0)
    for span in state.newest:
        if span.kind is Kind.REASONING and state.is_uncut(span) and state.tokens > target:
            state.clear(span)
    excess = state.tokens - target
    if excess > state.note_tokens:
        for kind in (Kind.REPLY, Kind.TOOL_RESULT):
            tokens = sum(state.size(span) for span in state.newest if span.kind is kind)
            excess -= max(0, tokens - _floor_tokens(state))
    state.drop_notes(max(0, excess))


def _shrink(state: CutState, spans: Sequence[Span], excess: int) -> None:
    """Shares what is free evenly among spans of the newest turn. Small ones stay whole."""
    params, spans = state.params, sorted(spans, key=state.size)
    free = sum(map(state.size, spans)) - excess
    room = max(int(free * params.shrunk_fill_share), _floor_tokens(state))
    if free > 0 and spans and spans[0].tool:
        room = min(room, free)
    for done, span in enumerate(spans):
        share = max(params.least_shrunk_tokens, room // (len(spans) - done))
        if state.size(span) > share:
            state.shrink(span, share)
        room -= state.size(span)


def _floor_tokens(state: CutState) -> int:
    room, params = state.settings.tokens - state.lasting_tokens, state.params
    return max(params.least_shrunk_tokens, int(room * params.least_shrunk_share))


_CUTS: dict[Loss, tuple[str, Callable[[CutState, Sequence[Span], int], None]]] = {
    Loss.BASE64: ("clear_tool_results", _remove_base64),
    Loss.REPEATED_REMINDER: ("archive_user_text", _clear),
    Loss.EARLIER_RETRIEVAL: ("shrink_retrieval", _drop_earlier_passages),
    Loss.LATEST_RETRIEVAL: ("shrink_retrieval", _drop_latest_passages),
    Loss.READ_RESULT: ("clear_tool_results", _clear_result),
    Loss.OLD_TURN: ("compress_history", _clear),
    Loss.LAST_PASSAGES: ("shrink_retrieval", _drop_last_passages),
    Loss.NOTES: ("shrink_records", _drop_notes),
    Loss.NEWEST_REPLY: ("shrink_last_reply", _shrink),
    Loss.UNREAD_RESULT: ("shrink_unread_results", _shrink),
    Loss.POSSIBLE_OUTPUT: ("shrink_unread_results", _shrink),
    Loss.EARLIER_BLOCK: ("clear_pasted_text", _clear),
    Loss.NEWEST_BLOCK: ("clear_pasted_text", _shrink),
    **dict.fromkeys(USER_TEXT, ("archive_user_text", _archive)),
}
