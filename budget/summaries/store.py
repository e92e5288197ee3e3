"""What the cut needs from whatever stores and writes summaries."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from typing import Literal, NamedTuple, Protocol

from budget.cutting.spans import Conversation, Kind, Span
from budget.prompt import ChatRequest

SummaryKind = Literal["history", "constraints"]


@dataclass(frozen=True, slots=True)
class SummaryJob:
    """A summary that a later turn will want."""

    key: str
    kind: SummaryKind
    build_request: Callable[[], ChatRequest]
    """The chat request that asks for it. Making it takes time."""
    to_entry: Callable[[str], str | None]
    """What to store for a model's text, or None if the text will not do."""


class SummaryStore(Protocol):
    """No method raises: a store that fails is an empty one."""

    def read(self, keys: Sequence[str]) -> Sequence[str | None]: ...

    def set_if_absent(self, key: str, value: str) -> str | None:
        """Stores the value unless the key has one, and returns whichever it has then."""

    def enqueue(self, job: SummaryJob) -> None:
        """Has it written and stored, without waiting."""


class Summary(NamedTuple):
    turn: int
    """The last turn that it covers."""
    text: str


NO_SUMMARY = Summary(-1, "")


def entry(summary: Summary, **more: object) -> str:
    return json.dumps({**summary._asdict(), **more}, ensure_ascii=False)


EMPTY_ENTRY = entry(NO_SUMMARY)


def is_constraints_key(key: str) -> bool:
    return key.startswith("constraints:")


def is_summarised(span: Span) -> bool:
    """The system prompt is always there, and the rest can be had again."""
    return span.kind not in (Kind.SYSTEM, Kind.PASSAGE, Kind.REASONING)


class Series:
    """The summaries of one conversation. A key is a digest of all that its summary covers."""

    def __init__(
        self,
        kind: SummaryKind,
        conversation: Conversation,
        allowance_tokens: int,
        store: SummaryStore,
    ) -> None:
        self._store = store
        self.keys: list[str] = []
        digest = blake2b(f"{allowance_tokens}".encode(), digest_size=20)
        for turn in conversation.turns:
            for span in filter(is_summarised, turn.spans):
                told = f"{span.turn} {span.kind.name} {span.tool!r} {len(span.text)} {span.text}"
                digest.update(told.encode(errors="surrogatepass"))
            self.keys.append(f"{kind}:{digest.hexdigest()}")
        self.latest = NO_SUMMARY
        """The newest that `used` found."""

    def used(
        self,
        turns: Sequence[int],
        step: tuple[int, int] | None,
        usable: range,
        least_turn: int = -1,
    ) -> Summary:
        """The summary that a step uses, of those that cover up to one of these turns.

        The step's first request takes the newest that is written and `usable`, and stores that
        choice. So one that is written later cannot change a prefix in use. A choice short of
        `least_turn` is not stored, since no prompt can be made with it.
        """
        keys = [self.keys[turn] for turn in turns]
        # Not the step's own turn: clients dress up their newest message, and resend it plain.
        step_keys = [f"{self.keys[step[0] - 1]}:step{step[1]}"] if step else []
        found = self._store.read([*keys, *step_keys]) if keys or step_keys else []
        written = [summary for value in found[: len(keys)] if (summary := _parse(value)).text]
        self.latest = max(written, default=NO_SUMMARY)
        if not step_keys:
            return NO_SUMMARY
        newest = max((summary for summary in written if summary.turn in usable), default=NO_SUMMARY)
        if newest.turn < least_turn and not found[-1]:
            return newest
        return _parse(found[-1] or self._store.set_if_absent(step_keys[0], entry(newest)))


def _parse(value: str | None) -> Summary:
    try:
        match json.loads(value or "null"):
            case {"turn": int(turn), "text": str(text)}:
                return Summary(turn, text)
    except ValueError:
        pass
    return NO_SUMMARY
