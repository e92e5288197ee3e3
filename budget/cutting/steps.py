"""The cuts. Each takes a plan that is above a target and does its part to bring it down."""

from collections.abc import Callable

from budget.cutting.plan import Plan
from budget.cutting.retrieval import FEWER, latest, shrink_retrieval, thin
from budget.cutting.spans import Kind, Span

Step = Callable[[Plan, int], None]

KEPT_SHARE = 0.6
"""How much of the room that it is free to use a step fills. The rest is for later turns."""
RECENT_TURNS = 3
"""So many stay whole when older ones are folded for a quota or a summary."""
REST_TURNS = 4
"""The pause between steps that cannot reach their limit anyway."""

_MIN_SHRUNK_TOKENS = 48


def clear_tool_results(plan: Plan, target: int) -> None:
    """Clear results, media and reasoning that the model has read, oldest first."""
    _clear_oldest(plan, Kind.RESULT, lambda: plan.tokens > target)


def compress_history(plan: Plan, target: int) -> None:
    """Fold whole turns, oldest first, so that a call goes or stays with its results."""
    while plan.tokens > target and plan.first_whole_turn < plan.turn:
        plan.fold()


def shrink_records(plan: Plan, target: int) -> None:
    """Give up identifiers to keep the newest turn whole, or to leave it some room."""
    plan.merge_runs(0)
    for span in plan.newest:
        if span.kind is Kind.REASONING and plan.size(span) and plan.tokens > target:
            plan.clear(span)
    excess = plan.tokens - target
    if excess > plan.name_tokens:
        excess -= _spare_tokens(plan, Kind.REPLY, Kind.RESULT)
    plan.record_cap_tokens -= max(0, excess)


def clear_pasted_text(plan: Plan, target: int) -> None:
    """Cut blocks inside the user's prose, only where shrinking the newest turn would not do."""
    needed = target + _spare_tokens(plan, Kind.REPLY, Kind.RESULT)
    _clear_oldest(plan, Kind.PASTED, lambda: plan.tokens > needed)
    if plan.tokens > needed:
        _shrink(plan, Kind.PASTED, target)


def shrink_last_reply(plan: Plan, target: int) -> None:
    _shrink(plan, Kind.REPLY, target)


def shrink_unread_results(plan: Plan, target: int) -> None:
    _shrink(plan, Kind.RESULT, target)


def drop_passages(plan: Plan, target: int) -> None:
    """An unread result keeps a part of its last passage, or the agent would only call again."""
    spans = latest(plan)
    thin(plan, spans, (*FEWER, 1), target)
    thin(plan, [span for span in spans if span.turn < plan.turn or not span.tool], (0,), target)
    if plan.tokens > target:
        _shrink(plan, Kind.PASSAGE, target)


STEPS: dict[str, Step] = {
    "shrink_retrieval": shrink_retrieval,
    "clear_tool_results": clear_tool_results,
    "compress_history": compress_history,
}
"""The cuts that the config puts in order. These aim well below the limit."""

LAST_RESORTS: dict[str, Step] = {
    "shrink_retrieval": drop_passages,
    "shrink_records": shrink_records,
    "clear_pasted_text": clear_pasted_text,
    "shrink_last_reply": shrink_last_reply,
    "shrink_unread_results": shrink_unread_results,
}
"""These run only while the plan is over the limit itself."""


def _clear_oldest(plan: Plan, line: Kind, is_over: Callable[[], bool]) -> None:
    waiting = plan.waiting[line]
    while waiting and waiting[0].turn < plan.turn and is_over():
        if plan.is_worth_clearing(span := waiting.popleft()):
            plan.clear(span)


def _floor_tokens(plan: Plan) -> int:
    return max(_MIN_SHRUNK_TOKENS, (plan.limit_tokens - plan.pinned_tokens) // 8)


def _newest(plan: Plan, *kinds: Kind) -> list[Span]:
    return sorted((span for span in plan.newest if span.kind in kinds), key=plan.size)


def _spare_tokens(plan: Plan, *kinds: Kind) -> int:
    """What shrinking the newest spans of these kinds is sure to free."""
    spare = 0
    for kind in kinds:
        sizes = [plan.size(span) for span in _newest(plan, kind)]
        least = max(_floor_tokens(plan), sum(min(size, _MIN_SHRUNK_TOKENS) for size in sizes))
        spare += max(0, sum(sizes) - least)
    return spare


def _shrink(plan: Plan, kind: Kind, target: int) -> None:
    """Share the room evenly among the newest spans of a kind. Small ones stay whole."""
    spans = _newest(plan, kind)
    free = target - plan.tokens + sum(map(plan.size, spans))
    room = max(int(free * KEPT_SHARE), _floor_tokens(plan))
    if kind in (Kind.RESULT, Kind.PASSAGE) and free > 0:
        room = min(room, free)
    for index, span in enumerate(spans):
        share = max(_MIN_SHRUNK_TOKENS, room // (len(spans) - index))
        if plan.size(span) > share:
            plan.shrink(span, share)
        room -= plan.size(span)
