"""vLLM drops the documents in a tool result, so those that hold text are forwarded as text."""

from budget.serving import POOL_MARK, Json
from gateway.request.body import Body
from gateway.request.values import DOCUMENT_TYPES

DROPPED = "vLLM drops a block of a tool result, such as a PDF, that is neither text nor an image."


def with_documents_as_text(body: Body) -> Body:
    if body.contents.rare.isdisjoint(DOCUMENT_TYPES):
        return body
    given = _listed(body.fields, "messages")
    messages = list(map(_message, given))
    return body if messages == given else body.with_fields({**body.fields, "messages": messages})


def document_blocks(item: object) -> list[Json]:
    """Return the blocks that a document or a search result holds, and none for anything else."""
    match item:
        case {"type": "document", "source": {"type": "text", "data": content}}:
            pass
        case {"type": "document", "source": {"type": "content", "content": content}}:
            pass
        case {"type": "search_result", "content": content}:
            pass
        case _:
            return []
    assert isinstance(item, dict)
    headings = [item.get(key) for key in ("title", "source", "context")]
    pieces = [text for text in headings if text and isinstance(text, str)]
    pieces += content if isinstance(content, list) else [content]
    mark = {POOL_MARK: item[POOL_MARK]} if POOL_MARK in item else {}
    return [mark | (p if isinstance(p, dict) else {"type": "text", "text": p}) for p in pieces]


def _message(message: Json) -> Json:
    blocks = list(map(_block, _listed(message)))
    return message if blocks == _listed(message) else {**message, "content": blocks}


def _block(block: Json) -> Json:
    if not (_is_result(block) and (items := _listed(block))):
        return block
    return {**block, "content": [new for item in items for new in document_blocks(item) or [item]]}


def _is_result(block: object) -> bool:
    return isinstance(block, dict) and block.get("type") == "tool_result"


def _listed(holder: object, key: str = "content") -> list[Json]:
    """Return a list of the holder's. Whatever is malformed is left for the reader to refuse."""
    value = holder.get(key) if isinstance(holder, dict) else None
    return value if isinstance(value, list) else []
