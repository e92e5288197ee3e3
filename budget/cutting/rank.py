"""The rank says what goes first: the lowest loss, then the least need, then the oldest.

Need is minus a weighted number of idle turns, so 0 is the most. A new rule about what to keep
belongs here. `limits.py` says how far down this order a step goes, and gives decisions a share of
the room, past which the oldest go whatever else is left.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from enum import IntEnum, auto
from itertools import groupby
from typing import NamedTuple

from budget.config import CutName
from budget.cutting.encoded import LEAST_CHARS, without_base64
from budget.cutting.holds import Hold, Holds
from budget.cutting.standing import BRIEF_TOKENS, is_standing
from budget.cutting.state import CutState
from budget.cutting.subjects import Subjects
from budget.spans import LASTING, LONG_TOKENS, Kind, Span


class Loss(IntEnum):
    """What a cut loses, cheapest first."""

    # Nothing that the model could use.
    BASE64 = auto()
    REPEATED_REMINDER = auto()  # an earlier copy of a long system message

    # What can be had again. `on_overflow` may put these three kinds of cut in another order.
    EARLIER_RETRIEVAL = auto()
    LATEST_RETRIEVAL = auto()  # all but its best two passages
    READ_RESULT = auto()  # any result, media or reasoning that the model has seen
    OLD_TURN = auto()  # in this order these two count as one loss, and need alone decides

    # Last resorts, which free no more than the budget demands.
    LAST_PASSAGES = auto()
    NOTES = auto()
    NEWEST_REPLY = auto()
    UNREAD_RESULT = auto()
    POSSIBLE_OUTPUT = auto()  # a newest message that a command may have printed
    EARLIER_BLOCK = auto()  # a pasted block, if the user's own words may not be cut
    NEWEST_BLOCK = auto()

    # What the user said or decided.
    OVERSIZE = auto()  # a text that could not stay whole even alone
    OUTLINE = auto()  # the turn that wrote a to-do list or a proposal
    OLD_PASTE = auto()
    REPEAT = auto()  # an earlier copy of a message
    RECENT_PASTE = auto()
    SHORT_BLOCK = auto()  # a few lines of pasted code
    DECISION = auto()  # the turn whose result is an answer, a refusal or an approval
    MESSAGE = auto()
    AGREED = auto()  # the turn whose proposal is being worked on
    STANDING = auto()
    BRIEF_STANDING = auto()


LAST_RESORTS = tuple(loss for loss in Loss if Loss.LAST_PASSAGES <= loss < Loss.OVERSIZE)
USER_TEXT = tuple(loss for loss in Loss if loss >= Loss.OVERSIZE)
RECOVERABLE: dict[CutName, tuple[Loss, ...]] = {
    "shrink_retrieval": (Loss.EARLIER_RETRIEVAL, Loss.LATEST_RETRIEVAL),
    "clear_tool_results": (Loss.BASE64, Loss.READ_RESULT),
    "compress_history": (Loss.OLD_TURN,),
    "archive_user_text": (Loss.REPEATED_REMINDER,),
}
"""The losses that each name in `on_overflow` allows on the way to a step's target."""

_HELD = {Hold.OUTLINE: Loss.OUTLINE, Hold.DECISION: Loss.DECISION, Hold.AGREED: Loss.AGREED}
_NEWEST = {
    Kind.REPLY: Loss.NEWEST_REPLY,
    Kind.TOOL_RESULT: Loss.UNREAD_RESULT,
    Kind.DECISION: Loss.UNREAD_RESULT,
    Kind.USER_TEXT: Loss.POSSIBLE_OUTPUT,
    Kind.PASTED: Loss.NEWEST_BLOCK,
    Kind.INSTRUCTIONS: Loss.NEWEST_BLOCK,
}
_NUMBERS = re.compile(r"\d+")


class Candidate(NamedTuple):
    """A candidate is one cut that could be made: of some spans or, with none, of a whole turn."""

    loss: Loss
    turn: int
    spans: Sequence[Span] = ()
    need: float = 0


class Ranking:
    def __init__(self, state: CutState, subjects: Subjects, holds: Holds) -> None:
        self._state, self._subjects, self._holds = state, subjects, holds
        self._positions = _positions(state.settings.order)
        self._is_standing: dict[Span, bool] = {}
        self._without_base64: set[Span] = set()

    def candidates(self, losses: Collection[Loss]) -> list[Candidate]:
        """Returns the cuts with these losses that could be made now, lowest rank first."""
        found: list[Candidate] = []
        for source, yielded in (
            (self._encoded, [Loss.BASE64]),
            (self._reminders, [Loss.REPEATED_REMINDER]),
            (self._retrievals, [*RECOVERABLE["shrink_retrieval"], Loss.LAST_PASSAGES]),
            (self._results, [Loss.READ_RESULT]),
            (self._turns, [Loss.OLD_TURN, *_HELD.values()]),
            (self._last_resorts, LAST_RESORTS),
            (self._user_text, USER_TEXT),
        ):
            if any(loss in losses for loss in yielded):
                found += (candidate for candidate in source() if candidate.loss in losses)
        return sorted(found, key=lambda c: (self._positions[c.loss], c.need, c.loss, c.turn))

    def _need(self, span: Span) -> float:
        """Returns how much the next turns need a result or a call, at most 0.

        Need falls with each turn since its subject was last named, the faster the larger it is.
        What has one subject, as a file's content has, never ages as fast as a log or a search.
        """
        state, subjects = self._state, self._subjects
        if span in subjects.superseded:
            return -state.turn
        idle_turns = 0 if span in subjects.referred_to else state.turn - subjects.last_named(span)
        most = 1 if subjects.has_one_subject(span) else state.params.output_age_ratio
        return -idle_turns * min(most, state.size(span) / state.params.small_tokens)

    def _results(self) -> Iterator[Candidate]:
        state = self._state
        for kind in (Kind.TOOL_RESULT, Kind.MEDIA, Kind.REASONING):
            for span in state.uncut[kind]:
                if span.turn < state.turn and state.is_worth_clearing(span):
                    yield Candidate(Loss.READ_RESULT, span.turn, [span], self._need(span))

    def _turns(self) -> Iterator[Candidate]:
        """A fold takes a turn's results too, so it is needed as much as anything in it."""
        state, params, held = self._state, self._state.params, self._holds.current()
        for number in state.unfolded:
            if number in held:
                spans = list(state.spans_of(number))
                is_sure = any(span.kind is Kind.DECISION and span.speaker for span in spans)
                if held[number] in _HELD:
                    yield Candidate(_HELD[held[number]], number, need=0 if is_sure else -1)
            elif number < state.turn:
                spans = list(state.spans_of(number))
                calls = [span for span in spans if span.kind is Kind.TOOL_CALL]
                if sum(call.tokens for call in calls) >= params.large_call_tokens:
                    need = max(map(self._need, calls))
                elif state.settings.clears_first:
                    need = 0
                else:
                    need = min(0, number + params.young_turns - state.turn) / params.turn_age_ratio
                results = (s for s in spans if s.kind is Kind.TOOL_RESULT and not state.is_gone(s))
                needs = [self._need(span) for span in results if state.is_worth_clearing(span)]
                yield Candidate(Loss.OLD_TURN, number, need=max([need, *needs]))

    def _retrievals(self) -> Iterator[Candidate]:
        passages = groupby(self._state.uncut[Kind.PASSAGE], lambda span: span.turn)
        retrievals = [(turn, list(spans)) for turn, spans in passages]
        for turn, spans in retrievals[:-1]:
            yield Candidate(Loss.EARLIER_RETRIEVAL, turn, spans)
        for turn, spans in retrievals[-1:]:
            yield Candidate(Loss.LATEST_RETRIEVAL, turn, spans)
            yield Candidate(Loss.LAST_PASSAGES, turn, spans)

    def _encoded(self) -> Iterator[Candidate]:
        state, unread = self._state, unread_text(self._state)
        typed = (Kind.USER_TEXT, Kind.PASTED) if state.settings.archives else ()
        for span in (
            s for kind in (Kind.TOOL_RESULT, Kind.REPLY, *typed) for s in state.uncut[kind]
        ):
            is_asked = span in unread and not span.may_be_output
            if len(span.text) >= LEAST_CHARS and span not in self._without_base64 and not is_asked:
                if span not in state.replaced and state.texts.cached(without_base64, span.text):
                    yield Candidate(Loss.BASE64, span.turn, [span])
                else:
                    self._without_base64.add(span)

    def _reminders(self) -> Iterator[Candidate]:
        long = [span for span in self._state.uncut[Kind.SYSTEM] if span.tokens >= LONG_TOKENS]
        for span in self._repeated(long):
            yield Candidate(Loss.REPEATED_REMINDER, span.turn, [span])

    def _last_resorts(self) -> Iterator[Candidate]:
        state = self._state
        yield Candidate(Loss.NOTES, state.turn)
        newest: dict[Loss, list[Span]] = {}
        for span in state.newest:
            # Nobody could send a command's output shorter, but a user can shorten a question.
            is_typed = span.kind is Kind.USER_TEXT and not span.may_be_output
            if span.kind in _NEWEST and state.is_uncut(span) and not is_typed:
                newest.setdefault(_NEWEST[span.kind], []).append(span)
        yield from (Candidate(loss, state.turn, spans) for loss, spans in newest.items())
        for kind in () if state.settings.archives else (Kind.PASTED, Kind.INSTRUCTIONS):
            for span in state.uncut[kind]:
                if span.turn < state.turn and state.is_worth_clearing(span):
                    yield Candidate(Loss.EARLIER_BLOCK, span.turn, [span])

    def _user_text(self) -> Iterator[Candidate]:
        state, unread = self._state, unread_text(self._state)
        spans = [s for kind in LASTING for s in state.uncut[kind] if s not in unread]
        spans.sort(key=lambda span: span.address)
        repeated = set(self._repeated(spans))
        for span in spans if state.settings.archives else ():
            loss = self._user_loss(span, span in repeated)
            # A brief message costs little, and may be a rule that no phrase has marked.
            pace = next((p for most, p in state.params.brief_paces if span.tokens <= most), 1)
            yield Candidate(loss, span.turn, [span], (span.turn - state.turn) * pace)

    def _user_loss(self, span: Span, is_repeated: bool) -> Loss:
        state, params = self._state, self._state.params
        room = state.settings.tokens - state.pinned_tokens
        is_paste = span.tokens >= LONG_TOKENS and not self._stands(span)
        if state.size(span) > room * params.oversize_share:
            return Loss.OVERSIZE
        if is_paste and span.turn <= state.turn - params.recent_turns and not span.pinned:
            return Loss.OLD_PASTE
        if is_repeated:
            return Loss.REPEAT
        if is_paste:
            return Loss.RECENT_PASTE
        if self._stands(span) or span.pinned:
            return Loss.BRIEF_STANDING if span.tokens <= BRIEF_TOKENS else Loss.STANDING
        is_block = span.kind is Kind.PASTED and state.is_worth_clearing(span)
        return Loss.SHORT_BLOCK if is_block else Loss.MESSAGE

    def _repeated(self, spans: Sequence[Span]) -> Iterator[Span]:
        """Yields the spans that have a later copy. A client's reminders differ in their numbers."""
        seen = set()
        for span in reversed(spans):
            text = span.text.strip()
            if span.kind is Kind.SYSTEM or (text.startswith("<") and not self._stands(span)):
                text = _NUMBERS.sub("", text)
            yield from [span] if text in seen else ()
            seen.add(text)

    def _stands(self, span: Span) -> bool:
        if span not in self._is_standing:
            self._is_standing[span] = is_standing(span)
        return self._is_standing[span]


def unread_text(state: CutState) -> set[Span]:
    """Returns the lasting text that is never archived: the newest question, and what is unread.

    Of a question that is too large, only the last part counts. An earlier one may be a message
    that was refused for its size, which the client has sent again.
    """
    question, room = state.question, state.settings.tokens - state.pinned_tokens
    earlier: set[Span] = set()
    if sum(span.tokens for span in question) > room * state.params.oversize_share:
        earlier = {span for span in question if span.address[:2] != question[-1].address[:2]}
    spans = {*question, *(span for span in state.newest if span.kind in LASTING)} - earlier
    return {span for span in spans if not span.pinned}


def _positions(order: Sequence[CutName]) -> dict[Loss, float]:
    """Returns each loss's position, with the three ordered kinds of cut in the config's order."""
    positions: dict[Loss, float] = {loss: loss for loss in Loss}
    named = (loss for name in order for loss in RECOVERABLE.get(name, ()))
    ordered = [loss for loss in named if loss >= Loss.EARLIER_RETRIEVAL]
    positions |= {loss: Loss.EARLIER_RETRIEVAL + place for place, loss in enumerate(ordered)}
    if positions[Loss.OLD_TURN] == positions[Loss.READ_RESULT] + 1:
        positions[Loss.OLD_TURN] = positions[Loss.READ_RESULT]
    return positions
