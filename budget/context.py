"""The fit context is what all phases of fitting one request share."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial

from budget.chat.costs import (
    TemplateCosts,
    fixed_probe,
    measure_costs,
    measure_fixed,
    template_options,
)
from budget.chat.decisions import find_decisions
from budget.chat.instructions import find_instructions
from budget.chat.marks import without_marks
from budget.chat.read import ChatParser
from budget.chat.stored_reading import read_as_stored
from budget.chat.text import with_suffix
from budget.chat.user_text import classify_user_text
from budget.fitted import Fitted
from budget.history import History, serialize
from budget.memo import Memo
from budget.pools import MessageCost, Pool, PoolUse
from budget.prompt import ChatRequest, TokenCounter
from budget.reading import Reading
from budget.rules import Rules
from budget.spans import Conversation, Edits
from budget.usage import NO_WEIGHTS, add_turns, message_costs, uncut_pool_use


@dataclass(slots=True)
class FitContext:
    """A context parses and counts the versions of one request, with one tenant's counter.

    Its methods take requests that still have their pool marks. The request in a `Fitted` has none.
    """

    rules: Rules
    counter: TokenCounter
    memo: Memo
    suffix: str = ""
    deep_turn: int = 0

    @property
    def cuts_within_budget(self) -> bool:
        return self.rules.cuts_within_budget or self.deep_turn > 0

    def parse(self, request: ChatRequest) -> Conversation:
        """Returns the spans of a request whose shape has been checked, each with its token cost."""
        return self.read(request, self.fixed_tokens(request), None)[0]

    def parse_as_stored(self, request: ChatRequest) -> Conversation:
        conversation = self._parser(request).parse(request, self.fixed_tokens(request))
        return read_as_stored(conversation, self.counter.count)

    def read(
        self, request: ChatRequest, fixed_tokens: int, before: Reading | None
    ) -> tuple[Conversation, Reading]:
        """Returns the turns that follow an earlier reading, and the reading of the whole request.

        It returns all turns if the new ones show a label, since earlier ones then read otherwise.
        """
        start, first_turn = (before.messages, before.turns) if before else (0, 0)
        messages, rules, count = request["messages"], self.rules, self.counter.count
        new = self._parser(request).parse(request, fixed_tokens, start, first_turn)
        labels = classify_user_text(new.turns, count, before.labels if before else None)
        if before and labels != before.labels:
            return self.read(request, fixed_tokens, None)
        known_skills = before.skills if before else None
        skills = find_instructions(new, rules.keep_tools, rules.budget, count, known_skills)
        find_decisions(new.turns, count)
        weights = add_turns(before.weights if before else NO_WEIGHTS, new.turns, first_turn)
        turns, is_whole_turn = first_turn + len(new.turns), messages[-1]["role"] != "assistant"
        return new, Reading(len(messages), turns, labels, skills, weights, is_whole_turn)

    def reading_key(self, request: ChatRequest, fixed_tokens: int) -> Hashable:
        """Returns what decides a reading, besides the messages, the counter and the config."""
        return serialize(template_options(request)), fixed_tokens, self.rules.budget

    def fixed_tokens(self, request: ChatRequest, *, is_cached: bool = True) -> int:
        probe = fixed_probe(request)
        measure = partial(measure_fixed, probe, self._costs(request), self.counter)
        return self.memo.get(self.counter, "fixed", probe, measure) if is_cached else measure()

    def _parser(self, request: ChatRequest) -> ChatParser:
        return ChatParser(self._costs(request), self.rules.markers, self.counter, self.memo)

    def _costs(self, request: ChatRequest) -> TemplateCosts:
        counter, options = self.counter, template_options(request)
        return self.memo.get(counter, "costs", options, partial(measure_costs, options, counter))

    def outgoing(self, request: ChatRequest) -> ChatRequest:
        """Returns the request as a worker gets it: without pool marks, and with the suffix."""
        request = without_marks(request)
        return with_suffix(request, self.suffix) if self.suffix else request

    def measure(self, request: ChatRequest) -> Fitted:
        """Checks a request's shape and counts it, without cutting it."""
        outgoing = self.outgoing(request)
        prompt = self.counter.prompt(outgoing)
        history = prompt.history if outgoing is request else None
        pools = partial(self._uncut_pools, request, history, prompt.tokens)
        return Fitted(outgoing, prompt, prompt.tokens, pools, partial(self._uncut_costs, request))

    def _uncut_pools(
        self, request: ChatRequest, history: History | None, tokens: int
    ) -> dict[Pool, PoolUse]:
        history, fixed_tokens = history or History(request["messages"]), self.fixed_tokens(request)
        purpose = ("pools", self.reading_key(request, fixed_tokens))
        _, before = self.memo.take(self.counter, purpose, history, history.request_ends)
        new, reading = self.read(request, fixed_tokens, before)
        if reading.is_resumable:
            self.memo.store(self.counter, purpose, history, reading.messages, reading)
        return uncut_pool_use(reading.weights, new, tokens, self.rules.quotas)

    def _uncut_costs(self, request: ChatRequest) -> list[MessageCost]:
        return message_costs(self.parse(request), Edits({}), self.counter.count)
