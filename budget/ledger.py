"""Reads the requests of one counter, and says where their tokens are."""

from dataclasses import dataclass
from functools import partial

from budget.chat.adapter import read_chat
from budget.chat.costs import switches
from budget.chat.marks import without_marks
from budget.chat.text import with_suffix
from budget.cutting.spans import Conversation, Edits, Kind
from budget.cutting.tally import (
    NO_WEIGHTS,
    Weights,
    add_turns,
    message_costs,
    pool_use,
    uncut_pool_use,
)
from budget.fitted import Fitted
from budget.memo import Memo
from budget.messages import SYSTEM_ROLES
from budget.pools import MessageCost, Pool, PoolUse
from budget.prompt import ChatRequest, TokenCounter
from budget.rules import Rules


@dataclass(slots=True)
class Ledger:
    """Its requests still have their marks. Those in a `Fitted` do not."""

    rules: Rules
    counter: TokenCounter
    memo: Memo
    suffix: str = ""

    def read(self, request: ChatRequest, *, for_cut: bool = False) -> Conversation:
        return read_chat(request, self.rules.signs, self.counter, self.memo, for_cut=for_cut)

    def forwarded(self, request: ChatRequest) -> ChatRequest:
        request = without_marks(request)
        return with_suffix(request, self.suffix) if self.suffix else request

    def uncut(self, request: ChatRequest) -> Fitted:
        """Checks the request's shape as well."""
        forwarded = self.forwarded(request)
        prompt = self.counter.prompt(forwarded)
        pools = partial(self._uncut_pools, request, prompt.tokens)
        return Fitted(forwarded, prompt, prompt.tokens, pools, partial(self._uncut_costs, request))

    def pools(
        self, conversation: Conversation, edits: Edits, totals: tuple[int, int]
    ) -> dict[Pool, PoolUse]:
        return pool_use(conversation, edits, totals, self.counter.count, self.rules.quotas)

    def _uncut_pools(self, request: ChatRequest, tokens: int) -> dict[Pool, PoolUse]:
        """Reads only the last turn, if all before it was an earlier request."""
        messages = request["messages"]
        roles = [message["role"] for message in messages]
        known = _last_turn(roles)
        read: list[Conversation] = []

        def weigh(before: Weights | None) -> Weights:
            if before:
                opening = [{"role": "system", "content": ""}] * (roles[0] in SYSTEM_ROLES)
                opening.append(messages[roles.index("user")])
                read.append(self.read({**request, "messages": opening + messages[known:]}))
                first, last = read[0].turns
                # Later user messages read otherwise while only retrieved text has come before.
                if any(s.kind is Kind.WORDS for s in first.spans):
                    return add_turns(before, [last])
            read[:] = [self.read(request)]
            return add_turns(NO_WEIGHTS, read[0].turns)

        purpose = ("pools", hash(repr(switches(request))))
        weights = self.memo.extend(self.counter, purpose, messages, known, weigh)
        return uncut_pool_use(weights, read[0], tokens, self.rules.quotas)

    def _uncut_costs(self, request: ChatRequest) -> list[MessageCost]:
        return message_costs(self.read(request), Edits({}, ()), self.counter.count)


def _last_turn(roles: list[str]) -> int:
    """Where it begins, or 0 if the messages before it would read otherwise by themselves."""
    start = next((at for at in range(len(roles) - 2, 0, -1) if roles[at] == "assistant"), 0)
    return start if "user" in roles[:start] and roles[start - 1] != "assistant" else 0
