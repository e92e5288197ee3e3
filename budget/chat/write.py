"""Edits are written into a copy of the chat request. Whatever they do not touch stays as it is."""

from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import Any

from budget.chat.read import CALLS, CONTENT, REASONING
from budget.cutting.spans import PINNED, Conversation, Edits, Kind, Span, Turn
from budget.cutting.wording import JOINER
from budget.messages import Message, text_field
from budget.prompt import ChatRequest


def apply_edits(request: ChatRequest, conversation: Conversation, edits: Edits) -> ChatRequest:
    turns, original = conversation.turns, request["messages"]
    messages = list(_whole(turns[0], original, edits.texts))
    for fold in edits.folds:
        messages.append({"role": "assistant", "content": fold.record})
        kept = [list(_pinned(turns[turn], original, edits.texts)) for turn in fold.turns]
        kept = list(filter(None, kept))
        if fold.bridge:
            messages.append({"role": "user", "content": fold.bridge})
        else:
            messages += kept[0] if len(kept) == 1 else [_join([only for (only,) in kept])]
    for turn in turns[edits.folded_turns.stop :]:
        messages += _whole(turn, original, edits.texts)
    fitted = {**request, "messages": messages}
    if texts := {s.address: edits.texts[s] for s in conversation.passages if s in edits.texts}:
        fitted["documents"] = [
            _document(document, texts[index]) if index in texts else document
            for index, document in enumerate(request["documents"])
            if texts.get(index) != ""
        ]
    return fitted


def _document(document: dict[str, Any], text: str) -> dict[str, Any]:
    return {**document, max(document, key=lambda key: len(str(document[key]))): text}


def _by_message(turn: Turn, original: list[Message]) -> Iterator[tuple[Message, list[Span]]]:
    for index, spans in groupby(turn.spans, lambda span: span.address[0]):
        yield original[index], list(spans)


def _whole(turn: Turn, original: list[Message], texts: Mapping[Span, str]) -> Iterator[Message]:
    for message, spans in _by_message(turn, original):
        if not (spans[0].rank and all(s.rank and texts.get(s) == "" for s in spans)):
            yield _rewrite(message, spans, texts)


def _pinned(turn: Turn, original: list[Message], texts: Mapping[Span, str]) -> Iterator[Message]:
    """Yields the messages that a folded turn leaves behind, with only their pinned spans."""
    for message, spans in _by_message(turn, original):
        if any(span.kind in PINNED for span in spans):
            removed = {span: "" for span in spans if span.kind not in PINNED}
            yield _rewrite(message, spans, {s: texts[s] for s in spans if s in texts} | removed)


def _rewrite(message: Message, spans: list[Span], texts: Mapping[Span, str]) -> Message:
    if texts.keys().isdisjoint(spans):
        return message
    message = dict(message)
    parts: dict[int, Any] = {}
    for place, group in groupby(spans, lambda span: span.address[1]):
        pieces = list(group)
        if place == CALLS or texts.keys().isdisjoint(pieces):
            continue
        text = "".join(texts.get(span, span.text) for span in pieces)
        if place == REASONING:
            message.pop("reasoning", None)
            message.pop("reasoning_content", None)
        elif place == CONTENT:
            message["content"] = text
        else:
            parts[place] = _with_text(message["content"][place], text, pieces[0].kind)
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
