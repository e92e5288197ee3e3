"""Remembers each conversation's last request as hashes, and finds it again when it has changed."""

import secrets
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Any

from xxhash import xxh3_64_intdigest

from budget.serving import ChatRequest
from gateway.diagnostics.causes.fingerprint import Preamble, encoded, preamble_parts
from gateway.diagnostics.causes.recent import Recent
from router import Prefix

_TURNS_BYTES = 16 << 20
_PREAMBLES_BYTES = 2 << 20
_TURN_BYTES = 1000
# Other replicas may have served the turns in between.
_LOOK_BACK_TURNS = 8


@dataclass(slots=True)
class Turn:
    preamble: Preamble
    messages: "array[int]"
    """One hash for each message after the system prompt."""
    tokens: int
    original_tokens: int
    ids_digest: int
    keys: tuple[int, ...]

    @property
    def end(self) -> int:
        return self.preamble.system_messages + len(self.messages)

    @property
    def size_bytes(self) -> int:
        return _TURN_BYTES + 8 * len(self.messages)

    def starts(self, prefix: Prefix) -> bool:
        return prefix.tokens >= self.tokens and prefix.hash_first(self.tokens) == self.ids_digest


@dataclass(slots=True)
class Comparison:
    turn: Turn
    before: Turn | None = None
    """The request that this one follows."""
    extends: bool = False
    """Whether the prompt starts with the whole of that one's."""
    new_share: float = 0
    """How much of the conversation, by size, has come since."""
    sibling: Preamble | None = None
    """For a new preamble: that of another conversation, which is nearly the same."""


class Turns:
    """Every hash is seeded by the request's cache scope, so no two salts are ever compared."""

    def __init__(self) -> None:
        self._secret = secrets.randbits(64)
        self._turns: Recent[Turn] = Recent(_TURNS_BYTES)
        self._preambles: Recent[Preamble] = Recent(_PREAMBLES_BYTES)

    def add(
        self, request: ChatRequest, prefix: Prefix, original_tokens: int, links: int
    ) -> Comparison:
        """`links` is how much of the prefix's chain has been seen."""
        seed = prefix.scope_hash ^ self._secret
        before = self._turns.get(prefix.block_hashes[links - 1]) if links else None
        new = request["messages"][before.end :] if before else []
        # The usual case: the prompt grew by one turn, so only the new messages are read. After
        # more turns, a prompt that was cut or edited may still start with its first request.
        if before and before.starts(prefix) and not _request_ends(new):
            hashes = before.messages + _hashes(encoded(new), seed)
            comparison = Comparison(
                _turn(before.preamble, hashes, prefix, original_tokens), before, True
            )
        else:
            comparison = self._search(request, prefix, original_tokens, seed)
        turn, before = comparison.turn, comparison.before
        # Many conversations can share their first request, so that one stays.
        if before and len(before.messages) > 1:
            self._turns.drop(before.keys, before, before.size_bytes)
        shared = turn.preamble.name, turn.preamble.size_bytes
        self._turns.put(turn.keys, turn, turn.size_bytes, shared)
        return comparison

    def _search(
        self, request: ChatRequest, prefix: Prefix, original_tokens: int, seed: int
    ) -> Comparison:
        preamble, sibling = self._preamble(request, seed)
        messages = request["messages"][preamble.system_messages :]
        data = encoded(messages)
        turn = _turn(preamble, _hashes(data, seed), prefix, original_tokens)
        for end in _request_ends(messages)[:_LOOK_BACK_TURNS]:
            for key in _keys(preamble.name, turn.messages[:end]):
                if before := self._turns.get(key):
                    new_share = sum(map(len, data[end:])) / sum(map(len, data))
                    return Comparison(turn, before, before.starts(prefix), new_share)
        return Comparison(turn, sibling=sibling)

    def _preamble(self, request: ChatRequest, seed: int) -> tuple[Preamble, Preamble | None]:
        parts = preamble_parts(request)
        name = xxh3_64_intdigest(b"".join(parts), seed)
        if known := self._preambles.get(name):
            return known, None
        preamble = Preamble.of(name, request, parts, seed)
        family = preamble.family
        sibling = self._preambles.get(family)
        self._preambles.put((name, family), preamble, preamble.size_bytes)
        return preamble, sibling if sibling and preamble.is_like(sibling) else None


def _turn(preamble: Preamble, hashes: "array[int]", prefix: Prefix, original_tokens: int) -> Turn:
    keys = (prefix.block_hashes[-1], *_keys(preamble.name, hashes))
    digest = prefix.hash_first(prefix.tokens)
    return Turn(preamble, hashes, prefix.tokens, original_tokens, digest, keys)


def _keys(name: int, hashes: "array[int]") -> list[int]:
    """A request as a whole, then in ways that survive a change: of preamble, of start, of end."""
    keys = [xxh3_64_intdigest(hashes, name), xxh3_64_intdigest(hashes)]
    if len(hashes) > 2:
        keys += xxh3_64_intdigest(hashes[-2:], 1), xxh3_64_intdigest(hashes[:-1], 2)
    return keys


def _request_ends(messages: Sequence[Any]) -> list[int]:
    """Where the earlier requests ended, newest first."""
    return [i for i in range(len(messages) - 1, 0, -1) if messages[i]["role"] == "assistant"]


def _hashes(data: list[bytes], seed: int) -> "array[int]":
    return array("Q", map(xxh3_64_intdigest, data, repeat(seed)))
