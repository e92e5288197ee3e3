"""The state of a cut is what has been cut up to some turn, as token counts.

It decides nothing. `edits.py` turns it into text.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from budget.cutting.folds import Folds
from budget.cutting.settings import CutSettings
from budget.pools import Pool
from budget.records import wording
from budget.records.notes import SHORT_RESULT_TOKENS
from budget.spans import LASTING, POOLS, QUOTABLE, Conversation, Kind, Span, Turn
from budget.texts import Texts


class Returned(NamedTuple):
    """A cleared result's copy stands before the text of a later result, its host."""

    host: Span
    opening: str


class CutState:
    """Only this class writes its fields. An operation takes time in proportion to its change."""

    def __init__(self, conversation: Conversation, settings: CutSettings, texts: Texts) -> None:
        self.conversation, self.settings, self.texts = conversation, settings, texts
        self.params = settings.params
        self.turn = -1
        self.newest: Sequence[Span] = ()
        """The spans of the latest turn, whose results the model has not read."""
        self.question: Sequence[Span] = ()
        """The user's latest words after the task, however many turns have followed them."""
        self.step_turns: list[int] = []
        self.changes = 0
        self.pinned_tokens = conversation.fixed_tokens
        self.quotable: list[Span] = []
        """The spans that recall searches, in order."""
        self.cut_quotable_tokens = 0
        self.uncut: dict[Kind, dict[Span, None]] = defaultdict(dict)
        """The spans that are neither pinned, cleared nor dropped, oldest first."""
        self.unfolded: dict[int, None] = {}
        self.cleared: set[Span] = set()
        self.shrunk: dict[Span, int] = {}
        """Each span that is shrunk, with the turn at which it last was."""
        self.replaced: dict[Span, str] = {}
        self.dropped: set[Span] = set()
        """These spans have gone with their turn, and leave no record of their own."""
        self.returned: dict[Span, Returned] = {}
        self.folds = Folds(conversation.message_tokens, texts.count)
        self.last_fold_turn = 0
        self._sizes: dict[Span, int] = {}
        self._tokens = self._lasting_tokens = conversation.fixed_tokens
        self._pool_tokens = dict.fromkeys(Pool, 0)
        self._max_record_tokens = 0
        self._wanted_note_tokens = 0.0
        self._until_user_message: list[Span] = []
        self._lasting_by_message: dict[int, list[Span]] = defaultdict(list)
        self._returned_by_turn: dict[int, list[Span]] = defaultdict(list)

    @property
    def tokens(self) -> int:
        return self._tokens - self.folds.joined_tokens + self.folds.record_tokens + self.note_tokens

    @property
    def lasting_tokens(self) -> int:
        """Returns the tokens that no fold can remove: lasting text and the tool schemas."""
        return self._lasting_tokens - self.folds.joined_tokens

    @property
    def note_tokens(self) -> int:
        """Returns the tokens that are set aside for the notes in all records."""
        left = self._max_record_tokens - self.folds.record_tokens
        return max(0, min(int(self._wanted_note_tokens), left))

    @property
    def last_step_turn(self) -> int:
        return self.step_turns[-1] if self.step_turns else 0

    @property
    def edits_version(self) -> tuple[int, ...]:
        """Returns a value that changes when the edits do, returns aside: nearly only at a step."""
        reasoning = [self.size(span) for span in self.shrunk if span.template_drops]
        return len(self.step_turns), len(self.folds.groups), self.note_tokens, *reasoning

    def follow(self, conversation: Conversation) -> None:
        """Takes a conversation that has the same turns as before, and perhaps more."""
        self.conversation = conversation

    def used(self, pool: Pool) -> int:
        """Returns the tokens that a pool takes, with its records."""
        return self._pool_tokens[pool] + self.record_tokens_in(pool)

    def record_tokens_in(self, pool: Pool) -> int:
        """Returns a pool's tokens for records. Notes may land in either pool, so both pay."""
        if pool is Pool.HISTORY and self.folds.groups:
            return self.folds.record_tokens + self.settings.summary_tokens + self.note_tokens
        return self.note_tokens if pool is Pool.TOOL_RESULTS and self.cleared else 0

    def spans_of(self, number: int) -> Iterator[Span]:
        """Yields what is left of a turn, with the results that returned in it."""
        spans = self.newest if number == self.turn else self.conversation.turns[number].spans
        yield from (span for span in spans if span not in self.dropped)
        yield from (s for s in self._returned_by_turn.get(number, ()) if s not in self.dropped)

    def last_turns(self, turns: int) -> Iterator[Span]:
        for number in range(self.turn + 1)[-turns:]:
            yield from self.spans_of(number) if number in self.unfolded else ()

    def cost(self, spans: Iterable[Span]) -> int:
        """Returns the current tokens of some spans, with their markup."""
        return sum(self.size(span) + span.markup_tokens for span in spans)

    def size(self, span: Span) -> int:
        return self._sizes.get(span, span.tokens)

    def whole_size(self, span: Span) -> int:
        """Returns the tokens of a span's `text`, as before it was shrunk or cleared."""
        if span not in self.replaced:
            return span.tokens
        return self._tokens_as(span, self.replaced[span])

    def text(self, span: Span) -> str:
        return self.replaced.get(span, span.text)

    def is_uncut(self, span: Span) -> bool:
        return span in self.uncut[span.kind]

    def is_gone(self, span: Span) -> bool:
        return span in self.dropped or span in self.cleared

    def is_worth_clearing(self, span: Span) -> bool:
        least = SHORT_RESULT_TOKENS if span.kind is Kind.TOOL_RESULT else 0
        return self.size(span) > least and self.size(span) > 2 * self._record_tokens(span)

    def advance(self, spans: Sequence[Span]) -> Turn:
        """Adds the next turn, which has these spans."""
        self.turn += 1
        turn = self.conversation.turns[self.turn]
        self.newest, self.question = spans, turn.question or self.question
        self.admit(spans)
        if self.turn:
            self.unfolded[self.turn] = None
        if self._until_user_message and turn.has_user_message:
            for span in self._until_user_message:
                if span not in self.dropped:
                    self._resize(span, 0)
                    self.uncut[span.kind].pop(span, None)
            self._until_user_message.clear()
        return turn

    def admit(self, spans: Iterable[Span]) -> None:
        for span in spans:
            tokens = span.tokens + span.markup_tokens
            self._add(span, tokens)
            if span.speaker and span.kind in QUOTABLE:
                self.quotable.append(span)
            if span.kind in LASTING:
                self._lasting_by_message[span.address[0]].append(span)
            if span.pinned:
                self.pinned_tokens += tokens
            else:
                self.uncut[span.kind][span] = None
            if span.template_drops:
                self._until_user_message.append(span)

    def unpin(self, span: Span, question: Sequence[Span]) -> None:
        """Lets a part of the task be cut, now that there is a newer question."""
        self.pinned_tokens -= span.tokens + span.markup_tokens
        self.uncut[span.kind][span] = None
        self.question = question

    def begin_step(self, max_record_tokens: int) -> None:
        """Makes this turn a step. The records' allowance changes only here, and in `drop_notes`."""
        if self.step_turns[-1:] == [self.turn]:
            max_record_tokens = min(max_record_tokens, self._max_record_tokens)
        else:
            self.step_turns.append(self.turn)
        self._max_record_tokens = max_record_tokens
        self.folds.join(max_record_tokens // 2)

    def drop_notes(self, tokens: int) -> None:
        self._max_record_tokens = self.folds.record_tokens + max(0, self.note_tokens - tokens)

    def clear(self, span: Span) -> None:
        """Replaces a span with its record."""
        self._note_cut(span)
        self._resize(span, self._record_tokens(span))
        self.shrunk.pop(span, None)
        self.cleared.add(span)
        self.changes += 1
        is_folded = span.turn > 0 and span.turn not in self.unfolded
        if is_folded and self._drop_if_cleared(span.address[0]):
            self.folds.remove_message(span.turn, span.joinable)

    def shrink(self, span: Span, tokens: int) -> None:
        """Sets a span's size. `edits.py` later drops as much of its middle as that takes."""
        if span.speaker and span.kind in QUOTABLE:
            self.cut_quotable_tokens += self.size(span) - tokens
        self._resize(span, tokens)
        self.shrunk[span] = self.turn
        self.changes += 1

    def replace_text(self, span: Span, text: str) -> None:
        """Puts a shorter text in a span's place."""
        if len(text) < len(self.text(span)):
            tokens = self._tokens_as(span, text)
            if tokens < self.size(span):
                self._resize(span, tokens)
                self.shrunk.pop(span, None)
                self.replaced[span] = text
                self.changes += 1

    def bring_back(self, copy: Span, returned: Returned) -> None:
        """Adds the copy of a cleared result to the newest turn."""
        self.returned[copy] = returned
        self._returned_by_turn[self.turn].append(copy)
        self.admit([copy])

    def fold(self, number: int) -> None:
        """Replaces all of a turn but its lasting text with a record."""
        self._tokens += 0 if self.folds.groups else self.settings.summary_tokens
        del self.unfolded[number]
        self.changes += 1
        self.last_fold_turn = self.turn
        messages, spans = {}, list(self.spans_of(number))
        for span in spans:
            if span.kind in LASTING:
                messages[span.address[0]] = span.joinable
            else:
                self._drop(span)
        left = [joinable for at, joinable in messages.items() if not self._drop_if_cleared(at)]
        calls = Counter(span.tool for span in spans if span.kind is Kind.TOOL_CALL)
        errors = Counter(tool for _, tool in {(s.address[0], s.tool) for s in spans if s.is_error})
        self.folds.add(number, calls, errors, left, len(messages) - len(left))

    def _tokens_as(self, span: Span, text: str) -> int:
        count = self.texts.count
        return span.tokens * count(text) // max(1, count(span.text))

    def _record_tokens(self, span: Span) -> int:
        """Returns what the span would still cost once cleared, without its notes."""
        record = "" if span in self.returned else wording.span_record(span)
        return self.texts.count(record) + 1 if record else 0

    def _drop_if_cleared(self, message: int) -> bool:
        spans = self._lasting_by_message[message]
        if is_cleared := self.cleared.issuperset(reversed(spans)):
            for span in spans:
                self._drop(span)
        return is_cleared

    def _drop(self, span: Span) -> None:
        if span not in self.cleared:
            self._note_cut(span)
        self._add(span, -self.size(span) - span.markup_tokens)
        self.dropped.add(span)

    def _note_cut(self, span: Span) -> None:
        self.uncut[span.kind].pop(span, None)
        size = self.size(span)
        if span.kind is not Kind.PASSAGE and span not in self.returned:
            is_short = span.kind is Kind.TOOL_RESULT and size <= SHORT_RESULT_TOKENS
            is_quoted = is_short or span.kind is Kind.DECISION
            self._wanted_note_tokens += size if is_quoted else size * self.params.note_share
        if span.speaker and span.kind in QUOTABLE:
            self.cut_quotable_tokens += size if span in self.shrunk else span.tokens

    def _resize(self, span: Span, tokens: int) -> None:
        self._add(span, tokens - self.size(span))
        self._sizes[span] = tokens

    def _add(self, span: Span, tokens: int) -> None:
        self._tokens += tokens
        self._pool_tokens[POOLS[span.kind]] += tokens
        if span.kind in LASTING:
            self._lasting_tokens += tokens
