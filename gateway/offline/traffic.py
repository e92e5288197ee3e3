"""Traffic is the requests of a file, grouped into conversations."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from xxhash import xxh3_128_digest

from budget.serving import ORIGIN_KEY, ChatRequest, Message, system_message_count
from gateway.base.errors import UsageError
from gateway.diagnostics.causes.fingerprint import encoded
from gateway.offline.forms import Saved, is_message, read_saved
from gateway.offline.json_files import Placed, errors_at, read_objects
from gateway.protocols.uncounted import MAX_WARNINGS, Uncounted, uncounted


@dataclass(slots=True)
class TrafficRequest:
    place: str
    saved: Saved
    end: int
    """The request sends the saved conversation up to this chat message."""
    reply: Message | None = None
    """The file may have what the model answered."""
    time: float | None = None
    scope: str = ""
    output_tokens: int | None = None

    @property
    def salt(self) -> str:
        return f"{self.scope}{self.saved.fields.get('cache_salt') or ''}"

    @property
    def request(self) -> dict[str, Any]:
        """Return the body in the API that it was saved in."""
        saved = self.saved
        if self.end == len(saved.chat["messages"]):
            return saved.fields
        key, end = saved.protocol.entries_field, (saved.entries or range(self.end + 1))[self.end]
        return {**saved.fields, key: saved.fields[key][:end]}

    @property
    def messages(self) -> list[Message]:
        return list(self.saved.chat["messages"][: self.end])


class Traffic:
    def __init__(self) -> None:
        self.conversations: list[list[TrafficRequest]] = []
        self._open: dict[bytes, deque[list[TrafficRequest]]] = defaultdict(deque)
        self._ends: set[bytes] = set()
        self._interned: dict[bytes, Any] = {}
        self._first_warnings: dict[str, str] = {}
        self._warned: Counter[str] = Counter()

    @property
    def requests(self) -> int:
        return sum(map(len, self.conversations))

    @property
    def untimed_requests(self) -> int:
        """Return how many requests have no recorded time, so that their pauses are assumed."""
        return sum(turn.time is None for turns in self.conversations for turn in turns)

    def describe_pauses(self, mean_seconds: float) -> str:
        if not self.untimed_requests:
            return "The pauses between turns are the recorded ones."
        where = " that has no recorded time" if self.untimed_requests < self.requests else ""
        return (
            f"A mean pause of {mean_seconds:g} s is assumed before each turn{where}: --pause "
            "sets yours, and the figures depend on it."
        )

    @property
    def warnings(self) -> list[str]:
        """Return the first place of each kind of text that is not counted."""
        more = {cause: times - 1 for cause, times in self._warned.items()}
        return [
            f"{text} The same holds for {more[cause]:,} more." if more[cause] else text
            for cause, text in self._first_warnings.items()
        ]

    def add(self, place: str, saved: Saved) -> None:
        messages = saved.chat["messages"]
        for found in uncounted(saved.fields, saved.protocol):
            self._warn(place, found)
        if saved.recorded or not (_is_answered(saved.chat) or self._is_whole(saved)):
            turn = TrafficRequest(place, saved, len(messages))
            if recorded := saved.recorded:
                turn.time, turn.scope = recorded.time, recorded.scope
                turn.output_tokens = recorded.output_tokens
            self._join(turn)
            return
        turns = [TrafficRequest(place, saved, end, messages[end]) for end in _replies(messages)]
        if turns and messages[-1]["role"] != "assistant":
            cause = "a whole conversation is played as one request for each reply"
            self._warn(place, Uncounted("What follows the last reply", cause))
        self.conversations.append(turns or [TrafficRequest(place, saved, len(messages))])

    def _warn(self, place: str, found: Uncounted) -> None:
        if found.cause in self._warned or len(self._warned) < MAX_WARNINGS:
            self._first_warnings.setdefault(found.cause, f"{place}: {found}")
            self._warned[found.cause] += 1

    def _is_whole(self, saved: Saved) -> bool:
        """Tell a whole conversation with an `id` from a request that continues an earlier one."""
        if saved.is_sharegpt or "id" not in saved.fields:
            return saved.is_sharegpt
        messages = saved.chat["messages"]
        start, replies = system_message_count(messages), _replies(messages)

        def key(end: int) -> bytes:
            return xxh3_128_digest(b"".join(encoded(messages[start:end])))

        self._ends.add(key(len(messages)))
        return bool(replies) and key(replies[-1]) not in self._ends

    def _join(self, turn: TrafficRequest) -> None:
        """Append a request to the conversation that it continues, ignoring system and tools."""
        saved = turn.saved
        messages = saved.chat["messages"]
        # Each request repeats its whole history. One copy of each message is enough.
        for items in (messages, saved.chat.get("tools")):
            self._intern(items)
        if saved.entries:
            for key in (saved.protocol.entries_field, "tools"):
                self._intern(saved.fields.get(key))
        start, replies = system_message_count(messages), _replies(messages)

        def ending(end: int) -> bytes:
            # The key covers only the last messages, since a client may trim the rest.
            last = [{**m, ORIGIN_KEY: 0} for m in messages[max(start, end - 2) : end]]
            return turn.salt.encode() + xxh3_128_digest(b"".join(encoded(last)))

        if replies and (waiting := self._open.get(ending(replies[-1]))):
            conversation = waiting.popleft()
            conversation[-1].reply = messages[replies[-1]]
        else:
            self.conversations.append(conversation := [])
        conversation.append(turn)
        self._open[ending(len(messages))].append(conversation)

    def _intern(self, items: object) -> None:
        if isinstance(items, list):
            items[:] = map(self._interned.setdefault, map(xxh3_128_digest, encoded(items)), items)


def read_traffic(path: Path) -> Traffic:
    traffic = Traffic()
    for place, value in _objects(path):
        with errors_at(f"{path}, {place}"):
            traffic.add(place, read_saved(value))
    return traffic


def read_one(path: Path) -> TrafficRequest:
    """Read a file with one request, or one conversation, and return its last request."""
    found = _objects(path)
    place, value = next(found)
    with errors_at(str(path)):
        if next(found, None):
            raise ValueError("It holds several requests. Give one, or use `warmgate replay`.")
        saved = read_saved(value)
    messages = saved.chat["messages"]
    ends = _replies(messages) if not saved.recorded and _is_answered(saved.chat) else []
    return TrafficRequest(place, saved, ends[-1] if ends else len(messages))


def _objects(path: Path) -> Iterator[Placed]:
    """Yield at least one object. A file that lists bare messages is one conversation."""
    found = read_objects(path)
    if (first := next(found, None)) is None:
        raise UsageError(f"{path}: it holds no requests")
    if is_message(first[1]):
        yield first[0], {"messages": [value for _, value in chain([first], found)]}
    else:
        yield from chain([first], found)


def _is_answered(value: ChatRequest) -> bool:
    """Say whether the messages end with a finished reply, which a request never does."""
    return value["messages"][-1]["role"] == "assistant" and not value.get("continue_final_message")


def _replies(messages: list[Message]) -> list[int]:
    """Return the index of each reply. A greeting that opens the conversation is not one."""
    roles = [message["role"] for message in messages]
    first = system_message_count(messages) + 1
    return [i for i in range(first, len(roles)) if roles[i] == "assistant" != roles[i - 1]]
