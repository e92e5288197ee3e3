"""A history recognises the beginning of a conversation, by a digest of each message."""

import json
import secrets
from collections.abc import Iterable, Sequence
from itertools import repeat
from typing import Any

import msgspec
from xxhash import xxh3_128_digest

from budget.pools import has_marks

DIGEST_BYTES = 16
LOOK_BACK_TURNS = 32
"""Other replicas may have served the turns since this one last saw a conversation."""
SECRET_SEED = secrets.randbits(64)  # so that nobody can prepare a hash collision


class HashedMessage(dict[str, Any]):
    """A hashed message carries its digest. Requests share it, so nothing in it may be changed.

    `dict(message)` and `{**message}` are plain copies, which are hashed anew.
    """

    __slots__ = ("digest", "has_marks")
    digest: bytes
    has_marks: bool


class Digests:
    """The digests of a list's items give a key for each beginning of the list."""

    __slots__ = ("_joined",)

    def __init__(self, digests: Iterable[bytes]) -> None:
        self._joined = memoryview(b"".join(digests))

    def __len__(self) -> int:
        return len(self._joined) // DIGEST_BYTES

    def key(self, count: int, seed: int) -> bytes:
        """Returns a key that stands for the first `count` items."""
        return xxh3_128_digest(self._joined[: count * DIGEST_BYTES], seed)


class History(Digests):
    """A history is the digests of unchecked chat messages, however their JSON was written."""

    __slots__ = ("request_ends", "turn_starts")

    def __init__(self, messages: Sequence[Any]) -> None:
        super().__init__(message_digests(messages))
        self.turn_starts = _latest_replies(messages)
        """The latest turns begin at these indexes, newest first."""
        self.request_ends = [len(messages), *self.turn_starts]
        """This request and the ones before it had this many messages."""

    @property
    def settled(self) -> int:
        """Returns the number of messages before the newest turn."""
        return self.turn_starts[0] if self.turn_starts else 0


def hashed(message: dict[str, Any]) -> HashedMessage:
    copy = HashedMessage(message)
    copy.digest, copy.has_marks = _digest(message), has_marks(message)
    return copy


def message_digests(messages: Iterable[Any]) -> list[bytes]:
    return [m.digest if type(m) is HashedMessage else _digest(m) for m in messages]


def block_digests(data: memoryview, block_bytes: int) -> Digests:
    blocks = [data[start : start + block_bytes] for start in range(0, len(data), block_bytes)]
    return Digests(map(xxh3_128_digest, blocks, repeat(SECRET_SEED)))


def serialize(data: object) -> bytes:
    """Returns bytes that differ for different data. Unlike JSON, this need not escape a text."""
    try:
        return msgspec.msgpack.encode(data)
    except (UnicodeEncodeError, OverflowError):  # half a surrogate pair, or a huge number
        return b"\xc1" + json.dumps(data).encode()  # no MessagePack begins with this byte


def _digest(message: object) -> bytes:
    return xxh3_128_digest(serialize(message), SECRET_SEED)


def _latest_replies(messages: Sequence[Any]) -> list[int]:
    """Returns the replies' indexes. A final assistant message is one to be continued."""
    found = []
    for index in range(len(messages) - 2, 0, -1):
        if isinstance(message := messages[index], dict) and message.get("role") == "assistant":
            found.append(index)
            if len(found) == LOOK_BACK_TURNS:
                break
    return found
