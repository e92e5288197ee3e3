"""A conversation's prompt is resumed from its last turn's, so that only new messages are read."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import tzinfo
from typing import Any

from budget.counting.loops import Loops, SavedLoop
from budget.counting.media import MediaParts
from budget.counting.messages import MAX_ITEMS, item_count, template_message, without_developer
from budget.counting.pieces import Pieces, SplitText
from budget.counting.shapes import Json
from budget.counting.template import ChatTemplate
from budget.counting.tracked import NotResumableError, Reads
from budget.history import History
from budget.messages import SYSTEM_ROLES

_OBJECT_BYTES, _KEY_BYTES = 400, 72


@dataclass(frozen=True, slots=True)
class _Progress:
    """The progress on some messages, which are valid and have no media and none to be merged."""

    items: int
    loops: dict[int, SavedLoop]
    """Without a saved loop there is nothing to skip, and the conversation is rendered whole."""

    def __sizeof__(self) -> int:
        size = _OBJECT_BYTES
        for loop in self.loops.values():
            size += sum(map(sys.getsizeof, (loop.namespaces, loop.text.head, loop.text.tail)))
            size += _OBJECT_BYTES + _KEY_BYTES * len(loop.text.keys)
        return size


class _NoMedia(MediaParts):
    def marker(self, part: Json) -> str:
        raise NotResumableError


_NO_MEDIA = _NoMedia()


def resumed_prompt(
    template: ChatTemplate, messages: Any, variables: Json, zone: tzinfo | None, pieces: Pieces
) -> tuple[bytes | None, History | None]:
    """Returns a prompt's exact ids and its history.

    There are no ids if it has to be rendered whole, which is also what names any fault in it.
    """
    if not isinstance(messages, list) or len(messages) > MAX_ITEMS:
        return None, None
    history = None
    try:
        history = History(messages)
        if not (template.is_resumable and history.settled):
            return None, history
        return _resume(template, messages, history, variables, zone, pieces), history
    except Exception:  # noqa: BLE001 (a template can fail in any way)
        return None, history


def start_loops(
    template: ChatTemplate,
    messages: Sequence[Any],
    checked: int,
    settled: int,
    saved: Mapping[int, SavedLoop],
    extend: Callable[[SplitText, str], SplitText],
) -> Loops:
    """Checks the messages after the first `checked`, and returns the loops for their render."""

    def rebuild(index: int) -> Json:
        message = messages[index]
        if type(message) is _Merged:
            return dict(message)
        return template_message(message, _NO_MEDIA, template.as_parts)

    rebuilt: list[Json | None] = [None] * checked
    rebuilt += map(rebuild, range(checked, len(messages)))
    return Loops(Reads(rebuilt, rebuild), settled, saved, extend)


def _resume(
    template: ChatTemplate,
    messages: list[Any],
    history: History,
    variables: Json,
    zone: tzinfo | None,
    pieces: Pieces,
    max_items: int = MAX_ITEMS,
) -> bytes | None:
    settled, memo = history.settled, pieces.memo
    purpose = ("prompt", id(template), type(messages[0]) is _Merged)
    known, before = memo.take(pieces.seed, purpose, history, history.turn_starts)
    if not template.knows_developer and any(m["role"] == "developer" for m in messages[known:]):
        max_items -= item_count([m for m in messages if m["role"] in SYSTEM_ROLES])
        if max_items < 0:
            return None
        merged = _with_merged_instructions(messages, template)
        return _resume(template, merged, History(merged), variables, zone, pieces, max_items)
    if before and not before.loops:
        memo.store(pieces.seed, purpose, history, settled, before)
        return None
    items = (before.items if before else 0) + item_count(messages[known:settled])
    if items + item_count(messages[settled:]) > max_items:
        return None
    saved = before.loops if before else {}
    loops = start_loops(template, messages, known, settled, saved, pieces.extend)
    template.resume(loops, variables, zone)
    # A short conversation may only be too short to save a loop in.
    if loops.saved or len(history.turn_starts) > 2:
        memo.store(pieces.seed, purpose, history, settled, _Progress(items, loops.saved))
    return pieces.join(loops.texts)


class _Merged(dict[str, Any]):
    """A merged system message is already as the template gets it."""


def _with_merged_instructions(messages: list[Any], template: ChatTemplate) -> list[Any]:
    first, *others = without_developer(
        [
            template_message(m, _NO_MEDIA, template.as_parts) if m["role"] in SYSTEM_ROLES else m
            for m in messages
        ]
    )
    return [_Merged(first), *others]
