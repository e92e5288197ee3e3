"""One request's cut is that of its history, and then of the passages that only this request has."""

from budget.cutting.cutter import Cutter
from budget.cutting.retrieval import KEEP_ANY, KEEP_SOME, keep_best
from budget.cutting.settings import CutSettings
from budget.pools import Pool
from budget.spans import Conversation, Kind, Span
from budget.texts import Texts


def cut_request(conversation: Conversation, settings: CutSettings, texts: Texts) -> Cutter:
    """Returns a cutter that has taken the whole request.

    If the history leaves too little room for per-request passages, it is cut again with more held
    free: a cache miss costs less than an answer without its source.
    """
    passages = per_request_passages(conversation)
    *earlier, newest = conversation.turns
    withheld, cutters = set(passages), []
    for share in settings.params.passage_fallback_shares if passages else [None]:
        cutters.append(cutter := Cutter(conversation, settings, texts, share))
        for turn in earlier:
            cutter.add_turn(turn.spans)
        cutter.add_turn([span for span in newest.spans if span not in withheld])
        if not passages or _add_passages(cutter, passages):
            return cutter
    fitting = (cutter for cutter in cutters if cutter.tokens <= settings.tokens)
    return max(fitting, key=lambda cutter: cutter.state.used(Pool.RETRIEVAL), default=cutters[-1])


def per_request_passages(conversation: Conversation) -> list[Span]:
    """Returns the passages that the next request will not hold.

    They are `documents`, and those that a client adds to the newest question alone.
    """
    *earlier, newest = conversation.turns
    added = [span for span in newest.spans if span.kind is Kind.PASSAGE and not span.tool]
    # Turn 0 may hold a standing document, which says nothing about later questions.
    spans = (span for turn in earlier[1:] for span in turn.spans)
    if added and (not earlier or any(s.kind is Kind.PASSAGE and not s.tool for s in spans)):
        added = []
    return [*conversation.passages, *added]


def _add_passages(cutter: Cutter, passages: list[Span]) -> bool:
    """Adds the passages and cuts them to fit. Returns False if they should have had more room."""
    state, settings = cutter.state, cutter.state.settings
    state.admit(passages)
    before, most = state.tokens, settings.tokens - cutter.recall.tokens
    if before <= most and not cutter.options_apply():
        return True
    if (quota := settings.quotas.get(Pool.RETRIEVAL)) and not settings.borrow:
        keep_best(state, passages, KEEP_SOME, before - state.used(Pool.RETRIEVAL) + quota)
    had_room = state.tokens <= most
    if "shrink_retrieval" in settings.order:
        keep_best(state, passages, KEEP_SOME, int(most * settings.trigger_share))
        cut_before = settings.order[: settings.order.index("shrink_retrieval")]
        if {"compress_history", "tiers"}.isdisjoint(cut_before):
            had_room = state.tokens <= most
        keep_best(state, passages, KEEP_ANY, most)
    cutter.note_saving("shrink_retrieval", before - state.tokens)
    return had_room
