"""A plan holds the cuts made up to some turn, as token counts. `edits.py` turns it into text."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from budget.config import CutName
from budget.cutting import wording
from budget.cutting.folds import Folds
from budget.cutting.spans import KEPT, POOLS, QUOTABLE, Conversation, Kind, Span
from budget.pools import Pool

# Old results, media and reasoning share one queue, so that they go oldest first.
_QUEUE_OF = {
    Kind.TOOL_RESULT: Kind.TOOL_RESULT,
    Kind.MEDIA: Kind.TOOL_RESULT,
    Kind.REASONING: Kind.TOOL_RESULT,
    Kind.PASTED: Kind.PASTED,
    Kind.INSTRUCTIONS: Kind.PASTED,
    Kind.PASSAGE: Kind.PASSAGE,
    Kind.TOOL_CALL: Kind.TOOL_CALL,
}
# Of the tokens that are cut, at most one in this many is set aside for their identifiers.
_CUT_TOKENS_PER_IDENTIFIER_TOKEN = 3
# The turn that set the agent's plan is spared only while it takes at most this share of the room.
_PLAN_TURN_SHARE = 0.25


CutFunction = Callable[["Plan", int], None]
"""A cut takes a plan that is above a target, in tokens, and removes what it may to get there."""


@dataclass(frozen=True, slots=True)
class PlanLimits:
    tokens: int
    order: tuple[CutName, ...]
    """Cuts are made in this order when the total is over."""
    trigger_share: float
    quotas: Mapping[Pool, int]
    borrow: bool
    summary_tokens: int
    """Room for a summary is set aside, whether or not one has been written."""
    summary_turns: int
    exempt_turns: int
    """Quotas, the trigger and summaries skip this many turns, unless `tokens` forces a step."""
    expects_passages: bool
    """If true, room is reserved for passages even in a request that has none."""
    recall: bool
    deep_turn: int
    """If not 0, this turn takes a step whatever its size."""


@dataclass(slots=True)
class RecallSlot:
    """A slot is the room that a plan holds for the recall block of one question."""

    question: Sequence[Span]
    turn: int
    tokens: int


class Plan:
    """A plan is the mutable state on which the cuts work.

    Every operation takes time in proportion to what it changes, so planning is linear.
    """

    def __init__(
        self,
        conversation: Conversation,
        limits: PlanLimits,
        count: Callable[[str], int],
        withheld: frozenset[Span],
    ) -> None:
        """The `withheld` spans do not count with their turn, but only once `admit` gets them."""
        self.conversation, self.limits = conversation, limits
        self.turn = -1
        """The model has not read the results of the newest turn so far."""
        self.newest: list[Span] = []
        self.question: Sequence[Span] = ()
        """The newest question is never archived, however many turns have followed it."""
        self.step_turns: list[int] = []
        self.trigger_tokens = limits.tokens
        """The last step expected the next one at this size."""
        self.summary_turns: list[int] = []
        """A summary is wanted up to each of these turns."""
        self.last_fold_turn = 0
        self.changes = 0
        self.saved: Counter[str] = Counter()
        """Savings are estimated tokens, by the name of the cut."""
        self.pinned_tokens = conversation.fixed_tokens
        self.quotable: list[Span] = []
        """Recall searches these spans, which are in order."""
        self.cut_text_tokens = 0
        """Recall can choose from this much of what has been cut."""
        self.recall_slots: list[RecallSlot] = []
        self.max_slot_tokens = 0
        self.recall_tokens = 0
        self.queues: dict[Kind, deque[Span]] = defaultdict(deque)
        """Queues hold spans that can be cut, oldest first. Some may have been folded since."""
        self.sizes: dict[Span, int] = {}
        """Only a span whose size has changed has an entry."""
        self.cleared: set[Span] = set()
        self.shrunk: set[Span] = set()
        self.replaced: dict[Span, str] = {}
        self.passages_left: dict[Span, int] = {}
        self.folds = Folds(conversation.message_tokens, count)
        self.dropped: set[Span] = set()
        """These spans have gone with their turn, and leave no record of their own."""
        self.first_unfolded_turn = 1
        """All earlier turns are folded, but for those that hold instructions or the plan."""
        self.first_uncleared_turn = 0
        """The quota on tool results has already dealt with all results before this turn."""
        self.record_cap_tokens = 0
        """The records of folds and all identifiers may take this many tokens together."""
        self._count = count
        self._withheld = withheld
        self._tokens = conversation.fixed_tokens
        self._pool_tokens = dict.fromkeys(Pool, 0)
        self._kept_tokens = conversation.fixed_tokens
        self._cut_tokens = 0
        self._to_be_dropped: list[Span] = []
        self._kept_by_message: dict[int, list[Span]] = defaultdict(list)
        self._folded_turns: set[int] = set()
        self._passed_over: list[int] = []
        self._plan_turn = 0

    @property
    def tokens(self) -> int:
        records = self.folds.record_tokens + self.identifier_tokens
        return self._tokens - self.folds.joined_tokens + records + self.recall_tokens

    @property
    def kept_tokens(self) -> int:
        """Returns the tokens that no fold can remove: kept text, pinned or not, and the schemas."""
        return self._kept_tokens - self.folds.joined_tokens

    @property
    def identifier_tokens(self) -> int:
        """Returns the tokens set aside for the identifiers in all records."""
        wanted = self._cut_tokens // _CUT_TOKENS_PER_IDENTIFIER_TOKEN
        left = self.record_cap_tokens - self.folds.record_tokens
        return max(0, min(wanted, left))

    @property
    def last_step_turn(self) -> int:
        return self.step_turns[-1] if self.step_turns else 0

    @property
    def unfolded_turns(self) -> int:
        return self.turn + 1 - self.first_unfolded_turn

    def used(self, pool: Pool) -> int:
        """Returns the tokens that a pool takes, with its records."""
        return self._pool_tokens[pool] + self.record_tokens_in(pool)

    def record_tokens_in(self, pool: Pool) -> int:
        """Returns a pool's tokens for records. Identifiers may land in either pool, so both pay."""
        if pool is Pool.HISTORY and self.folds.groups:
            return self.folds.record_tokens + self.limits.summary_tokens + self.identifier_tokens
        return self.identifier_tokens if pool is Pool.TOOL_RESULTS and self.cleared else 0

    def total_with(self, pool: Pool, tokens: int) -> int:
        """Returns what the plan would cost if the pool had this many tokens."""
        return self.tokens - self.used(pool) + tokens

    def last_turns(self, turns: int) -> Iterator[Span]:
        first = max(self.first_unfolded_turn, self.turn + 1 - turns)
        for turn in self.conversation.turns[first : self.turn + 1]:
            yield from (span for span in turn.spans if self._is_present(span))

    def cost(self, spans: Iterable[Span]) -> int:
        """Returns the current tokens of some spans, with their markup."""
        return sum(self.size(span) + span.markup_tokens for span in spans)

    def size(self, span: Span) -> int:
        return self.sizes.get(span, span.tokens)

    def is_folded(self, span: Span) -> bool:
        return span in self.dropped

    def is_cut(self, span: Span) -> bool:
        return span in self.dropped or span in self.cleared or span in self.shrunk

    def record_tokens(self, span: Span) -> int:
        """Returns what the span would still cost once cleared, without its identifiers."""
        record = wording.span_record(span)
        return self._count(record) + 1 if record else 0

    def is_worth_clearing(self, span: Span) -> bool:
        """Returns whether the span is still there, and costs over twice what its record would."""
        if span in self.cleared or self.is_folded(span):
            return False
        return self.size(span) > 2 * self.record_tokens(span)

    def apply(self, name: str, cut: CutFunction, target_tokens: int) -> None:
        """Makes a cut if the plan is over the target, and adds what it saves under `name`."""
        before, changes = self.tokens, self.changes
        if before > target_tokens:
            cut(self, target_tokens)
        if self.tokens != before or self.changes > changes:
            self.saved[name] += before - self.tokens

    def advance(self) -> None:
        self.turn += 1
        turn = self.conversation.turns[self.turn]
        self.newest, self.question = turn.spans, turn.question or self.question
        self._plan_turn = self.turn if turn.sets_plan else self._plan_turn
        if self._withheld:
            self.newest = [span for span in self.newest if span not in self._withheld]
        self.admit(self.newest)
        if self._to_be_dropped and turn.has_user_message:
            for span in self._to_be_dropped:
                if not self.is_folded(span):
                    self._resize(span, 0)
            self._to_be_dropped.clear()

    def admit(self, spans: Iterable[Span]) -> None:
        """Adds spans to the totals, and to the queues of what can be cut."""
        for span in spans:
            tokens = span.tokens + span.markup_tokens
            self._add(span, tokens)
            if span.speaker and span.kind in QUOTABLE:
                self.quotable.append(span)
            if span.kind in KEPT:
                self._kept_by_message[span.address[0]].append(span)
            if span.pinned:
                self.pinned_tokens += tokens
            elif span.kind in _QUEUE_OF:
                self.queues[_QUEUE_OF[span.kind]].append(span)
            if span.template_drops:
                self._to_be_dropped.append(span)

    def clear(self, span: Span) -> None:
        """Replaces a span with its record."""
        self._note_cut(span)
        self._resize(span, self.record_tokens(span))
        self.shrunk.discard(span)
        self.cleared.add(span)
        self.changes += 1
        if span.turn in self._folded_turns and self._drop_if_cleared(span.address[0]):
            self.folds.remove_message(span.turn, span.joinable)

    def shrink(self, span: Span, tokens: int) -> None:
        """Sets a span's size. `edits.py` later drops as much of its middle as that takes."""
        self._resize(span, tokens)
        self.replaced.pop(span, None)
        self.shrunk.add(span)
        self.changes += 1

    def replace_text(self, span: Span, text: str) -> None:
        if len(text) < len(self.replaced.get(span, span.text)):
            self._resize(span, span.tokens * self._count(text) // max(1, self._count(span.text)))
            self.replaced[span] = text
            self.changes += 1

    def fold_oldest(self) -> None:
        """Folds the first unfolded turn, or passes over it if it holds instructions or the plan."""
        if not self.fold(self.first_unfolded_turn):
            self._passed_over.append(self.first_unfolded_turn)
        self.first_unfolded_turn += 1

    def fold_passed_over(self) -> None:
        """Folds the turns whose instructions have since been archived, or whose plan replaced."""
        self._passed_over = [turn for turn in self._passed_over if not self.fold(turn)]

    def passed_over_tokens(self) -> int:
        """Returns what the turns that could not be folded cost, beside their kept text."""
        spans = (s for turn in self._passed_over for s in self.conversation.turns[turn].spans)
        return self.cost(s for s in spans if s.kind not in KEPT and self._is_present(s))

    def fold(self, number: int) -> bool:
        """Replaces all of a turn but its kept text with a record. Returns False if it must stay."""
        if number in self._folded_turns:
            return True
        spans = self.conversation.turns[number].spans
        instructs = any(s.kind is Kind.INSTRUCTIONS and s not in self.cleared for s in spans)
        if instructs or self._keeps_plan(number):
            return False
        self._tokens += 0 if self._folded_turns else self.limits.summary_tokens
        self._folded_turns.add(number)
        self.changes += 1
        self.last_fold_turn = self.turn
        messages = {}
        for span in spans:
            if span.kind in KEPT:
                messages[span.address[0]] = span.joinable
            else:
                self._drop(span)
        kept = [joinable for at, joinable in messages.items() if not self._drop_if_cleared(at)]
        tools = (span.tool for span in spans if span.kind is Kind.TOOL_CALL)
        self.folds.add(number, tools, kept, len(messages) - len(kept))
        self.folds.join(self.record_cap_tokens // 2)
        return True

    def _keeps_plan(self, number: int) -> bool:
        most = (self.limits.tokens - self.pinned_tokens) * _PLAN_TURN_SHARE
        return number == self._plan_turn and self.conversation.turns[number].reply_tokens <= most

    def _is_present(self, span: Span) -> bool:
        return span not in self._withheld and span not in self.dropped

    def _drop_if_cleared(self, message: int) -> bool:
        spans = self._kept_by_message[message]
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
        if span.kind is not Kind.PASSAGE:
            self._cut_tokens += self.size(span)
        if span.speaker and span.kind in QUOTABLE:
            self.cut_text_tokens += span.tokens

    def _resize(self, span: Span, tokens: int) -> None:
        self._add(span, tokens - self.size(span))
        self.sizes[span] = tokens

    def _add(self, span: Span, tokens: int) -> None:
        self._tokens += tokens
        self._pool_tokens[POOLS[span.kind]] += tokens
        if span.kind in KEPT:
            self._kept_tokens += tokens
