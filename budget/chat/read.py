"""The chat parser splits a request into spans, by role and by part, and counts each."""

import json
from collections.abc import Mapping
from itertools import groupby
from typing import Any

from budget.chat.costs import Lifetime, Rendering, TemplateCosts, arguments_tokens, text_tokens
from budget.chat.retrieved import RetrievalMarkers, is_tagged, number_siblings, split_tagged
from budget.memo import Memo
from budget.messages import SYSTEM_ROLES, Message, PendingCalls, function_of, text_field, tool_name
from budget.pools import POOL_MARK, Pool
from budget.prompt import ChatRequest, TokenCounter
from budget.spans import NO_TURN, Conversation, Kind, Span, Turn

# A span's address is its message's index, then a part's index or one of these, then its offset.
CONTENT, REASONING, CALLS = -1, -2, -3
ORIGIN_KEY = "warmgate_origin"
"""A caller may tag a message with this key. It survives an edit, and changes no cut."""
ERROR_KEY = "is_error"
"""A tool message with this flag is a call's failure or refusal. No template sees it."""

_PLAIN_KEYS = {"role", "content", ORIGIN_KEY}
_MARKED_USER_TEXT = {
    Pool.RETRIEVAL: Kind.PASSAGE,
    Pool.TOOL_RESULTS: Kind.TOOL_RESULT,
    Pool.HISTORY: Kind.REPLY,
    Pool.USER_CONSTRAINTS: Kind.USER_TEXT,
    Pool.SYSTEM_SCHEMA: Kind.SYSTEM,
}
_PINNING = (Pool.USER_CONSTRAINTS, Pool.SYSTEM_SCHEMA)
_THINK_END = "</think>"


class ChatParser:
    """A parser serves one request. Every message gives at least one span, and order is kept."""

    def __init__(
        self, costs: TemplateCosts, markers: RetrievalMarkers, counter: TokenCounter, memo: Memo
    ) -> None:
        self._costs, self._markers, self._counter, self._memo = costs, markers, counter, memo
        self._count = counter.count
        self._turn = 0
        self._has_passages = False
        self._open_calls = PendingCalls()

    def parse(
        self, request: ChatRequest, fixed_tokens: int, start: int = 0, first_turn: int = 0
    ) -> Conversation:
        """Returns the turns from the message at `start` on, with which `first_turn` begins."""
        messages, turn = request["messages"], Turn()
        turns, self._turn = ([], first_turn - 1) if start else ([turn], 0)
        for index, message in enumerate(messages[start:], start):
            role = message["role"]
            if role == "tool":
                turn.spans += self._result(index, message)
            elif role == "user":
                turn.spans += self._user(index, message)
                turn.has_user_message = True
            elif role == "assistant" and index + 1 < len(messages):
                self._turn += 1
                turns.append(turn := Turn(self._reply(index, message)))
            else:
                # A final assistant message is one to be continued, so it starts no turn.
                kind = Kind.SYSTEM if role in SYSTEM_ROLES else Kind.OPAQUE
                turn.spans += self._whole(index, message, kind)
        for turn in turns if self._has_passages else ():
            for _, siblings in groupby(turn.spans, lambda span: _sibling_key(span, messages)):
                number_siblings(list(siblings))
        passages = self._passages(request.get("documents") or [])
        return Conversation(turns, passages, fixed_tokens, self._costs.message_tokens)

    def _content(
        self, index: int, message: Message, kind: Kind, rendering: Rendering = Rendering.PLAIN
    ) -> list[Span]:
        content = message.get("content") or ""
        if isinstance(content, str):
            tokens = text_tokens(content, rendering, self._counter)
            span = Span(kind, self._turn, (index, CONTENT, 0), content, tokens)
            return [self._apply_mark(span, message[POOL_MARK]) if POOL_MARK in message else span]
        spans = []
        for place, part in enumerate(content):
            address = (index, place, 0)
            field = "" if isinstance(part, str) else text_field(part)
            if field is not None:
                text = part.get(field) or "" if field else part
                tokens = text_tokens(text, rendering, self._counter) + (place > 0)
                span = Span(kind, self._turn, address, text, tokens)
                mark = (field and part.get(POOL_MARK)) or message.get(POOL_MARK)
                spans.append(self._apply_mark(span, mark) if mark else span)
            elif part.get("type") == "tool_reference":
                name = part["name"]
                spans.append(
                    Span(Kind.TOOL_REFERENCE, self._turn, address, name, self._count(name))
                )
            else:
                spans.append(Span(Kind.MEDIA, self._turn, address, "", self._counter.media_tokens))
                spans[-1].pinned = part.get(POOL_MARK, message.get(POOL_MARK)) in _PINNING
        return spans

    def _apply_mark(self, span: Span, mark: Pool) -> Span:
        """Applies a pool mark. Any text may be pinned or retrieved; a user's may join any pool."""
        span.pinned |= mark in _PINNING
        if mark == Pool.RETRIEVAL or span.kind is Kind.USER_TEXT:
            span.kind, span.mark = _MARKED_USER_TEXT[mark], mark
            self._has_passages = True
        return span

    def _split_tagged(self, spans: list[Span]) -> list[Span]:
        if not self._markers.tags:
            return spans
        self._has_passages = True
        pieces, tags = [], self._markers.tags
        for span in spans:
            pieces += [span] if span.mark else split_tagged(span, tags, self._count)
        return pieces

    def _whole(self, index: int, message: Message, kind: Kind) -> list[Span]:
        if message["role"] == "assistant":
            spans = self._reply(index, message)
        else:
            spans = self._split_tagged(self._content(index, message, kind))
        for span in spans:
            if span.kind is not Kind.PASSAGE:
                span.kind, span.speaker = kind, ""
                span.pinned |= "tools" in message
        spans[0].markup_tokens = self._costs.message_tokens
        return spans

    def _user(self, index: int, message: Message) -> list[Span]:
        spans = self._split_tagged(self._content(index, message, Kind.USER_TEXT))
        joinable = "content" in message and message.keys() <= _PLAIN_KEYS
        for span in spans:
            span.speaker, span.joinable = "user", joinable
        first_text = next((span for span in spans if span.kind is Kind.USER_TEXT), spans[0])
        first_text.markup_tokens = self._costs.message_tokens
        return spans

    def _reply(self, index: int, message: Message) -> list[Span]:
        costs, calls = self._costs, message.get("tool_calls") or ()
        rendering = Rendering.PLAIN if costs.text_beside_calls or not calls else Rendering.OMITTED
        spans = self._content(index, message, Kind.REPLY, rendering)
        text, content = spans[0].text, message.get("content")
        if rendering is Rendering.PLAIN and text.startswith("<think>") and _THINK_END in text:
            stop = text.index(_THINK_END) + len(_THINK_END)
            address, rest = spans[0].address, text[stop:]
            spans[:1] = (
                self._reasoning(address, text[:stop], costs.think_tags),
                Span(Kind.REPLY, self._turn, (*address[:2], stop), rest, self._count(rest)),
            )
        for span in spans:
            part = content[span.address[1]] if isinstance(content, list) and content else None
            is_thought = isinstance(part, dict) and part.get("type") == "thinking"
            span.speaker = "" if is_thought else "assistant"
        spans[0].markup_tokens = costs.round_tokens if calls else costs.message_tokens
        if thought := message.get("reasoning") or message.get("reasoning_content"):
            spans.append(self._reasoning((index, REASONING, 0), thought, costs.reasoning))
        self._open_calls = PendingCalls(calls)
        spans += [self._call(index, call["function"]) for call in calls]
        return spans

    def _reasoning(self, address: Any, text: str, lifetime: Lifetime) -> Span:
        tokens = self._count(text) + self._costs.message_tokens if lifetime.before else 0
        return Span(
            Kind.REASONING, self._turn, address, text, tokens, template_drops=not lifetime.after
        )

    def _call(self, index: int, function: dict[str, Any]) -> Span:
        costs, counter = self._costs, self._counter
        name, text = function["name"], _arguments(function)
        tokens = 0
        if costs.arguments is not Rendering.OMITTED:
            tokens = self._memo.get(
                counter,
                costs.argument_tokens,
                (name, text),
                lambda: counter.count(name) + arguments_tokens(text, costs, counter),
            )
        return Span(Kind.TOOL_CALL, self._turn, (index, CALLS, 0), text, tokens, 0, name)

    def _result(self, index: int, message: Message) -> list[Span]:
        spans = self._content(index, message, Kind.TOOL_RESULT, self._costs.results)
        call = self._open_calls.take(message.get("tool_call_id"))
        tool, markers = tool_name(call), self._markers
        for span in spans if markers.tools or markers.tags else ():
            is_retrieved = tool in markers.tools or is_tagged(span.text, markers.tags)
            if is_retrieved and span.kind is Kind.TOOL_RESULT:
                self._apply_mark(span, Pool.RETRIEVAL)
        if len(spans) > 1 and all(span.kind is Kind.TOOL_RESULT for span in spans):
            # The template gets these as one text, and they are one result.
            whole = {"content": "\n".join(span.text for span in spans)}
            pinned = any(span.pinned for span in spans)
            spans = self._content(index, whole, Kind.TOOL_RESULT, self._costs.results)
            spans[0].pinned = pinned
        spans[0].markup_tokens = self._costs.call_tokens
        arguments, is_error = _arguments(function_of(call)), message.get(ERROR_KEY) is True
        for span in spans:
            span.tool, span.arguments, span.is_error = tool, arguments, is_error
        return spans

    def _passages(self, documents: list[dict[str, Any]]) -> list[Span]:
        if self._costs.passages is Rendering.OMITTED:
            return []
        spans = []
        for index, document in enumerate(documents):
            text = " ".join(map(str, document.values()))
            tokens = text_tokens(text, self._costs.passages, self._counter)
            tokens += self._costs.passage_tokens
            spans.append(Span(Kind.PASSAGE, NO_TURN, index, text, tokens, place=index))
        return spans


def _arguments(function: Mapping[str, Any]) -> str:
    arguments = function.get("arguments")
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def _sibling_key(span: Span, messages: list[Message]) -> object:
    """Returns a key shared by the spans of one tool result, or of adjacent messages of a role."""
    role = messages[span.address[0]]["role"]
    return span.address[0] if role == "tool" else role
