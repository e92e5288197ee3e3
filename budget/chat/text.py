"""A whole message's text is read or replaced here, without parsing it into spans."""

from budget.chat.retrieved import without_tagged
from budget.messages import Message, text_of
from budget.pools import POOL_MARK, Pool
from budget.prompt import ChatRequest


def own_text(message: Message, retrieval_tags: tuple[str, ...]) -> str:
    """Returns a message's text without retrieved text, which the user did not write."""
    content, pool = message.get("content"), message.get(POOL_MARK)
    if isinstance(content, list):
        marks = (part.get(POOL_MARK, pool) if isinstance(part, dict) else pool for part in content)
        content = [p for p, mark in zip(content, marks, strict=True) if mark != Pool.RETRIEVAL]
    elif pool == Pool.RETRIEVAL:
        return ""
    return without_tagged(text_of({"content": content}), retrieval_tags)


def placeholder_message(message: Message, text: str) -> Message:
    """Returns a user message that only keeps the roles alternating, and can be folded."""
    return {**message, "content": text, POOL_MARK: Pool.HISTORY}


def with_suffix(request: ChatRequest, text: str) -> ChatRequest:
    """Appends a text to the last message that is not the assistant's. Any shape is tolerated."""
    messages = list(request["messages"])
    # A last message of the assistant's is one that the model is to continue.
    for index, message in reversed(list(enumerate(messages))):
        if isinstance(message, dict) and message.get("role") != "assistant":
            content = message.get("content")
            if isinstance(content, list):
                messages[index] = message | {"content": [*content, {"type": "text", "text": text}]}
            elif isinstance(content, str | None):
                messages[index] = message | {"content": f"{content}\n\n{text}" if content else text}
            break
    return {**request, "messages": messages}
