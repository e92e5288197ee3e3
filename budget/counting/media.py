"""Images, audio and video get placeholder ids here, since only a worker knows their tokens."""

import re
import secrets
from array import array

from xxhash import xxh3_128, xxh3_128_digest

from budget.counting.shapes import Json, must_be

MAX_PARTS = 4096
# The model never sees these, and clients move their cache marks from turn to turn.
_NOT_CONTENT = ("type", "detail", "uuid", "cache_control")
_PLACEHOLDER_BIT = 1 << 31  # above every vocabulary


class MediaParts:
    """The collector holds one request's media parts while it is rendered.

    Each crosses the template as a text marker, so it keeps its place even where the template knows
    only text. The marker is random, so that no message can imitate it.
    """

    def __init__(self) -> None:
        self.parts: list[Json] = []
        self._nonce = ""

    def marker(self, part: Json) -> str:
        if len(self.parts) == MAX_PARTS:
            raise must_be("", f"text, as a request may hold at most {MAX_PARTS} media parts")
        self._nonce = self._nonce or "m" + secrets.token_hex(12)
        self.parts.append(part)
        return f"{self._nonce}{len(self.parts) - 1:04x}"

    def splice(self, prompt: str, tokens_each: int) -> list[str | bytes]:
        """Splits a rendered prompt at the markers, and puts placeholder ids where they were."""
        each = [placeholder_ids(digest(part), tokens_each) for part in self.parts]
        dropped = dict(enumerate(each))
        first, *rest = re.split(self._nonce + "([0-9a-f]{4})", prompt)
        spliced: list[str | bytes] = [first]
        for number, following in zip(rest[::2], rest[1::2], strict=True):
            spliced += each[int(number, 16)], following
            dropped.pop(int(number, 16), None)
        # The worker's template may render a part in a place where it drops text.
        return [*spliced, *dropped.values()]


def digest(part: Json) -> bytes:
    """Hashes a part as vLLM does: by the client's `uuid` if there is one, and else by content."""
    hasher = xxh3_128()
    pending: list[object] = [part.get("uuid") or part]
    while pending:
        value = pending.pop()
        if isinstance(value, dict):
            pending += (value[key] for key in sorted(value) if key not in _NOT_CONTENT)
        else:
            hasher.update(str(value).encode(errors="surrogatepass"))
    return hasher.digest()


def placeholder_ids(name: bytes, tokens: int) -> bytes:
    """Returns ids that no vocabulary has, and that are equal for equal names."""
    words = array("I", [word | _PLACEHOLDER_BIT for word in array("I", xxh3_128_digest(name))])
    return (words * (tokens // len(words) + 1))[:tokens].tobytes()
