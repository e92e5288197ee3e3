"""A history recognises the beginning of a conversation, by a digest of each message."""

import json
import secrets
from collections.abc import Callable, Iterator, Sequence
from itertools import islice, repeat
from typing import Any

import msgspec
from xxhash import xxh3_128_digest

DIGEST_BYTES = 16
LOOK_BACK_TURNS = 32
"""Other replicas may have served the turns since this one last saw a conversation."""
SECRET_SEED = secrets.randbits(64)  # so that nobody can prepare a hash collision


class History:
    """The messages need not have been checked. How the client wrote their JSON makes no change."""

    __slots__ = ("_digests", "request_ends", "turn_starts")

    def __init__(self, messages: Sequence[Any]) -> None:
        self.turn_starts = list(islice(_replies_from_last(messages), LOOK_BACK_TURNS))
        """The latest turns begin at these indexes, newest first."""
        self.request_ends = [len(messages), *self.turn_starts]
        """This request and the ones before it had this many messages."""
        self._digests = _digests(messages)

    @property
    def settled(self) -> int:
        """Returns the number of messages before the newest turn."""
        return self.turn_starts[0] if self.turn_starts else 0

    def key(self, count: int, seed: int) -> bytes:
        """Returns a key that stands for the first `count` messages."""
        return xxh3_128_digest(memoryview(self._digests)[: count * DIGEST_BYTES], seed)


def serialize(data: object) -> bytes:
    """Returns bytes that differ for different data. Unlike JSON, this need not escape a text."""
    try:
        return msgspec.msgpack.encode(data)
    except (UnicodeEncodeError, OverflowError):  # half a surrogate pair, or a huge number
        return b"\xc1" + json.dumps(data).encode()  # no MessagePack begins with this byte


def _digests(messages: Sequence[Any]) -> bytes:
    def joined(encode: Callable[[object], bytes]) -> bytes:
        return b"".join(map(xxh3_128_digest, map(encode, messages), repeat(SECRET_SEED)))

    try:
        return joined(msgspec.msgpack.encode)
    except (UnicodeEncodeError, OverflowError):
        return joined(serialize)


def _replies_from_last(messages: Sequence[Any]) -> Iterator[int]:
    """Yields the index of each reply. A final assistant message is one to be continued."""
    for index in range(len(messages) - 2, 0, -1):
        if isinstance(message := messages[index], dict) and message.get("role") == "assistant":
            yield index
