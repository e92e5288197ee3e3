"""Reads a chat request, whose shape has been checked, as spans."""

import json
from itertools import groupby
from typing import Any

from budget.chat.blocks import split_blocks
from budget.chat.costs import Costs, Lifetime, Shown, arguments_tokens, text_tokens
from budget.chat.marks import POOL_MARK
from budget.chat.retrieved import Signs, is_tagged, rank_siblings, split_tagged
from budget.cutting.spans import NO_TURN, Conversation, Kind, Span, Turn
from budget.memo import Memo
from budget.messages import SYSTEM_ROLES, Message, PendingCalls, text_field
from budget.pools import Pool
from budget.prompt import ChatRequest, TokenCounter

# A span's address is its message's index, then a part's index or one of these, then its offset.
CONTENT, REASONING, CALLS = -1, -2, -3
ORIGIN_KEY = "warmgate_origin"
"""A caller's own key on a message. It stays through an edit, and changes no cut."""

_PLAIN_KEYS = {"role", "content", ORIGIN_KEY}
_MARKED_USER_TEXT = {
    Pool.RETRIEVAL: Kind.PASSAGE,
    Pool.TOOL_RESULTS: Kind.RESULT,
    Pool.HISTORY: Kind.REPLY,
    Pool.USER_CONSTRAINTS: Kind.WORDS,
    Pool.SYSTEM_SCHEMA: Kind.SYSTEM,
}
_THINK_END = "</think>"


class Reader:
    """Reads one request. Every message gives at least one span, and spans keep their order."""

    def __init__(self, costs: Costs, signs: Signs, counter: TokenCounter, memo: Memo) -> None:
        self._costs, self._signs, self._counter, self._memo = costs, signs, counter, memo
        self._count = counter.count
        self._turn = 0
        self._has_task = False
        self._has_passages = False
        self._marked: set[Span] = set()
        self._open_calls = PendingCalls()

    def read(self, request: ChatRequest, head_tokens: int) -> Conversation:
        messages = request["messages"]
        turns = [turn := Turn()]
        for index, message in enumerate(messages):
            role = message["role"]
            if role == "tool":
                turn.spans += self._result(index, message)
            elif role == "user":
                turn.spans += self._user(index, message)
                turn.joinable &= not turn.has_user_message and _is_plain(message)
                turn.has_user_message = True
            elif role == "assistant" and index + 1 < len(messages):
                self._turn += 1
                turns.append(turn := Turn(self._reply(index, message)))
            else:
                # A final assistant message is one to be continued, not a reply that has read.
                kind = Kind.SYSTEM if role in SYSTEM_ROLES else Kind.OPAQUE
                turn.spans += self._pinned(index, message, kind)
                turn.joinable = False
        for turn in turns if self._has_passages else ():
            for _, siblings in groupby(turn.spans, lambda span: _run(span, messages)):
                rank_siblings(list(siblings))
        passages = self._passages(request.get("documents") or [])
        return Conversation(turns, passages, head_tokens, self._costs.message_tokens)

    def _content(
        self, index: int, message: Message, kind: Kind, shown: Shown = Shown.PLAIN
    ) -> list[Span]:
        content = message.get("content") or ""
        if isinstance(content, str):
            tokens = text_tokens(content, shown, self._counter)
            span = Span(kind, self._turn, (index, CONTENT, 0), content, tokens)
            return [self._book(span, message[POOL_MARK]) if POOL_MARK in message else span]
        spans = []
        for place, part in enumerate(content):
            address = (index, place, 0)
            field = "" if isinstance(part, str) else text_field(part)
            if field is not None:
                text = part.get(field) or "" if field else part
                tokens = text_tokens(text, shown, self._counter) + (place > 0)
                span = Span(kind, self._turn, address, text, tokens)
                mark = (field and part.get(POOL_MARK)) or message.get(POOL_MARK)
                spans.append(self._book(span, mark) if mark else span)
            elif part.get("type") == "tool_reference":
                name = part["name"]
                spans.append(Span(Kind.REFERENCE, self._turn, address, name, self._count(name)))
            else:
                spans.append(Span(Kind.MEDIA, self._turn, address, "", self._counter.media_tokens))
        return spans

    def _book(self, span: Span, mark: Pool) -> Span:
        """Any text may be marked as retrieved, but only a user's as anything else."""
        if mark == Pool.RETRIEVAL or span.kind is Kind.WORDS:
            span.kind = _MARKED_USER_TEXT[mark]
            self._marked.add(span)
            self._has_passages = True
        return span

    def _tagged(self, spans: list[Span]) -> list[Span]:
        if not self._signs.tags:
            return spans
        self._has_passages = True
        return [
            piece
            for span in spans
            for piece in (
                [span]
                if span in self._marked
                else split_tagged(span, self._signs.tags, self._count)
            )
        ]

    def _pinned(self, index: int, message: Message, kind: Kind) -> list[Span]:
        if message["role"] == "assistant":
            spans = self._reply(index, message)
        else:
            spans = self._tagged(self._content(index, message, kind))
        for span in spans:
            span.kind = span.kind if span.kind is Kind.PASSAGE else kind
        spans[0].frame_tokens = self._costs.message_tokens
        return spans

    def _user(self, index: int, message: Message) -> list[Span]:
        spans = self._tagged(self._content(index, message, Kind.WORDS))
        if self._has_task:
            spans = self._split(spans)
        else:
            for span in spans:
                if span.kind is not Kind.PASSAGE and span not in self._marked:
                    span.kind = Kind.WORDS
                self._has_task |= span.kind is not Kind.PASSAGE
        framed = next((span for span in spans if span.kind is Kind.WORDS), spans[0])
        framed.frame_tokens = self._costs.message_tokens
        return spans

    def _split(self, parts: list[Span]) -> list[Span]:
        """Blocks are command output if the message opens with one, and else pasted text."""
        spans = []
        block_kind = None
        for part in parts:
            is_prose = part.kind is Kind.WORDS and part.text and part not in self._marked
            pieces = split_blocks(part.text) if is_prose else None
            if not pieces:
                spans.append(part)
                continue
            block_kind = block_kind or (Kind.RESULT if pieces[0].is_block else Kind.PASTED)
            for start, stop, is_block in pieces:
                text = part.text[start:stop]
                tokens = part.tokens if len(pieces) == 1 else self._count(text)
                kind = block_kind if is_block else Kind.WORDS
                spans.append(Span(kind, part.turn, (*part.address[:2], start), text, tokens))
        return spans

    def _reply(self, index: int, message: Message) -> list[Span]:
        costs, calls = self._costs, message.get("tool_calls") or ()
        shown = Shown.PLAIN if costs.text_beside_calls or not calls else Shown.NOT
        spans = self._content(index, message, Kind.REPLY, shown)
        text = spans[0].text
        if shown is Shown.PLAIN and text.startswith("<think>") and _THINK_END in text:
            stop = text.index(_THINK_END) + len(_THINK_END)
            address, rest = spans[0].address, text[stop:]
            spans[:1] = (
                self._reasoning(address, text[:stop], costs.think_tags),
                Span(Kind.REPLY, self._turn, (*address[:2], stop), rest, self._count(rest)),
            )
        spans[0].frame_tokens = costs.round_tokens if calls else costs.message_tokens
        if thought := message.get("reasoning") or message.get("reasoning_content"):
            spans.append(self._reasoning((index, REASONING, 0), thought, costs.reasoning))
        self._open_calls = PendingCalls(calls)
        spans += [self._call(index, call["function"]) for call in calls]
        return spans

    def _reasoning(self, address: Any, text: str, lifetime: Lifetime) -> Span:
        tokens = self._count(text) + self._costs.message_tokens if lifetime.before else 0
        return Span(Kind.REASONING, self._turn, address, text, tokens, fleeting=not lifetime.after)

    def _call(self, index: int, function: dict[str, Any]) -> Span:
        costs, counter = self._costs, self._counter
        name, arguments = function["name"], function.get("arguments")
        text = arguments if isinstance(arguments, str) else json.dumps(arguments)
        tokens = 0
        if costs.arguments is not Shown.NOT:
            tokens = self._memo.get(
                counter,
                costs.argument_tokens,
                (name, text),
                lambda: counter.count(name) + arguments_tokens(text, costs, counter),
            )
        return Span(Kind.CALL, self._turn, (index, CALLS, 0), text, tokens, 0, name)

    def _result(self, index: int, message: Message) -> list[Span]:
        spans = self._content(index, message, Kind.RESULT, self._costs.results)
        tool, signs = self._open_calls.resolve(message.get("tool_call_id")), self._signs
        for span in spans if signs.tools or signs.tags else ():
            is_retrieved = tool in signs.tools or is_tagged(span.text, signs.tags)
            if is_retrieved and span.kind is Kind.RESULT:
                self._book(span, Pool.RETRIEVAL)
        if len(spans) > 1 and all(span.kind is Kind.RESULT for span in spans):
            # The template gets these as one text, and they are one result.
            whole = {"content": "\n".join(span.text for span in spans)}
            spans = self._content(index, whole, Kind.RESULT, self._costs.results)
        spans[0].frame_tokens = self._costs.call_tokens
        for span in spans:
            span.tool = tool
        return spans

    def _passages(self, documents: list[dict[str, Any]]) -> list[Span]:
        if self._costs.passages is Shown.NOT:
            return []
        spans = []
        for index, document in enumerate(documents):
            text = " ".join(map(str, document.values()))
            tokens = text_tokens(text, self._costs.passages, self._counter)
            tokens += self._costs.passage_tokens
            spans.append(Span(Kind.PASSAGE, NO_TURN, index, text, tokens, rank=index))
        return spans


def _is_plain(message: Message) -> bool:
    return "content" in message and message.keys() <= _PLAIN_KEYS


def _run(span: Span, messages: list[Message]) -> object:
    """Equal for the spans of one tool result, or of neighbouring messages with one role."""
    role = messages[span.address[0]]["role"]
    return span.address[0] if role == "tool" else role
