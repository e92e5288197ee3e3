"""The summary store keeps each summary under a hash of the turns that it covers."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from typing import Literal, NamedTuple, Protocol

from budget.prompt import ChatRequest
from budget.spans import Conversation, Kind, Span

SummaryKind = Literal["history", "constraints"]

KEY_LABELS: Mapping[Kind, str | None] = {
    Kind.USER_TEXT: "WORDS",
    Kind.PASTED: "PASTED",
    Kind.INSTRUCTIONS: "RESULT",
    Kind.OPAQUE: "OPAQUE",
    Kind.TOOL_RESULT: "RESULT",
    Kind.DECISION: "RESULT",
    Kind.MEDIA: "MEDIA",
    Kind.TOOL_REFERENCE: "REFERENCE",
    Kind.REPLY: "REPLY",
    Kind.TOOL_CALL: "CALL",
    Kind.SYSTEM: None,  # always in the prompt
    Kind.PASSAGE: None,  # can be retrieved again
    Kind.REASONING: None,
}
"""The labels are hashed into summary keys, so changing one loses every stored summary. A kind
with None is left out of summaries and of their keys."""


@dataclass(frozen=True, slots=True)
class SummaryJob:
    """A summary job asks for a summary that a later turn will want."""

    key: str
    kind: SummaryKind
    build_request: Callable[[], ChatRequest]
    """The summariser's request is built late, since that takes time."""
    to_entry: Callable[[str], str | None]
    """A model's reply becomes the entry to store, or None if it is unusable."""


class SummaryStore(Protocol):
    """A summary store holds summaries and has them written. One that fails reads as empty."""

    def read(self, keys: Sequence[str]) -> Sequence[str | None]: ...

    def set_if_absent(self, key: str, value: str) -> str | None:
        """Stores the value unless the key has one, and returns the value that it has then."""

    def enqueue(self, job: SummaryJob) -> None:
        """Has the summary written and stored, without waiting."""


class Summary(NamedTuple):
    turn: int
    """The summary covers this turn and all before it."""
    text: str

    def entry(self, **more: object) -> str:
        return json.dumps({"turn": self.turn, "text": self.text, **more}, ensure_ascii=False)


NO_SUMMARY = Summary(-1, "")
EMPTY_ENTRY = NO_SUMMARY.entry()


def is_constraints_key(key: str) -> bool:
    return key.startswith("constraints:")


def is_summarised(span: Span) -> bool:
    return KEY_LABELS[span.kind] is not None


class SummarySeries:
    """A series is one conversation's summaries. Each key hashes all that its summary covers."""

    def __init__(
        self, kind: SummaryKind, conversation: Conversation, max_tokens: int, store: SummaryStore
    ) -> None:
        self._store = store
        self.keys: list[str] = []
        digest = blake2b(f"{max_tokens}".encode(), digest_size=20)
        for turn in conversation.turns:
            for span in filter(is_summarised, turn.spans):
                header = f"{span.turn} {KEY_LABELS[span.kind]} {span.tool!r} {len(span.text)} "
                digest.update((header + span.text).encode(errors="surrogatepass"))
            self.keys.append(f"{kind}:{digest.hexdigest()}")
        self.latest = NO_SUMMARY
        """`choose` leaves here the newest summary that it found."""

    def choose(
        self,
        turns: Sequence[int],
        step: tuple[int, int] | None,
        usable: range,
        least_turn: int = -1,
    ) -> Summary:
        """Returns the summary that a step uses, of those that end at one of these turns.

        The step's first request takes the newest that is written and `usable`, and stores that
        choice. So one that is written later cannot change a prefix in use. A choice short of
        `least_turn` is not stored, since no prompt can be made with it.
        """
        keys = [self.keys[turn] for turn in turns]
        # Not the step's own turn: clients add text to their newest message, and later drop it.
        step_keys = [f"{self.keys[step[0] - 1]}:step{step[1]}"] if step else []
        found = self._store.read([*keys, *step_keys]) if keys or step_keys else []
        written = [summary for value in found[: len(keys)] if (summary := _parse(value)).text]
        self.latest = max(written, default=NO_SUMMARY)
        if not step_keys:
            return NO_SUMMARY
        newest = max((summary for summary in written if summary.turn in usable), default=NO_SUMMARY)
        if newest.turn < least_turn and not found[-1]:
            return newest
        return _parse(found[-1] or self._store.set_if_absent(step_keys[0], newest.entry()))


def _parse(value: str | None) -> Summary:
    try:
        match json.loads(value or "null"):
            case {"turn": int(turn), "text": str(text)}:
                return Summary(turn, text)
    except ValueError:
        pass
    return NO_SUMMARY
