"""Edits are written into a copy of the chat request. Whatever they do not touch stays as it is."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from budget.chat.pieces import by_message
from budget.chat.read import CALLS, CONTENT, REASONING
from budget.messages import Message, text_field
from budget.prompt import ChatRequest
from budget.records.wording import JOINER
from budget.spans import Conversation, Edits, Kind, Span, Turn


class _Rewritten(NamedTuple):
    """The client's message at an index, with a new text at some places in it."""

    message: int
    texts: list[tuple[int, str, Kind]]


class _Joined(NamedTuple):
    entries: "list[Entry]"


Entry = int | _Rewritten | _Joined | Message
"""An entry stands for one message of a cut request. A number is the index of an unchanged one."""


def apply_edits(request: ChatRequest, conversation: Conversation, edits: Edits) -> ChatRequest:
    return write_request(request, lay_out(conversation.turns, edits), conversation, edits)


def lay_out(turns: Sequence[Turn], edits: Edits) -> list[Entry]:
    """Returns the entries for some turns, which hold for any request that has those turns."""
    texts = {**edits.texts, **dict.fromkeys(edits.dropped, "")}
    texts |= {span: block + texts.get(span, span.text) for span, block in edits.prefixes.items()}
    entries: list[Entry] = []
    done = 0
    for fold in edits.folds:
        entries += _whole(turns[done : fold.turns.start], texts)
        entries.append({"role": "assistant", "content": fold.record})
        done = fold.turns.stop
        grouped = (spans for turn in turns[fold.turns.start : done] for spans in by_message(turn))
        lasting = [spans for spans in grouped if not edits.dropped.issuperset(spans)]
        left = [_entry(spans, texts) for spans in lasting]
        if fold.bridge:
            entries.append({"role": "user", "content": fold.bridge})
        else:
            is_joined = len(lasting) > 1 and all(spans[0].joinable for spans in lasting)
            entries += [_Joined(left)] if is_joined else left
    entries += _whole(turns[done:], texts)
    return entries


def write_request(
    request: ChatRequest, entries: list[Entry], conversation: Conversation, edits: Edits
) -> ChatRequest:
    fitted = {**request, "messages": _messages(entries, request["messages"])}
    if cut := {s.address: edits.texts[s] for s in conversation.passages if s in edits.texts}:
        fitted["documents"] = [
            _document(document, cut[index]) if index in cut else document
            for index, document in enumerate(request["documents"])
            if cut.get(index) != ""
        ]
    return fitted


def _document(document: dict[str, Any], text: str) -> dict[str, Any]:
    return {**document, max(document, key=lambda key: len(str(document[key]))): text}


def _whole(turns: Sequence[Turn], texts: Mapping[Span, str]) -> Iterator[Entry]:
    edited = texts.keys()
    for turn in turns:
        if turn.spans and edited.isdisjoint(turn.spans):
            yield from range(turn.spans[0].address[0], turn.spans[-1].address[0] + 1)
            continue
        for spans in by_message(turn):
            if not (spans[0].place and all(s.place and texts.get(s) == "" for s in spans)):
                yield _entry(spans, texts)


def _entry(spans: list[Span], texts: Mapping[Span, str]) -> Entry:
    index: int = spans[0].address[0]
    if texts.keys().isdisjoint(spans):
        return index
    changed = []
    for place, group in groupby(spans, lambda span: span.address[1]):
        pieces = list(group)
        if place != CALLS and not texts.keys().isdisjoint(pieces):
            text = "".join(texts.get(span, span.text) for span in pieces)
            changed.append((place, text, pieces[0].kind))
    return _Rewritten(index, changed)


def _messages(entries: list[Entry], original: list[Message]) -> list[Message]:
    return [original[e] if type(e) is int else _message(e, original) for e in entries]


def _message(entry: Entry, original: list[Message]) -> Message:
    if isinstance(entry, _Rewritten):
        return _rewrite(original[entry.message], entry.texts)
    if isinstance(entry, _Joined):
        return _join(_messages(entry.entries, original))
    return original[entry] if isinstance(entry, int) else dict(entry)


def _rewrite(message: Message, texts: list[tuple[int, str, Kind]]) -> Message:
    message = dict(message)
    parts: dict[int, Any] = {}
    for place, text, kind in texts:
        if place == REASONING:
            message.pop("reasoning", None)
            message.pop("reasoning_content", None)
        elif place == CONTENT:
            message["content"] = text
        else:
            parts[place] = _with_text(message["content"][place], text, kind)
    if parts:
        content = (parts.get(place, part) for place, part in enumerate(message["content"]))
        message["content"] = [part for part in content if part is not None] or ""
    return message


def _with_text(part: Any, text: str, kind: Kind) -> Any:
    if not text:
        return None
    if kind is Kind.MEDIA:
        return {"type": "text", "text": text}
    return text if isinstance(part, str) else {**part, text_field(part): text}


def _join(messages: list[Message]) -> Message:
    contents = [message["content"] or "" for message in messages]
    if all(isinstance(content, str) for content in contents):
        return {"role": "user", "content": JOINER.join(contents)}
    lists = ([{"type": "text", "text": c}] if isinstance(c, str) else c for c in contents)
    return {"role": "user", "content": [part for parts in lists for part in parts]}
