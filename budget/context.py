"""The fit context is what all phases of fitting one request share."""

from dataclasses import dataclass
from functools import partial

from budget.chat.costs import fixed_probe, measure_costs, measure_fixed, template_options
from budget.chat.decisions import find_decisions
from budget.chat.instructions import find_instructions
from budget.chat.marks import without_marks
from budget.chat.read import ChatParser
from budget.chat.stored_reading import read_as_stored
from budget.chat.text import with_suffix
from budget.chat.user_text import Labels, classify_user_text
from budget.fitted import Fitted
from budget.memo import Memo
from budget.messages import SYSTEM_ROLES
from budget.pools import MessageCost, Pool, PoolUse
from budget.prompt import ChatRequest, TokenCounter
from budget.rules import Rules
from budget.spans import Conversation, Edits, Kind
from budget.usage import NO_WEIGHTS, PoolWeights, add_turns, message_costs, uncut_pool_use

_Weighed = tuple[PoolWeights, Labels]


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

    def parse(self, request: ChatRequest, *, for_cut: bool = False) -> Conversation:
        """Returns the spans of a request whose shape has been checked, each with its token cost."""
        self._classify(conversation := self._read(request, for_cut))
        return conversation

    def parse_as_stored(self, request: ChatRequest) -> Conversation:
        return read_as_stored(self._read(request), self.counter.count)

    def _classify(self, conversation: Conversation, known: Labels | None = None) -> Labels:
        labels = classify_user_text(conversation.turns, self.counter.count, known)
        find_instructions(
            conversation, self.rules.keep_tools, self.rules.budget, self.counter.count
        )
        find_decisions(conversation.turns)
        return labels

    def _read(self, request: ChatRequest, for_cut: bool = False) -> Conversation:
        counter, memo, options = self.counter, self.memo, template_options(request)
        costs = memo.get(counter, "costs", options, partial(measure_costs, options, counter))
        probe = fixed_probe(request)
        measure = partial(measure_fixed, probe, costs, counter)
        # Some templates print today's date, so a cached size could make replicas cut differently.
        fixed_tokens = measure() if for_cut else memo.get(counter, "fixed", probe, measure)
        return ChatParser(costs, self.rules.markers, counter, memo).parse(request, fixed_tokens)

    def outgoing(self, request: ChatRequest) -> ChatRequest:
        """Returns the request as a worker gets it: without pool marks, and with the suffix."""
        request = without_marks(request)
        return with_suffix(request, self.suffix) if self.suffix else request

    def measure(self, request: ChatRequest) -> Fitted:
        """Checks a request's shape and counts it, without cutting it."""
        outgoing = self.outgoing(request)
        prompt = self.counter.prompt(outgoing)
        pools = partial(self._uncut_pools, request, prompt.tokens)
        return Fitted(outgoing, prompt, prompt.tokens, pools, partial(self._uncut_costs, request))

    def _uncut_pools(self, request: ChatRequest, tokens: int) -> dict[Pool, PoolUse]:
        """If earlier turns are cached, only the last one is parsed."""
        messages = request["messages"]
        roles = [message["role"] for message in messages]
        known = _last_turn(roles)
        parsed: list[Conversation] = []

        def weigh(before: _Weighed | None) -> _Weighed:
            if before:
                opening = [{"role": "system", "content": ""}] * (roles[0] in SYSTEM_ROLES)
                opening.append(messages[roles.index("user")])
                parsed.append(self._read({**request, "messages": opening + messages[known:]}))
                labels = self._classify(parsed[0], before[1])
                first, last = parsed[0].turns
                # Earlier messages read otherwise once a new label is known, or before any task.
                if labels == before[1] and any(s.kind is Kind.USER_TEXT for s in first.spans):
                    return add_turns(before[0], [last]), labels
            parsed[:] = [self._read(request)]
            labels = self._classify(parsed[0])
            return add_turns(NO_WEIGHTS, parsed[0].turns), labels

        purpose = ("pools", hash(repr(template_options(request))))
        weights, _ = self.memo.extend(self.counter, purpose, messages, known, weigh)
        return uncut_pool_use(weights, parsed[0], tokens, self.rules.quotas)

    def _uncut_costs(self, request: ChatRequest) -> list[MessageCost]:
        return message_costs(self.parse(request), Edits({}), self.counter.count)


def _last_turn(roles: list[str]) -> int:
    """Returns the index at which the last turn begins, or 0 if it cannot be parsed apart."""
    start = next((at for at in range(len(roles) - 2, 0, -1) if roles[at] == "assistant"), 0)
    return start if "user" in roles[:start] and roles[start - 1] != "assistant" else 0
