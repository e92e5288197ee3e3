"""The conversations that are on a fallback, and stay there until their tool loop ends."""

from collections import OrderedDict

MAX_CONVERSATIONS = 65_536


class ToolLoops:
    """A lost entry only sends a conversation back to its own model before its next question."""

    def __init__(self) -> None:
        self._fallbacks: OrderedDict[str, str] = OrderedDict()

    def fallback(self, conversation_key: str) -> str | None:
        return self._fallbacks.get(conversation_key)

    def note(self, conversation_key: str, fallback: str | None) -> None:
        """Note the fallback that a conversation is on, or with None that it is on none."""
        self._fallbacks.pop(conversation_key, None)
        if fallback:
            self._fallbacks[conversation_key] = fallback
        if len(self._fallbacks) > MAX_CONVERSATIONS:
            self._fallbacks.popitem(last=False)
