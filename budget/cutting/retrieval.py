"""Retrieved text is cut by whole passages, worst first."""

from collections.abc import Iterable

from budget.cutting.passages import first_passages, paragraphs_within
from budget.cutting.plan import Plan
from budget.cutting.spans import Kind, Span

KEEP_SOME = (8, 4, 2)
"""A cut tries keeping each of these numbers of passages. `KEEP_ANY` goes on down to none."""
KEEP_ANY = (*KEEP_SOME, 1, 0)
_READ_SHARE = 0.3
_DOCUMENT_PARAGRAPHS = 16
_FILLED_SHARE = 0.95  # paragraphs are measured in characters, and a notice follows them


def shrink_retrieval(plan: Plan, target_tokens: int) -> None:
    """Cuts earlier retrievals first. The latest keeps two passages, unless it is large and read."""
    shrink_earlier_passages(plan, target_tokens)
    keep_best(plan, spans := latest_passages(plan), KEEP_SOME, target_tokens)
    room = plan.limits.tokens - plan.kept_tokens
    is_read = spans and spans[0].turn < plan.turn
    if is_read and plan.cost(latest_passages(plan)) > room * _READ_SHARE:
        keep_best(plan, spans, KEEP_ANY, target_tokens)


def shrink_earlier_passages(plan: Plan, target_tokens: int) -> None:
    """Cuts the passages of every turn but the last that has any, oldest first."""
    queue = plan.queues[Kind.PASSAGE]
    while queue and queue[0].turn < queue[-1].turn and plan.tokens > target_tokens:
        turn, spans = queue[0].turn, []
        while queue[0].turn == turn:
            spans.append(queue.popleft())
        some_can_stay = plan.tokens - sum(map(plan.size, _live(plan, spans))) < target_tokens
        keep_best(plan, spans, KEEP_ANY if some_can_stay else (0,), target_tokens)
        if plan.tokens <= target_tokens:
            queue.extendleft(reversed(_live(plan, spans)))


def shrink_latest_passages(plan: Plan, target_tokens: int) -> None:
    keep_best(plan, latest_passages(plan), KEEP_SOME, target_tokens)


def latest_passages(plan: Plan) -> list[Span]:
    """Returns what is left of the passages of the last turn that had any."""
    queue = plan.queues[Kind.PASSAGE]
    spans: list[Span] = []
    while queue and (not spans or queue[-1].turn == spans[0].turn):
        spans.append(queue.pop())
    queue.extend(live := _live(plan, reversed(spans)))
    return live


def keep_best(
    plan: Plan, spans: Iterable[Span], numbers: Iterable[int], target_tokens: int
) -> None:
    """Keeps each of these numbers of passages in turn, in every list, until the plan fits."""
    spans = _live(plan, spans)
    if plan.tokens > target_tokens and len(spans) == 1 and spans[0].rank is None:
        _keep_what_fits(plan, spans[0], target_tokens)
    for number in numbers:
        if plan.tokens <= target_tokens:
            return
        for span in _live(plan, spans):
            if number <= (span.rank or 0):
                if span.rank is not None or plan.is_worth_clearing(span):
                    plan.clear(span)
            elif span.rank is None:
                _keep(plan, span, number)


def _keep_what_fits(plan: Plan, span: Span, target_tokens: int) -> None:
    """Keeps as many paragraphs of a long document as fit, since eight would be next to nothing."""
    share = (plan.size(span) + target_tokens - plan.tokens) / max(1, span.tokens) * _FILLED_SHARE
    number = paragraphs_within(span.text, int(len(span.text) * share)) if share > 0 else 0
    if number >= _DOCUMENT_PARAGRAPHS:
        _keep(plan, span, number)


def _keep(plan: Plan, span: Span, number: int) -> None:
    if number < plan.passages_left.get(span, number + 1):
        plan.passages_left[span] = number
        plan.replace_text(span, first_passages(span.text, number))


def _live(plan: Plan, spans: Iterable[Span]) -> list[Span]:
    return [span for span in spans if span not in plan.cleared and not plan.is_folded(span)]
