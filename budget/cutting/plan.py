"""The state of a cut while it walks through a conversation. It deals in sizes."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from budget.cutting import wording
from budget.cutting.limits import Limits
from budget.cutting.spans import PINNED, POOLS, Conversation, Kind, Span
from budget.pools import Pool

# Old results, media and reasoning wait in one line, so that they go oldest first.
_LINES = {
    Kind.RESULT: Kind.RESULT,
    Kind.MEDIA: Kind.RESULT,
    Kind.REASONING: Kind.RESULT,
    Kind.PASTED: Kind.PASTED,
    Kind.PASSAGE: Kind.PASSAGE,
}
# Of the tokens that are cut, at most one in this many is set aside for their identifiers.
_CUT_TOKENS_PER_NAME_TOKEN = 3


@dataclass(slots=True)
class Run:
    """Folded turns that share a record. It is open until a turn with something pinned ends it."""

    start: int
    stop: int
    calls: dict[str, int] = field(default_factory=dict)
    open: bool = True
    joinable: bool = True


class Plan:
    """Every operation takes time in proportion to what it changes, so a walk is linear."""

    def __init__(
        self,
        conversation: Conversation,
        limits: Limits,
        count: Callable[[str], int],
        withheld: frozenset[Span],
    ) -> None:
        """The `withheld` spans count only once they are admitted, and not with their turn."""
        self.conversation = conversation
        self.limit_tokens = limits.tokens
        self.turn = -1
        """The newest turn so far, which the model has not read."""
        self.newest: list[Span] = []
        self.steps: list[int] = []
        """The turns at which a step fell."""
        self.summary_turns: list[int] = []
        """The turns up to which a summary is wanted."""
        self.folded_at = 0
        self.changes = 0
        self.saved: Counter[str] = Counter()
        """About how much each kind of cut has saved."""
        self.pinned_tokens = conversation.head_tokens
        self.waiting: dict[Kind, deque[Span]] = defaultdict(deque)
        """Spans that a step may take, oldest first. Some may have gone with their turn."""
        self.sizes: dict[Span, int] = {}
        """The tokens left to each span that no longer costs what it did."""
        self.cleared: set[Span] = set()
        self.shrunk: set[Span] = set()
        self.rewritten: dict[Span, str] = {}
        self.passages_left: dict[Span, int] = {}
        self.runs: deque[Run] = deque()
        self.old_runs: list[Run] = []
        """The runs before `runs`, which have been merged as far as they can be."""
        self.first_whole_turn = 1
        self.record_cap_tokens = 0
        self._count = count
        self._withheld = withheld
        self._tokens = conversation.head_tokens
        self._pool_tokens = dict.fromkeys(Pool, 0)
        self._summary_tokens = limits.summary_tokens
        self._run_tokens = 0
        self._cut_tokens = 0
        self._fleeting: list[Span] = []
        self._opening_tokens = conversation.message_tokens + count(wording.FOLD_OPENING) + 1
        self._bridge_tokens = conversation.message_tokens + count(wording.BRIDGE)

    @property
    def tokens(self) -> int:
        return self._tokens + self._run_tokens + self.name_tokens

    @property
    def name_tokens(self) -> int:
        """The allowance for the identifiers in all records."""
        wanted = self._cut_tokens // _CUT_TOKENS_PER_NAME_TOKEN
        left = self.record_cap_tokens - self._run_tokens
        return max(0, min(wanted, left))

    @property
    def stepped_at(self) -> int:
        return self.steps[-1] if self.steps else 0

    @property
    def whole_turns(self) -> int:
        return self.turn + 1 - self.first_whole_turn

    def used(self, pool: Pool) -> int:
        return self._pool_tokens[pool] + self.record_tokens_in(pool)

    def record_tokens_in(self, pool: Pool) -> int:
        """Identifiers may land in either pool that has records, so both are charged for all."""
        if pool is Pool.HISTORY and self._run_tokens:
            return self._run_tokens + self._summary_tokens + self.name_tokens
        return self.name_tokens if pool is Pool.TOOL_RESULTS and self.cleared else 0

    def total_with(self, pool: Pool, tokens: int) -> int:
        """What the plan would cost if the pool had this many tokens."""
        return self.tokens - self.used(pool) + tokens

    def last_turns(self, turns: int) -> Iterator[Span]:
        first = max(self.first_whole_turn, self.turn + 1 - turns)
        for turn in self.conversation.turns[first : self.turn + 1]:
            yield from (span for span in turn.spans if span not in self._withheld)

    def cost(self, spans: Iterable[Span]) -> int:
        return sum(self.size(span) + span.frame_tokens for span in spans)

    def size(self, span: Span) -> int:
        return self.sizes.get(span, span.tokens)

    def is_folded(self, span: Span) -> bool:
        return 0 < span.turn < self.first_whole_turn and span.kind not in PINNED

    def record_tokens(self, span: Span) -> int:
        """What the span would still cost once cleared, its identifiers aside."""
        record = wording.span_record(span)
        return self._count(record) + 1 if record else 0

    def is_worth_clearing(self, span: Span) -> bool:
        """A short result says more than its record would, at about the same price."""
        if span in self.cleared or self.is_folded(span):
            return False
        return self.size(span) > 2 * self.record_tokens(span)

    def run(self, name: str, step: Callable[["Plan", int], None], target: int) -> None:
        if (before := self.tokens) > target:
            step(self, target)
            self.saved[name] += before - self.tokens

    def advance(self) -> None:
        """Take in the next turn."""
        self.turn += 1
        self.newest = self.conversation.turns[self.turn].spans
        if self._withheld:
            self.newest = [span for span in self.newest if span not in self._withheld]
        self.admit(self.newest)
        if self._fleeting and self.conversation.turns[self.turn].has_user_message:
            for span in self._fleeting:
                if not self.is_folded(span):
                    self._resize(span, 0)
            self._fleeting.clear()

    def admit(self, spans: Iterable[Span]) -> None:
        for span in spans:
            tokens = span.tokens + span.frame_tokens
            self._tokens += tokens
            self._pool_tokens[POOLS[span.kind]] += tokens
            if span.kind in PINNED:
                self.pinned_tokens += tokens
            if span.kind in _LINES:
                self.waiting[_LINES[span.kind]].append(span)
            if span.fleeting:
                self._fleeting.append(span)

    def clear(self, span: Span) -> None:
        """Replace a span with its record."""
        if span.kind is not Kind.PASSAGE:
            self._cut_tokens += self.size(span)
        self._resize(span, self.record_tokens(span))
        self.shrunk.discard(span)
        self.cleared.add(span)
        self.changes += 1

    def shrink(self, span: Span, tokens: int) -> None:
        self._resize(span, tokens)
        self.rewritten.pop(span, None)
        self.shrunk.add(span)
        self.changes += 1

    def rewrite(self, span: Span, text: str) -> None:
        if len(text) < len(self.rewritten.get(span, span.text)):
            self._resize(span, span.tokens * self._count(text) // max(1, self._count(span.text)))
            self.rewritten[span] = text
            self.changes += 1

    def fold(self) -> None:
        """Replace the oldest whole turn with a record, keeping what is pinned in it."""
        turn = self.conversation.turns[self.first_whole_turn]
        self.changes += 1
        self.folded_at = self.turn
        if self.first_whole_turn == 1:
            self._tokens += self._summary_tokens
        if not self.runs or not self.runs[-1].open:
            self.runs.append(Run(self.first_whole_turn, self.first_whole_turn))
            self._run_tokens += self._opening_tokens + self._bridge_tokens
        run = self.runs[-1]
        self.first_whole_turn = run.stop = self.first_whole_turn + 1
        for span in turn.spans:
            if span.kind in PINNED:
                run.open, run.joinable = False, turn.joinable
                continue
            tokens = self.size(span) + span.frame_tokens
            self._tokens -= tokens
            self._pool_tokens[POOLS[span.kind]] -= tokens
            if span not in self.cleared and span.kind is not Kind.PASSAGE:
                self._cut_tokens += self.size(span)
            if span.kind is Kind.CALL:
                self._add_calls(run, span.tool, 1)
        if not run.open:
            self._run_tokens -= self._bridge_tokens
        self.merge_runs(self.record_cap_tokens // 2)

    def merge_runs(self, run_tokens: int) -> None:
        """Let the oldest runs share a record, and their user text a message, to cost this much.

        The last two runs stay apart, so the user's latest message remains one of its own.
        """
        while self._run_tokens > run_tokens and len(self.runs) > 2:
            run = self.runs.popleft()
            if not (self.old_runs and self.old_runs[-1].joinable and run.joinable):
                self.old_runs.append(run)
                continue
            self.old_runs[-1].stop = run.stop
            for tool, times in run.calls.items():
                self._run_tokens -= self._line_tokens(tool)
                self._add_calls(self.old_runs[-1], tool, times)
            self._run_tokens -= self._opening_tokens
            saved = self.conversation.message_tokens - self._count(wording.JOINER)
            self._tokens -= saved
            self.pinned_tokens -= saved

    def _add_calls(self, run: Run, tool: str, times: int) -> None:
        if tool not in run.calls:
            self._run_tokens += self._line_tokens(tool)
        run.calls[tool] = run.calls.get(tool, 0) + times

    def _line_tokens(self, tool: str) -> int:
        return self._count(wording.call_line(tool, 99))

    def _resize(self, span: Span, tokens: int) -> None:
        change = tokens - self.size(span)
        self.sizes[span] = tokens
        self._tokens += change
        self._pool_tokens[POOLS[span.kind]] += change
        if span.kind in PINNED:
            self.pinned_tokens += change
