"""Retrieved text is cut by whole passages, worst first."""

from collections.abc import Iterable, Sequence

from budget.cutting.passages import first_passages, paragraphs_within
from budget.cutting.state import CutState
from budget.spans import Span

KEEP_SOME = (8, 4, 2)
"""A cut tries keeping each of these numbers of passages. `KEEP_ANY` goes on down to none."""
KEEP_ANY = (*KEEP_SOME, 1, 0)
_DOCUMENT_PARAGRAPHS = 16
_FILLED_SHARE = 0.95  # paragraphs are measured in characters, and a notice follows them


def keep_best(
    state: CutState, spans: Sequence[Span], numbers: Iterable[int], target_tokens: int
) -> None:
    """Keeps each of these numbers of passages in turn, in every list, until the target is met."""
    spans = list(filter(state.is_uncut, spans))
    if state.tokens > target_tokens and len(spans) == 1 and spans[0].place is None:
        _keep_what_fits(state, spans[0], target_tokens)
    for number in numbers:
        if state.tokens <= target_tokens:
            return
        for span in filter(state.is_uncut, spans):
            if number <= (span.place or 0):
                if span.place is not None or state.is_worth_clearing(span):
                    state.clear(span)
            elif span.place is None:
                _keep(state, span, number)


def _keep_what_fits(state: CutState, span: Span, target_tokens: int) -> None:
    """Keeps as many paragraphs of a long document as fit, since eight would be next to nothing."""
    share = (state.size(span) + target_tokens - state.tokens) / max(1, span.tokens)
    chars = int(len(span.text) * share * _FILLED_SHARE)
    number = paragraphs_within(span.text, chars) if chars > 0 else 0
    if number >= _DOCUMENT_PARAGRAPHS:
        _keep(state, span, number)


def _keep(state: CutState, span: Span, number: int) -> None:
    text = state.texts.memoized(number, span.text, lambda: first_passages(span.text, number))
    state.replace_text(span, text)
