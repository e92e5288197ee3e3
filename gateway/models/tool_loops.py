"""The conversations that are on a fallback, and stay there until their tool loop ends."""

from xxhash import xxh3_64_intdigest

from gateway.base.shared_map import SharedMap

MAX_CONVERSATIONS = 65_536


class ToolLoops(SharedMap[str]):
    """A lost entry only sends a conversation back to its own model before its next question."""

    def __init__(self) -> None:
        super().__init__(MAX_CONVERSATIONS)

    def fallback(self, conversation_key: str) -> str | None:
        return self.get(_hashed(conversation_key))

    def note(self, conversation_key: str, fallback: str | None) -> None:
        """Note the fallback that a conversation is on, or with None that it is on none."""
        self.put(_hashed(conversation_key), fallback)


def _hashed(conversation_key: str) -> int:
    return xxh3_64_intdigest(conversation_key.encode(errors="surrogatepass"))
