"""One chat request as the cut sees it."""

from functools import partial

from budget.chat.costs import head_probe, measure_costs, measure_head, switches
from budget.chat.read import Reader
from budget.chat.retrieved import Signs
from budget.cutting.spans import Conversation
from budget.memo import Memo
from budget.prompt import ChatRequest, TokenCounter


def read_chat(
    request: ChatRequest, signs: Signs, counter: TokenCounter, memo: Memo, *, for_cut: bool = False
) -> Conversation:
    fields = switches(request)
    costs = memo.get(counter, "costs", fields, partial(measure_costs, fields, counter))
    probe = head_probe(request)
    measure = partial(measure_head, probe, costs, counter)
    # Some templates print today's date, so a remembered size could part two replicas' cuts.
    head_tokens = measure() if for_cut else memo.get(counter, "head", probe, measure)
    return Reader(costs, signs, counter, memo).read(request, head_tokens)
