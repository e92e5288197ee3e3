"""The history finds a conversation's previous request, even if its prefix has changed."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import repeat, takewhile
from typing import Any

from xxhash import xxh3_64_intdigest

from budget.serving import ChatRequest
from gateway.diagnostics.causes.changes import Change, RequestPart
from gateway.diagnostics.causes.fingerprint import (
    Preamble,
    encoded,
    first_difference,
    preamble_parts,
)
from gateway.diagnostics.causes.lines import DIGITS, Lines, repeated_bytes, sample_sentences
from gateway.diagnostics.causes.recent import GenerationalCache
from router import Prefix

_REQUESTS_BYTES = 16 << 20
_PREAMBLES_BYTES = 2 << 20
_FINGERPRINT_BYTES = 1400
# Other replicas may have served the turns in between.
_LOOK_BACK_TURNS = 8
_MOVED_SHARE = 0.5  # of the newest question
_SENTENCE_KEYS = 3


@dataclass(slots=True)
class SentChat:
    request: ChatRequest
    """The request is given before cuts, without moved lines."""
    prefix: Prefix
    original_tokens: int
    recalled_tokens: int
    arrived_at: float


@dataclass(slots=True)
class Fingerprint:
    preamble: Preamble
    messages: "array[int]"
    """Each message after the system prompt has one hash."""
    task: Lines
    question: "array[int]"
    """This is a sample of the sentences that the client added after the last reply."""
    tokens: int
    original_tokens: int
    recalled_tokens: int
    arrived_at: float
    ids_digest: int
    keys: tuple[int, ...]

    @property
    def end(self) -> int:
        return self.preamble.system_messages + len(self.messages)

    @property
    def size_bytes(self) -> int:
        return _FINGERPRINT_BYTES + 8 * len(self.messages) + self.task.size_bytes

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
    changes: list[Change] = field(default_factory=list)
    """Without a previous request, these are from a nearly equal preamble of another one."""
    newest_share: float | None = None
    """If the turn before this one was not seen, the newest has this share of the bytes."""


class RequestHistory:
    """The history keeps each conversation's last request. Different cache salts never match."""

    def __init__(self, secret: int) -> None:
        self._secret = secret
        self._requests: GenerationalCache[Fingerprint] = GenerationalCache(_REQUESTS_BYTES)
        self._preambles: GenerationalCache[Preamble] = GenerationalCache(_PREAMBLES_BYTES)

    def forget_preambles(self) -> None:
        self._preambles = GenerationalCache(_PREAMBLES_BYTES)

    def add(self, sent: SentChat, seen_blocks: int) -> Comparison:
        """Store and compare a request, of which `seen_blocks` leading blocks were seen before."""
        prefix = sent.prefix
        seed = prefix.scope_hash ^ self._secret
        before = self._requests.get(prefix.block_hashes[seen_blocks - 1]) if seen_blocks else None
        new = sent.request["messages"][before.end :] if before else []
        # The usual case: the prompt grew by one turn, so only the new messages are read. After
        # more turns, a prompt that was cut or edited may still start with its first request.
        if before and before.is_prefix_of(prefix) and not _request_ends(new):
            hashes = before.messages + _hashes(encoded(new), seed)
            current = _fingerprint(sent, before.preamble, hashes, before.task, seed)
            comparison = Comparison(current, before, extends=True)
        else:
            comparison = self._search(sent, seed)
        self.store(comparison.current, comparison.before)
        return comparison

    def find(self, key: int) -> Fingerprint | None:
        return self._requests.get(key)

    def store(self, current: Fingerprint, before: Fingerprint | None) -> None:
        # Many conversations can share their first request, so that one stays.
        if before and len(before.messages) > 1:
            self._requests.drop(before.keys, before, before.size_bytes)
        shared = current.preamble.digest, current.preamble.size_bytes
        self._requests.put(current.keys, current, current.size_bytes, shared)

    def add_preamble(self, preamble: Preamble) -> Preamble:
        """Store a preamble, and return the copy of it that is kept."""
        if known := self._preambles.get(preamble.digest):
            return known
        keys = preamble.digest, preamble.similarity_key
        self._preambles.put(keys, preamble, preamble.size_bytes)
        return preamble

    def _search(self, sent: SentChat, seed: int) -> Comparison:
        preamble, sibling = self._preamble(sent.request, seed)
        system = sent.request["messages"][: preamble.system_messages]
        messages = sent.request["messages"][preamble.system_messages :]
        data = encoded(messages)
        task = Lines.of(_task(messages), seed)
        current = _fingerprint(sent, preamble, _hashes(data, seed), task, seed)
        ends = _request_ends(messages)
        if not ends:
            current.keys += (_digitless_key(data, seed), *current.question[:_SENTENCE_KEYS])
        before, end = self._previous(current, ends)
        if before is None and len(ends) == 1:
            before, end = self._first_request(current, messages, data[: ends[0]], seed), ends[0]
        newest_share = None
        if ends and (before is None or not _is_one_turn(messages[end:])):
            newest_share = sum(map(len, data[ends[0] :])) / sum(map(len, data))
        if before is None:
            changes = preamble.changes_from(sibling, system) if sibling else []
            return Comparison(current, changes=changes, newest_share=newest_share)
        if before.is_prefix_of(sent.prefix):
            return Comparison(current, before, extends=True, newest_share=newest_share)
        changes = preamble.changes_from(before.preamble, system)
        new_bytes = sum(map(len, data[end:]))
        if first_difference(current.messages, before.messages) < len(before.messages):
            moved_bytes = _moved_bytes(messages, before, seed)
            changes.append(_message_change(current, before, messages, end, bool(moved_bytes)))
            new_bytes -= moved_bytes
        new_share = new_bytes / sum(map(len, data))
        return Comparison(current, before, False, new_share, changes, newest_share)

    def _previous(self, current: Fingerprint, ends: list[int]) -> tuple[Fingerprint | None, int]:
        """Return the latest earlier request, and where it ends in the current one."""
        for end in ends[:_LOOK_BACK_TURNS]:
            for key in _keys(current.preamble.digest, current.messages[:end]):
                if before := self._requests.get(key):
                    return before, end
        # A client that takes text out of the last question leaves only the turns before it whole.
        if len(ends) > 1:
            return self._requests.get(_settled_key(current.messages[: ends[1] + 1])), ends[0]
        return None, 0

    def _first_request(
        self, current: Fingerprint, messages: Sequence[Any], task: list[bytes], seed: int
    ) -> Fingerprint | None:
        """A first request has no turn to be known by, so it is found by its text."""
        if before := self._requests.get(_digitless_key(task, seed)):
            return before
        found = filter(None, map(self._requests.get, current.question[:_SENTENCE_KEYS]))
        return next((before for before in found if _moved_bytes(messages, before, seed)), None)

    def _preamble(self, request: ChatRequest, seed: int) -> tuple[Preamble, Preamble | None]:
        parts = preamble_parts(request)
        digest = xxh3_64_intdigest(b"".join(parts), seed)
        known = self._preambles.get(digest)
        if known and all(name for name, _ in known.tools):
            return known, None
        preamble = Preamble.of(digest, request, parts, seed)
        sibling = self._preambles.get(preamble.similarity_key)
        self._preambles.put((digest, preamble.similarity_key), preamble, preamble.size_bytes)
        return preamble, sibling if not known and sibling and preamble.is_like(sibling) else None


def _fingerprint(
    sent: SentChat, preamble: Preamble, hashes: "array[int]", task: Lines, seed: int
) -> Fingerprint:
    prefix, messages = sent.prefix, sent.request["messages"][preamble.system_messages :]
    keys = [prefix.block_hashes[-1], *_keys(preamble.digest, hashes)]
    settled, question = _last_question(messages)
    if settled:
        keys.append(_settled_key(hashes[:settled]))
    return Fingerprint(
        preamble=preamble,
        messages=hashes,
        task=task,
        question=sample_sentences(question, seed) if question else array("Q"),
        tokens=prefix.tokens,
        original_tokens=sent.original_tokens,
        recalled_tokens=sent.recalled_tokens,
        arrived_at=sent.arrived_at,
        ids_digest=prefix.hash_first(prefix.tokens),
        keys=tuple(keys),
    )


def _message_change(
    current: Fingerprint, before: Fingerprint, messages: Sequence[Any], end: int, has_moved: bool
) -> Change:
    """Say what happened to the messages of `before`, which now end at the index `end`."""
    index = first_difference(current.messages, before.messages)
    if has_moved:
        return Change(RequestPart.ATTACHMENT, "the place of a long text")
    if end < len(before.messages):
        return Change(RequestPart.HISTORY, "which old messages it sends")
    task, hashes = _task(messages), current.task.hashes
    if index < len(task) and first_difference(hashes, before.task.hashes) < len(hashes):
        return current.task.change_from(before.task, task, RequestPart.TASK)
    part = RequestPart.HISTORY if messages[index]["role"] == "tool" else RequestPart.MESSAGE
    return Change(part, f"messages[{index + current.preamble.system_messages}]")


def _moved_bytes(messages: Sequence[Any], before: Fingerprint, seed: int) -> int:
    """Return the size of the text that left the previous question and makes up the newest."""
    settled, question = _last_question(messages)
    if not (question and before.question):
        return 0
    start, _ = _last_question(messages[: max(0, settled - 1)])
    stayed = repeated_bytes(messages[start:settled], before.question, seed)
    moved = repeated_bytes(question, before.question, seed) - stayed
    return moved if moved >= _MOVED_SHARE * sum(map(len, encoded(question))) else 0


def _keys(digest: int, hashes: "array[int]") -> list[int]:
    """Return lookup keys: one exact, and others that survive a changed preamble, start or end."""
    keys = [xxh3_64_intdigest(hashes, digest), xxh3_64_intdigest(hashes)]
    if len(hashes) > 2:
        keys += xxh3_64_intdigest(hashes[-2:], 1), xxh3_64_intdigest(hashes[:-1], 2)
    return keys


def _settled_key(hashes: "array[int]") -> int:
    return xxh3_64_intdigest(hashes, 3)


def _digitless_key(data: list[bytes], seed: int) -> int:
    return xxh3_64_intdigest(b"".join(data).translate(None, DIGITS), seed ^ 1)


def _task(messages: Sequence[Any]) -> list[Any]:
    return list(takewhile(lambda message: message["role"] != "assistant", messages))


def _last_question(messages: Sequence[Any]) -> tuple[int, list[Any]]:
    """Return how many messages there are up to the last reply, and the rest but tool results."""
    settled = len(messages)
    while settled and messages[settled - 1]["role"] != "assistant":
        settled -= 1
    return settled, [message for message in messages[settled:] if message["role"] != "tool"]


def _request_ends(messages: Sequence[Any]) -> list[int]:
    """Return the message indexes at which earlier requests ended, newest first."""
    return [i for i in range(len(messages) - 1, 0, -1) if messages[i]["role"] == "assistant"]


def _is_one_turn(messages: Sequence[Any]) -> bool:
    """Tell whether only the leading messages are replies."""
    return all(messages[end - 1]["role"] == "assistant" for end in _request_ends(messages))


def _hashes(data: list[bytes], seed: int) -> "array[int]":
    return array("Q", map(xxh3_64_intdigest, data, repeat(seed)))
