"""Cuts retrieved text, by whole passages and from the worst."""

from collections.abc import Iterable

from budget.cutting.passages import first_passages, paragraphs_within
from budget.cutting.plan import Plan
from budget.cutting.spans import Kind, Span

FEWER = (8, 4, 2)
NONE_LEFT = (*FEWER, 1, 0)
_READ_SHARE = 0.3
_DOCUMENT_PARAGRAPHS = 16
_FILLED_SHARE = 0.95  # paragraphs are measured in characters, and a notice follows them


def shrink_retrieval(plan: Plan, target: int) -> None:
    """Earlier retrievals go first. The latest keeps two passages, unless large and read."""
    shrink_earlier(plan, target)
    thin(plan, spans := latest(plan), FEWER, target)
    room = plan.limit_tokens - plan.pinned_tokens
    if spans and spans[0].turn < plan.turn and plan.cost(latest(plan)) > room * _READ_SHARE:
        thin(plan, spans, NONE_LEFT, target)


def shrink_earlier(plan: Plan, target: int) -> None:
    waiting = plan.waiting[Kind.PASSAGE]
    while waiting and waiting[0].turn < waiting[-1].turn and plan.tokens > target:
        turn, spans = waiting[0].turn, []
        while waiting[0].turn == turn:
            spans.append(waiting.popleft())
        some_can_stay = plan.tokens - sum(map(plan.size, _live(plan, spans))) < target
        thin(plan, spans, NONE_LEFT if some_can_stay else (0,), target)
        if plan.tokens <= target:
            waiting.extendleft(reversed(_live(plan, spans)))


def latest(plan: Plan) -> list[Span]:
    """What is left of the passages of the last turn that had any."""
    waiting = plan.waiting[Kind.PASSAGE]
    spans: list[Span] = []
    while waiting and (not spans or waiting[-1].turn == spans[0].turn):
        spans.append(waiting.pop())
    waiting.extend(live := _live(plan, reversed(spans)))
    return live


def thin(plan: Plan, spans: Iterable[Span], numbers: Iterable[int], target: int) -> None:
    """Keep each number of passages in turn, in every list among the spans, until the plan fits."""
    spans = _live(plan, spans)
    if plan.tokens > target and len(spans) == 1 and spans[0].rank is None:
        _keep_what_fits(plan, spans[0], target)
    for number in numbers:
        if plan.tokens <= target:
            return
        for span in _live(plan, spans):
            if number <= (span.rank or 0):
                if span.rank is not None or plan.is_worth_clearing(span):
                    plan.clear(span)
            elif span.rank is None:
                _keep(plan, span, number)


def _keep_what_fits(plan: Plan, span: Span, target: int) -> None:
    """A lone text of many paragraphs is a document, of which eight would be next to nothing."""
    share = (plan.size(span) + target - plan.tokens) / max(1, span.tokens) * _FILLED_SHARE
    number = paragraphs_within(span.text, int(len(span.text) * share)) if share > 0 else 0
    if number >= _DOCUMENT_PARAGRAPHS:
        _keep(plan, span, number)


def _keep(plan: Plan, span: Span, number: int) -> None:
    if number < plan.passages_left.get(span, number + 1):
        plan.passages_left[span] = number
        plan.rewrite(span, first_passages(span.text, number))


def _live(plan: Plan, spans: Iterable[Span]) -> list[Span]:
    return [span for span in spans if span not in plan.cleared and not plan.is_folded(span)]
