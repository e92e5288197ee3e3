"""Reads the requests of one counter, and says where their tokens are."""

from dataclasses import dataclass
from functools import partial

from budget.chat.adapter import read_chat
from budget.chat.marks import without_marks
from budget.cutting.spans import Conversation, Edits
from budget.cutting.tally import message_costs, pool_use
from budget.fitted import Fitted
from budget.memo import Memo
from budget.pools import MessageCost, Pool, PoolUse
from budget.prompt import Counter, Request
from budget.rules import Rules


@dataclass(slots=True)
class Ledger:
    """Its requests still have their marks. Those in a `Fitted` do not."""

    rules: Rules
    counter: Counter
    memo: Memo

    def read(self, request: Request, *, for_cut: bool = False) -> Conversation:
        return read_chat(request, self.rules.signs, self.counter, self.memo, for_cut=for_cut)

    def uncut(self, request: Request) -> Fitted:
        """Checks the request's shape as well."""
        forwarded = without_marks(request)
        prompt = self.counter.prompt(forwarded)
        pools = partial(self._uncut_pools, request, prompt.tokens)
        return Fitted(forwarded, prompt, prompt.tokens, pools, partial(self._uncut_costs, request))

    def pools(
        self, conversation: Conversation, edits: Edits | None, totals: tuple[int, int]
    ) -> dict[Pool, PoolUse]:
        return pool_use(conversation, edits, totals, self.counter.count, self.rules.quotas)

    def _uncut_pools(self, request: Request, tokens: int) -> dict[Pool, PoolUse]:
        return self.pools(self.read(request), None, (tokens, tokens))

    def _uncut_costs(self, request: Request) -> list[MessageCost]:
        return message_costs(self.read(request), Edits({}, ()), self.counter.count)
