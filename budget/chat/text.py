"""A message's text, for the steps that read whole messages."""

from budget.chat.costs import Message
from budget.chat.marks import MARK
from budget.chat.read import text_field
from budget.pools import Pool


def text_of(message: Message) -> str:
    content = message.get("content") or ""
    if isinstance(content, str):
        return content
    texts = (p if isinstance(p, str) else p.get(text_field(p)) for p in content)
    return "\n".join(filter(None, texts))


def stand_in(message: Message, text: str) -> Message:
    """A user message that only keeps the roles alternating, and so may go with its turn."""
    return {**message, "content": text, MARK: Pool.HISTORY}
