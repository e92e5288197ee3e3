"""A plan holds the cuts made up to some turn, as token counts. `edits.py` turns it into text."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from budget.config import CutName
from budget.cutting import wording
from budget.cutting.spans import PINNED, POOLS, Conversation, Kind, Span
from budget.pools import Pool

# Old results, media and reasoning share one queue, so that they go oldest first.
_QUEUE_OF = {
    Kind.TOOL_RESULT: Kind.TOOL_RESULT,
    Kind.MEDIA: Kind.TOOL_RESULT,
    Kind.REASONING: Kind.TOOL_RESULT,
    Kind.PASTED: Kind.PASTED,
    Kind.PASSAGE: Kind.PASSAGE,
}
# Of the tokens that are cut, at most one in this many is set aside for their identifiers.
_CUT_TOKENS_PER_IDENTIFIER_TOKEN = 3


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


@dataclass(slots=True)
class FoldGroup:
    """A fold group is folded turns that share a record. A turn with pinned text closes it."""

    start: int
    stop: int
    calls: dict[str, int] = field(default_factory=dict)
    open: bool = True
    joinable: bool = True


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
        self.conversation = conversation
        self.limit_tokens = limits.tokens
        self.turn = -1
        """The model has not read the results of the newest turn so far."""
        self.newest: list[Span] = []
        self.step_turns: list[int] = []
        self.summary_turns: list[int] = []
        """A summary is wanted up to each of these turns."""
        self.last_fold_turn = 0
        self.changes = 0
        self.saved: Counter[str] = Counter()
        """Savings are estimated tokens, by the name of the cut."""
        self.pinned_tokens = conversation.fixed_tokens
        self.queues: dict[Kind, deque[Span]] = defaultdict(deque)
        """Queues hold spans that can be cut, oldest first. Some may have been folded since."""
        self.sizes: dict[Span, int] = {}
        """Only a span whose size has changed has an entry."""
        self.cleared: set[Span] = set()
        self.shrunk: set[Span] = set()
        self.replaced: dict[Span, str] = {}
        self.passages_left: dict[Span, int] = {}
        self.groups: deque[FoldGroup] = deque()
        self.merged_groups: list[FoldGroup] = []
        """Merged groups precede `groups`, and have been merged as far as they can be."""
        self.first_unfolded_turn = 1
        self.first_uncleared_turn = 0
        """The quota on tool results has already dealt with all results before this turn."""
        self.record_cap_tokens = 0
        """The records of folds and all identifiers may take this many tokens together."""
        self._count = count
        self._withheld = withheld
        self._tokens = conversation.fixed_tokens
        self._pool_tokens = dict.fromkeys(Pool, 0)
        self._summary_tokens = limits.summary_tokens
        self._group_tokens = 0
        self._cut_tokens = 0
        self._to_be_dropped: list[Span] = []
        self._opening_tokens = conversation.message_tokens + count(wording.FOLD_OPENING) + 1
        self._bridge_tokens = conversation.message_tokens + count(wording.BRIDGE)

    @property
    def tokens(self) -> int:
        return self._tokens + self._group_tokens + self.identifier_tokens

    @property
    def identifier_tokens(self) -> int:
        """Returns the tokens set aside for the identifiers in all records."""
        wanted = self._cut_tokens // _CUT_TOKENS_PER_IDENTIFIER_TOKEN
        left = self.record_cap_tokens - self._group_tokens
        return max(0, min(wanted, left))

    @property
    def last_step_turn(self) -> int:
        return self.step_turns[-1] if self.step_turns else 0

    @property
    def unfolded_turns(self) -> int:
        return self.turn + 1 - self.first_unfolded_turn

    @property
    def all_groups(self) -> list[FoldGroup]:
        return [*self.merged_groups, *self.groups]

    def used(self, pool: Pool) -> int:
        """Returns the tokens that a pool takes, with its records."""
        return self._pool_tokens[pool] + self.record_tokens_in(pool)

    def record_tokens_in(self, pool: Pool) -> int:
        """Returns a pool's tokens for records. Identifiers may land in either pool, so both pay."""
        if pool is Pool.HISTORY and self._group_tokens:
            return self._group_tokens + self._summary_tokens + self.identifier_tokens
        return self.identifier_tokens if pool is Pool.TOOL_RESULTS and self.cleared else 0

    def total_with(self, pool: Pool, tokens: int) -> int:
        """Returns what the plan would cost if the pool had this many tokens."""
        return self.tokens - self.used(pool) + tokens

    def last_turns(self, turns: int) -> Iterator[Span]:
        first = max(self.first_unfolded_turn, self.turn + 1 - turns)
        for turn in self.conversation.turns[first : self.turn + 1]:
            yield from (span for span in turn.spans if span not in self._withheld)

    def cost(self, spans: Iterable[Span]) -> int:
        """Returns the current tokens of some spans, with their markup."""
        return sum(self.size(span) + span.markup_tokens for span in spans)

    def size(self, span: Span) -> int:
        return self.sizes.get(span, span.tokens)

    def is_folded(self, span: Span) -> bool:
        return 0 < span.turn < self.first_unfolded_turn and span.kind not in PINNED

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
        if (before := self.tokens) > target_tokens:
            cut(self, target_tokens)
            self.saved[name] += before - self.tokens

    def advance(self) -> None:
        self.turn += 1
        self.newest = self.conversation.turns[self.turn].spans
        if self._withheld:
            self.newest = [span for span in self.newest if span not in self._withheld]
        self.admit(self.newest)
        if self._to_be_dropped and self.conversation.turns[self.turn].has_user_message:
            for span in self._to_be_dropped:
                if not self.is_folded(span):
                    self._resize(span, 0)
            self._to_be_dropped.clear()

    def admit(self, spans: Iterable[Span]) -> None:
        """Adds spans to the totals, and to the queues of what can be cut."""
        for span in spans:
            tokens = span.tokens + span.markup_tokens
            self._tokens += tokens
            self._pool_tokens[POOLS[span.kind]] += tokens
            if span.kind in PINNED:
                self.pinned_tokens += tokens
            if span.kind in _QUEUE_OF:
                self.queues[_QUEUE_OF[span.kind]].append(span)
            if span.template_drops:
                self._to_be_dropped.append(span)

    def clear(self, span: Span) -> None:
        """Replaces a span with its record."""
        if span.kind is not Kind.PASSAGE:
            self._cut_tokens += self.size(span)
        self._resize(span, self.record_tokens(span))
        self.shrunk.discard(span)
        self.cleared.add(span)
        self.changes += 1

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

    def fold(self) -> None:
        """Replaces the oldest unfolded turn with a record, and keeps its pinned spans."""
        turn = self.conversation.turns[self.first_unfolded_turn]
        self.changes += 1
        self.last_fold_turn = self.turn
        if self.first_unfolded_turn == 1:
            self._tokens += self._summary_tokens
        if not self.groups or not self.groups[-1].open:
            self.groups.append(FoldGroup(self.first_unfolded_turn, self.first_unfolded_turn))
            self._group_tokens += self._opening_tokens + self._bridge_tokens
        group = self.groups[-1]
        self.first_unfolded_turn = group.stop = self.first_unfolded_turn + 1
        for span in turn.spans:
            if span.kind in PINNED:
                group.open, group.joinable = False, turn.joinable
                continue
            tokens = self.size(span) + span.markup_tokens
            self._tokens -= tokens
            self._pool_tokens[POOLS[span.kind]] -= tokens
            if span not in self.cleared and span.kind is not Kind.PASSAGE:
                self._cut_tokens += self.size(span)
            if span.kind is Kind.TOOL_CALL:
                self._add_calls(group, span.tool, 1)
        if not group.open:
            self._group_tokens -= self._bridge_tokens
        self.merge_groups(self.record_cap_tokens // 2)

    def merge_groups(self, max_tokens: int) -> None:
        """Merges the oldest groups, and their user messages, until the records fit `max_tokens`.

        The last two groups stay apart, so that the user's latest message remains one of its own.
        """
        while self._group_tokens > max_tokens and len(self.groups) > 2:
            group = self.groups.popleft()
            if not (self.merged_groups and self.merged_groups[-1].joinable and group.joinable):
                self.merged_groups.append(group)
                continue
            self.merged_groups[-1].stop = group.stop
            for tool, times in group.calls.items():
                self._group_tokens -= self._line_tokens(tool)
                self._add_calls(self.merged_groups[-1], tool, times)
            self._group_tokens -= self._opening_tokens
            saved = self.conversation.message_tokens - self._count(wording.JOINER)
            self._tokens -= saved
            self.pinned_tokens -= saved

    def _add_calls(self, group: FoldGroup, tool: str, times: int) -> None:
        if tool not in group.calls:
            self._group_tokens += self._line_tokens(tool)
        group.calls[tool] = group.calls.get(tool, 0) + times

    def _line_tokens(self, tool: str) -> int:
        return self._count(wording.call_line(tool, 99))

    def _resize(self, span: Span, tokens: int) -> None:
        change = tokens - self.size(span)
        self.sizes[span] = tokens
        self._tokens += change
        self._pool_tokens[POOLS[span.kind]] += change
        if span.kind in PINNED:
            self.pinned_tokens += change
