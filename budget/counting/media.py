"""Images, audio and video, whose tokens only the worker knows."""

import json
import re
import secrets
from array import array
from collections.abc import Callable

from xxhash import xxh3_128_digest

from budget.counting.shapes import Json, wrong

MAX_PARTS = 4096
_STAND_IN_BIT = 1 << 31  # above every vocabulary


class Media:
    """One request's media parts.

    Each crosses the template as a text marker, so it keeps its place even where the template knows
    only text. The marker is random, so that no message can imitate it.
    """

    def __init__(self) -> None:
        self.digests: list[bytes] = []
        self._nonce = ""

    def marker(self, part: Json) -> str:
        if len(self.digests) == MAX_PARTS:
            raise wrong("", f"text, as a request may hold at most {MAX_PARTS} media parts")
        self._nonce = self._nonce or "m" + secrets.token_hex(12)
        self.digests.append(xxh3_128_digest(json.dumps(part).encode()))
        return f"{self._nonce}{len(self.digests) - 1:04x}"

    def splice(self, text: str, encode: Callable[[str], bytes], tokens_each: int) -> bytes:
        """The ids of a rendered text, with stand-ins where its markers are."""
        first, *rest = re.split(self._nonce + "([0-9a-f]{4})", text)
        placed = [int(number, 16) for number in rest[::2]]
        ids = [encode(first)]
        for index, following in zip(placed, rest[1::2], strict=True):
            ids += self._stand_ins(index, tokens_each), encode(following)
        # The worker's template may render a part in a place where it drops text.
        dropped = sorted(set(range(len(self.digests))).difference(placed))
        return b"".join(ids + [self._stand_ins(index, tokens_each) for index in dropped])

    def _stand_ins(self, index: int, tokens: int) -> bytes:
        words = array("I", [word | _STAND_IN_BIT for word in array("I", self.digests[index])])
        return (words * (tokens // len(words) + 1))[:tokens].tobytes()
