"""Pool marks are checked, and removed from the request that a worker gets."""

from typing import Any

from budget.errors import InvalidRequestError
from budget.history import HashedMessage
from budget.pools import POOL_MARK, Pool, has_marks, is_marked
from budget.prompt import ChatRequest


def without_marks(request: ChatRequest) -> ChatRequest:
    """Returns the request without its pool marks. Its shape has not been checked yet."""
    try:
        unknown = [m for m in request["messages"] if type(m) is not HashedMessage or m.has_marks]
        if not any(map(has_marks, unknown)):
            return request
        messages = [_message(m, f"messages[{i}]") for i, m in enumerate(request["messages"])]
    except (TypeError, KeyError, AttributeError):
        return request  # counting it names the fault
    return {**request, "messages": messages}


def _message(message: dict[str, Any], path: str) -> Any:
    content = message.get("content")
    if isinstance(content, list) and any(map(is_marked, content)):
        parts = [_unmarked(part, f"{path}.content[{i}]") for i, part in enumerate(content)]
        message = {**message, "content": parts}
    return _unmarked(message, path)


def _unmarked(item: Any, path: str) -> Any:
    if not is_marked(item):
        return item
    if item[POOL_MARK] not in tuple(Pool):
        param = f"{path}.{POOL_MARK}"
        raise InvalidRequestError(f"{param} must be one of {', '.join(Pool)}.", param)
    return {key: value for key, value in item.items() if key != POOL_MARK}
