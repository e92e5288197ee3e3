"""The history finds a conversation's previous request, even if its prefix has changed."""

import secrets
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Any

from xxhash import xxh3_64_intdigest

from budget.serving import ChatRequest
from gateway.diagnostics.causes.fingerprint import Preamble, encoded, preamble_parts
from gateway.diagnostics.causes.recent import GenerationalCache
from router import Prefix

_REQUESTS_BYTES = 16 << 20
_PREAMBLES_BYTES = 2 << 20
_FINGERPRINT_BYTES = 1000
# Other replicas may have served the turns in between.
_LOOK_BACK_TURNS = 8


@dataclass(slots=True)
class Fingerprint:
    preamble: Preamble
    messages: "array[int]"
    """Each message after the system prompt has one hash."""
    tokens: int
    original_tokens: int
    ids_digest: int
    keys: tuple[int, ...]

    @property
    def end(self) -> int:
        return self.preamble.system_messages + len(self.messages)

    @property
    def size_bytes(self) -> int:
        return _FINGERPRINT_BYTES + 8 * len(self.messages)

    def is_prefix_of(self, prefix: Prefix) -> bool:
        return prefix.tokens >= self.tokens and prefix.hash_first(self.tokens) == self.ids_digest


@dataclass(slots=True)
class Comparison:
    current: Fingerprint
    before: Fingerprint | None = None
    extends: bool = False
    """The prompt starts with the whole previous prompt."""
    new_share: float = 0
    """That share of the conversation's bytes was added since."""
    sibling: Preamble | None = None
    """A new preamble may have a nearly equal one in another conversation."""


class RequestHistory:
    """The history keeps each conversation's last request. Different cache salts never match."""

    def __init__(self) -> None:
        self._secret = secrets.randbits(64)
        self._requests: GenerationalCache[Fingerprint] = GenerationalCache(_REQUESTS_BYTES)
        self._preambles: GenerationalCache[Preamble] = GenerationalCache(_PREAMBLES_BYTES)

    def add(
        self, request: ChatRequest, prefix: Prefix, original_tokens: int, seen_blocks: int
    ) -> Comparison:
        """Store and compare a request, of which `seen_blocks` leading blocks were seen before."""
        seed = prefix.scope_hash ^ self._secret
        before = self._requests.get(prefix.block_hashes[seen_blocks - 1]) if seen_blocks else None
        new = request["messages"][before.end :] if before else []
        # The usual case: the prompt grew by one turn, so only the new messages are read. After
        # more turns, a prompt that was cut or edited may still start with its first request.
        if before and before.is_prefix_of(prefix) and not _request_ends(new):
            hashes = before.messages + _hashes(encoded(new), seed)
            current = _fingerprint(before.preamble, hashes, prefix, original_tokens)
            comparison = Comparison(current, before, extends=True)
        else:
            comparison = self._search(request, prefix, original_tokens, seed)
        current, before = comparison.current, comparison.before
        # Many conversations can share their first request, so that one stays.
        if before and len(before.messages) > 1:
            self._requests.drop(before.keys, before, before.size_bytes)
        shared = current.preamble.digest, current.preamble.size_bytes
        self._requests.put(current.keys, current, current.size_bytes, shared)
        return comparison

    def _search(
        self, request: ChatRequest, prefix: Prefix, original_tokens: int, seed: int
    ) -> Comparison:
        preamble, sibling = self._preamble(request, seed)
        messages = request["messages"][preamble.system_messages :]
        data = encoded(messages)
        current = _fingerprint(preamble, _hashes(data, seed), prefix, original_tokens)
        for end in _request_ends(messages)[:_LOOK_BACK_TURNS]:
            for key in _keys(preamble.digest, current.messages[:end]):
                if before := self._requests.get(key):
                    new_share = sum(map(len, data[end:])) / sum(map(len, data))
                    return Comparison(current, before, before.is_prefix_of(prefix), new_share)
        return Comparison(current, sibling=sibling)

    def _preamble(self, request: ChatRequest, seed: int) -> tuple[Preamble, Preamble | None]:
        parts = preamble_parts(request)
        digest = xxh3_64_intdigest(b"".join(parts), seed)
        if known := self._preambles.get(digest):
            return known, None
        preamble = Preamble.of(digest, request, parts, seed)
        similarity_key = preamble.similarity_key
        sibling = self._preambles.get(similarity_key)
        self._preambles.put((digest, similarity_key), preamble, preamble.size_bytes)
        return preamble, sibling if sibling and preamble.is_like(sibling) else None


def _fingerprint(
    preamble: Preamble, hashes: "array[int]", prefix: Prefix, original_tokens: int
) -> Fingerprint:
    keys = (prefix.block_hashes[-1], *_keys(preamble.digest, hashes))
    digest = prefix.hash_first(prefix.tokens)
    return Fingerprint(preamble, hashes, prefix.tokens, original_tokens, digest, keys)


def _keys(digest: int, hashes: "array[int]") -> list[int]:
    """Return lookup keys: one exact, and others that survive a changed preamble, start or end."""
    keys = [xxh3_64_intdigest(hashes, digest), xxh3_64_intdigest(hashes)]
    if len(hashes) > 2:
        keys += xxh3_64_intdigest(hashes[-2:], 1), xxh3_64_intdigest(hashes[:-1], 2)
    return keys


def _request_ends(messages: Sequence[Any]) -> list[int]:
    """Return the message indexes at which earlier requests ended, newest first."""
    return [i for i in range(len(messages) - 1, 0, -1) if messages[i]["role"] == "assistant"]


def _hashes(data: list[bytes], seed: int) -> "array[int]":
    return array("Q", map(xxh3_64_intdigest, data, repeat(seed)))
