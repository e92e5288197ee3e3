"""A worker can count a text-only copy of a request without fetching its media."""

from budget.counting.media import MediaParts, digest
from budget.counting.messages import template_messages
from budget.counting.shapes import Json, flag
from budget.counting.variables import variables
from budget.prompt import ChatRequest

_FILLER = " a"  # one token in any vocabulary
_NAME_TOKENS = 12


def without_media(request: ChatRequest, media_tokens: int) -> tuple[ChatRequest, int]:
    """Checks the request's shape, and returns it with the number of media parts replaced.

    Each becomes a text of about `media_tokens` tokens that opens with a digest of its content.
    """
    variables(request, {})
    flag(request, "add_special_tokens")
    media = MediaParts()
    template_messages(request.get("messages"), media, as_parts=False)
    if not media.parts:
        return request, 0
    filler = _FILLER * (media_tokens - _NAME_TOKENS)
    texts = {id(p): {"type": "text", "text": digest(p)[:8].hex() + filler} for p in media.parts}

    def replaced(message: Json) -> Json:
        if not isinstance(content := message.get("content"), list):
            return message
        return message | {"content": [texts.get(id(part), part) for part in content]}

    return {**request, "messages": list(map(replaced, request["messages"]))}, len(media.parts)
