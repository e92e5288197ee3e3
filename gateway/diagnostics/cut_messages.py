"""Which messages a cut changed, given by position, role, tool name and size."""

from dataclasses import dataclass
from heapq import nlargest

from gateway.base.printing import printable
from gateway.diagnostics.messages import result_tools
from gateway.request.prepared import Chat

MAX_LISTED = 50
_ROLES = ("system", "developer", "user", "assistant", "tool")


@dataclass(slots=True)
class CutMessage:
    index: int
    turn: int
    role: str
    tool: str | None
    original_tokens: int
    tokens: int


@dataclass(slots=True)
class CutMessages:
    count: int
    largest: list[CutMessage]
    """Those that lost the most tokens are listed, in the conversation's order."""


def find_cut_messages(chat: Chat) -> CutMessages:
    messages, costs = chat.repaired.request["messages"], chat.fitted.message_costs()
    lost = {
        index: cost.original_tokens - cost.tokens
        for index, cost in enumerate(costs[: len(messages)])
        if cost.tokens < cost.original_tokens
    }
    tools, largest = result_tools(messages), []
    for index in sorted(nlargest(MAX_LISTED, lost, key=lost.__getitem__)):
        role, cost = messages[index]["role"], costs[index]
        tool = printable(tools[index]) if index in tools else None
        role = role if role in _ROLES else "other"
        largest.append(CutMessage(index, cost.turn, role, tool, cost.original_tokens, cost.tokens))
    return CutMessages(len(lost), largest)
