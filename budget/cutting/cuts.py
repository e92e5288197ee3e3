"""A cut is a `CutFunction`: it takes a plan and a target in tokens.

To add one, write it here and list it in a table below. If the config may order it, also name it in
`CutName` and `DEFAULT_ORDER` in `budget/config.py`.
"""

from collections.abc import Callable

from budget.cutting.plan import CutFunction, Plan
from budget.cutting.retrieval import KEEP_SOME, keep_best, latest_passages, shrink_retrieval
from budget.cutting.spans import Kind, Span
from budget.pools import Pool

KEPT_SHARE = 0.6
"""A step fills this share of the room that it may use, and leaves the rest for later turns."""
RECENT_TURNS = 3
"""This many turns stay unfolded when older ones are folded for a quota or a summary."""
COOLDOWN_TURNS = 4
"""After a step that could not reach its limit, the next waits this many turns."""

_MIN_SHRUNK_TOKENS = 48
_LARGE_CALL_TOKENS = 400


def clear_tool_results(plan: Plan, target_tokens: int) -> None:
    """Clears results, media and reasoning that the model has read, oldest first."""
    _clear_oldest(plan, Kind.TOOL_RESULT, lambda: plan.tokens > target_tokens)


def fold_large_calls(plan: Plan, target_tokens: int) -> None:
    """Folds turns whose arguments are large, and leaves the turns between them.

    A recent one goes only if clearing every result would not be enough.
    """
    queue = plan.queues[Kind.TOOL_CALL]
    while queue and queue[0].turn < plan.turn:
        is_recent = queue[0].turn > plan.turn - RECENT_TURNS
        if (plan.total_with(Pool.TOOL_RESULTS, 0) if is_recent else plan.tokens) <= target_tokens:
            break
        if (call := queue.popleft()).tokens >= _LARGE_CALL_TOKENS:
            plan.fold(call.turn)


def compress_history(plan: Plan, target_tokens: int, kept_turns: int = 1) -> None:
    """Folds whole turns, oldest first, so that a call goes or stays with its results."""
    while plan.tokens > target_tokens and plan.unfolded_turns > kept_turns:
        plan.fold_oldest()


def shrink_records(plan: Plan, target_tokens: int) -> None:
    """Drops the newest reasoning and identifiers in records, to make room for the newest turn."""
    plan.folds.join(0)
    for span in plan.newest:
        if span.kind is Kind.REASONING and plan.size(span) and plan.tokens > target_tokens:
            plan.clear(span)
    excess = plan.tokens - target_tokens
    if excess > plan.identifier_tokens:
        excess -= _spare_tokens(plan)
    plan.record_cap_tokens -= max(0, excess)


def clear_pasted_text(plan: Plan, target_tokens: int) -> None:
    """Clears blocks inside the user's prose, if shrinking the newest turn would not be enough."""
    needed = target_tokens + _spare_tokens(plan)
    _clear_oldest(plan, Kind.PASTED, lambda: plan.tokens > needed)
    if plan.tokens > needed:
        _shrink(plan, Kind.PASTED, target_tokens)
    if plan.tokens > needed:
        _shrink(plan, Kind.INSTRUCTIONS, target_tokens)


def shrink_last_reply(plan: Plan, target_tokens: int) -> None:
    _shrink(plan, Kind.REPLY, target_tokens)


def shrink_unread_results(plan: Plan, target_tokens: int) -> None:
    """Shrinks the tool results of the newest turn, which the model has not read yet."""
    _shrink(plan, Kind.TOOL_RESULT, target_tokens)


def shrink_possible_output(plan: Plan, target_tokens: int) -> None:
    """Shrinks a newest message that may be a command's output, which nobody could send shorter."""
    if plan.tokens > target_tokens + _spare_tokens(plan):
        _shrink(plan, Kind.USER_TEXT, target_tokens)


def drop_passages(plan: Plan, target_tokens: int) -> None:
    """Drops the latest passages. An unread result keeps some, or the agent would call again."""
    spans = latest_passages(plan)
    keep_best(plan, spans, (*KEEP_SOME, 1), target_tokens)
    droppable = [span for span in spans if span.turn < plan.turn or not span.tool]
    keep_best(plan, droppable, (0,), target_tokens)
    if plan.tokens > target_tokens:
        _shrink(plan, Kind.PASSAGE, target_tokens)


ORDERED_CUTS: dict[str, CutFunction] = {
    "shrink_retrieval": shrink_retrieval,
    "clear_tool_results": clear_tool_results,
    "compress_history": compress_history,
}
"""The config puts these cuts in order. Their target is well below the limit."""

LAST_RESORT_CUTS: dict[str, CutFunction] = {
    "shrink_retrieval": drop_passages,
    "shrink_records": shrink_records,
    "clear_pasted_text": clear_pasted_text,
    "shrink_last_reply": shrink_last_reply,
    "shrink_unread_results": shrink_unread_results,
}
"""The last resorts follow in this order, and only while the plan is over the limit itself."""


def _clear_oldest(plan: Plan, kind: Kind, is_over: Callable[[], bool]) -> None:
    queue = plan.queues[kind]
    while queue and queue[0].turn < plan.turn and is_over():
        if plan.is_worth_clearing(span := queue.popleft()):
            plan.clear(span)


def _floor_tokens(plan: Plan) -> int:
    return max(_MIN_SHRUNK_TOKENS, (plan.limits.tokens - plan.kept_tokens) // 8)


def _newest(plan: Plan, kind: Kind) -> list[Span]:
    spans = (span for span in plan.newest if span.kind is kind and not span.pinned)
    return sorted(
        (s for s in spans if kind is not Kind.USER_TEXT or s.may_be_output), key=plan.size
    )


def _spare_tokens(plan: Plan) -> int:
    """Returns the tokens that shrinking the newest reply and results is sure to free."""
    spare = 0
    for kind in (Kind.REPLY, Kind.TOOL_RESULT):
        sizes = [plan.size(span) for span in _newest(plan, kind)]
        least = max(_floor_tokens(plan), sum(min(size, _MIN_SHRUNK_TOKENS) for size in sizes))
        spare += max(0, sum(sizes) - least)
    return spare


def _shrink(plan: Plan, kind: Kind, target_tokens: int) -> None:
    """Shares the room evenly among the newest spans of a kind. Small ones stay whole."""
    spans = _newest(plan, kind)
    free = target_tokens - plan.tokens + sum(map(plan.size, spans))
    room = max(int(free * KEPT_SHARE), _floor_tokens(plan))
    if kind in (Kind.TOOL_RESULT, Kind.PASSAGE) and free > 0:
        room = min(room, free)
    for index, span in enumerate(spans):
        share = max(_MIN_SHRUNK_TOKENS, room // (len(spans) - index))
        if plan.size(span) > share:
            plan.shrink(span, share)
        room -= plan.size(span)
