"""A pool mark is the `x-warmgate-pool` key, by which a client assigns text to a pool."""

from typing import Any

from budget.errors import InvalidRequestError
from budget.pools import Pool
from budget.prompt import ChatRequest

POOL_MARK = "x-warmgate-pool"


def without_marks(request: ChatRequest) -> ChatRequest:
    """Returns the request without its pool marks. Its shape has not been checked yet."""
    try:
        if not _has_marks(request["messages"]):
            return request
        messages = [_message(m, f"messages[{i}]") for i, m in enumerate(request["messages"])]
    except (TypeError, KeyError, AttributeError):
        return request  # counting it names the fault
    return {**request, "messages": messages}


def _has_marks(messages: list[dict[str, Any]]) -> bool:
    for message in messages:
        content = message.get("content")
        if POOL_MARK in message or (type(content) is list and any(map(_is_marked, content))):
            return True
    return False


def _is_marked(item: object) -> bool:
    return isinstance(item, dict) and POOL_MARK in item


def _message(message: dict[str, Any], path: str) -> Any:
    content = message.get("content")
    if isinstance(content, list) and any(map(_is_marked, content)):
        parts = [_unmarked(part, f"{path}.content[{i}]") for i, part in enumerate(content)]
        message = {**message, "content": parts}
    return _unmarked(message, path)


def _unmarked(item: Any, path: str) -> Any:
    if not _is_marked(item):
        return item
    if item[POOL_MARK] not in tuple(Pool):
        param = f"{path}.{POOL_MARK}"
        raise InvalidRequestError(f"{param} must be one of {', '.join(Pool)}.", param)
    return {key: value for key, value in item.items() if key != POOL_MARK}
