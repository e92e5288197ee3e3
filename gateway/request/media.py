"""A worker takes only so many images in one prompt, so the oldest give way to records."""

from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

from budget.serving import ChatRequest, system_message_count
from gateway.request.edits import Edited

MODALITIES = {
    **dict.fromkeys(("image_url", "input_image"), "image"),
    **dict.fromkeys(("audio_url", "input_audio"), "audio"),
    "video_url": "video",
}
"""vLLM limits each modality by itself. The keys are the types of content parts."""
_RECORDS = {
    "image": "[An image was removed.]",
    "audio": "[Audio was removed.]",
    "video": "[A video was removed.]",
}

_Place = tuple[int, int]
"""A place is the index of a message and that of one of its parts."""


def drop_media(limits: Mapping[str, int], request: ChatRequest) -> Iterator[Edited]:
    """Drop the oldest media that the model has seen. A malformed request passes unchanged."""
    given = request.get("messages")
    if not isinstance(given, list) or not all(isinstance(message, dict) for message in given):
        return
    messages, removed = list(given), 0
    for modality, limit in limits.items():
        for index, position in _dropped(given, modality, limit):
            if messages[index] is given[index]:
                messages[index] = {**given[index], "content": list(given[index]["content"])}
            messages[index]["content"][position] = {"type": "text", "text": _RECORDS[modality]}
            removed += 1
    if removed:
        yield Edited("drop_media", removed, {**request, "messages": messages})


def _dropped(messages: list[dict[str, Any]], modality: str, limit: int) -> Iterator[_Place]:
    """A request that passes the limit goes down to half of it, so the next ones only append."""
    first = system_message_count(messages)
    room = limit - sum(len(_places(messages, index, modality)) for index in range(first))
    seen: deque[_Place] = deque()
    unseen: list[_Place] = []
    for index in range(first, len(messages) + 1):
        if index == len(messages) or messages[index].get("role") == "assistant":
            if len(seen) + len(unseen) > room:
                while seen and len(seen) + len(unseen) > (room + 1) // 2:
                    yield seen.popleft()
            seen += unseen
            unseen = []
        else:
            unseen += _places(messages, index, modality)


def _places(messages: list[dict[str, Any]], index: int, modality: str) -> list[_Place]:
    content = messages[index].get("content")
    return [
        (index, position)
        for position, part in enumerate(content if isinstance(content, list) else ())
        if isinstance(part, dict) and MODALITIES.get(str(part.get("type"))) == modality
    ]
