"""Edits are written into a copy of the chat request. Whatever they do not touch stays as it is."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

from budget.chat.pieces import by_message
from budget.chat.read import CALLS, CONTENT, REASONING
from budget.messages import Message, text_field
from budget.prompt import ChatRequest
from budget.records.wording import JOINER
from budget.spans import Conversation, Edits, Kind, Span, Turn


def apply_edits(request: ChatRequest, conversation: Conversation, edits: Edits) -> ChatRequest:
    turns, original = conversation.turns, request["messages"]
    texts = {**edits.texts, **dict.fromkeys(edits.dropped, "")}
    texts |= {span: block + texts.get(span, span.text) for span, block in edits.prefixes.items()}
    messages: list[Message] = []
    done = 0
    for fold in edits.folds:
        messages += _whole(turns[done : fold.turns.start], original, texts)
        messages.append({"role": "assistant", "content": fold.record})
        done = fold.turns.stop
        grouped = (spans for turn in turns[fold.turns.start : done] for spans in by_message(turn))
        lasting = [spans for spans in grouped if not edits.dropped.issuperset(spans)]
        left = [_rewrite(original[spans[0].address[0]], spans, texts) for spans in lasting]
        if fold.bridge:
            messages.append({"role": "user", "content": fold.bridge})
        else:
            is_joined = len(lasting) > 1 and all(spans[0].joinable for spans in lasting)
            messages += [_join(left)] if is_joined else left
    messages += _whole(turns[done:], original, texts)
    fitted = {**request, "messages": messages}
    if cut := {s.address: edits.texts[s] for s in conversation.passages if s in edits.texts}:
        fitted["documents"] = [
            _document(document, cut[index]) if index in cut else document
            for index, document in enumerate(request["documents"])
            if cut.get(index) != ""
        ]
    return fitted


def _document(document: dict[str, Any], text: str) -> dict[str, Any]:
    return {**document, max(document, key=lambda key: len(str(document[key]))): text}


def _whole(
    turns: Sequence[Turn], original: list[Message], texts: Mapping[Span, str]
) -> Iterator[Message]:
    for turn in turns:
        for spans in by_message(turn):
            if not (spans[0].place and all(s.place and texts.get(s) == "" for s in spans)):
                yield _rewrite(original[spans[0].address[0]], spans, texts)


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
