"""The edits of `context_management` clear old thinking and tool results, in steps."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from math import inf

from budget.serving import (
    ORIGIN_KEY,
    ChatRequest,
    Json,
    TemplateError,
    TokenCounter,
    function_of,
    text_of,
)
from gateway.protocols.messages.context_management import Clearing, ClearThinking, ClearToolUses
from gateway.protocols.translation import Translation, chat_call
from gateway.request.edits import Edited

TURNS_BETWEEN_STEPS = 4
"""A step recomputes all that it keeps. At every turn, that would leave little to the cache."""
_MESSAGE_TOKENS = 5
"""A template adds about this much to each message."""
_RECORD = "[The result was cleared.]"


@dataclass(frozen=True, slots=True)
class _Item:
    """An item is one reply's thinking or one tool use. `tokens` is what clearing it saves."""

    tokens: int
    messages: tuple[int, ...]
    input_at: tuple[int, int] | None = None
    """A tool's input that goes too is in this message and this call."""
    excluded: bool = False


@dataclass(slots=True)
class _Progress:
    """One edit's progress through a conversation. Items are oldest first."""

    edit: Clearing
    items: list[_Item] = field(default_factory=list)
    clearable_tokens: list[int] = field(default_factory=lambda: [0])
    """These are the running totals of the items that are not excluded."""
    seen: int = 0
    """The model has seen this many items. The others are never cleared."""
    passed: int = 0
    """This many items are cleared or excluded."""
    stepped_at: float = -inf

    def add(self, item: _Item) -> None:
        self.items.append(item)
        tokens = 0 if item.excluded else item.tokens
        self.clearable_tokens.append(self.clearable_tokens[-1] + tokens)

    def step(self, turn: int, prompt_tokens: int) -> int:
        """Clear all but the items to keep, if that is due, and return the tokens saved."""
        edit, end = self.edit, min(self.seen, len(self.items) - self.edit.kept)
        if end <= self.passed or not edit.triggers(prompt_tokens, len(self.items) - self.passed):
            return 0
        saved = self.clearable_tokens[end] - self.clearable_tokens[self.passed]
        if isinstance(edit, ClearToolUses) and edit.clear_at_least:
            due = saved >= edit.clear_at_least.value
        else:
            due = saved > 0 and turn - self.stepped_at >= TURNS_BETWEEN_STEPS
        if not due:
            return 0
        self.passed, self.stepped_at = end, turn
        return saved


def clear(
    edits: list[Clearing], translation: Translation, counter: TokenCounter, request: ChatRequest
) -> Iterator[Edited]:
    """Apply the edits to a translated request."""
    messages = request["messages"]
    for progress in _Walk(edits, translation, counter, request).run():
        items = [item for item in progress.items[: progress.passed] if not item.excluded]
        if items:
            messages = list(messages)
            for item in items:
                _clear(messages, item)
            yield Edited(progress.edit.name, len(items), {**request, "messages": messages})


class _Walk:
    """The walk sizes each earlier request from its own messages, so later ones move no step."""

    def __init__(
        self,
        edits: list[Clearing],
        translation: Translation,
        counter: TokenCounter,
        request: ChatRequest,
    ) -> None:
        self._all = [_Progress(edit) for edit in edits]
        self._sources, self._counter = translation.sources, counter
        self._messages: list[Json] = request["messages"]
        self._tokens, self._call_tokens = _template_tokens(request, counter)
        self._calls: dict[str, tuple[int, int]] = {}

    def run(self) -> list[_Progress]:
        turn = 0
        for index, message in enumerate(self._messages):
            if message["role"] == "assistant":
                self._end_request(turn := turn + 1)
                self._reply(index, message)
            elif message["role"] == "tool":
                self._result(index, message)
            self._tokens += _MESSAGE_TOKENS + self._content_tokens(message)
        self._end_request(turn + 1)
        return self._all

    def _end_request(self, turn: int) -> None:
        for progress in self._all:
            self._tokens -= progress.step(turn, self._tokens)
            progress.seen = len(progress.items)

    def _reply(self, index: int, message: Json) -> None:
        for position, call in enumerate(message.get("tool_calls", ())):
            self._calls[call["id"]] = index, position
            self._tokens += self._call_tokens + self._counter.count(call["function"]["arguments"])
        if thought := message.get("reasoning"):
            tokens = self._counter.count(thought)
            self._tokens += tokens
            for progress in self._all:
                if isinstance(progress.edit, ClearThinking):
                    progress.add(_Item(tokens, (index,)))
                    progress.seen += 1

    def _result(self, index: int, message: Json) -> None:
        at = self._calls.pop(message["tool_call_id"], None)
        function = function_of(at and self._messages[at[0]]["tool_calls"][at[1]])
        name, held = function.get("name", ""), (index, *self._images(index))
        record_tokens = self._counter.count(_RECORD)
        tokens = sum(self._content_tokens(self._messages[i]) - record_tokens for i in held)
        for progress in self._all:
            if isinstance(edit := progress.edit, ClearToolUses):
                input_at = at if edit.clears_input(name) else None
                saved = tokens + (self._counter.count(function["arguments"]) if input_at else 0)
                progress.add(_Item(max(1, saved), held, input_at, edit.excludes(name)))

    def _images(self, index: int) -> tuple[int, ...]:
        """A result's images are the next chat message."""
        (block,) = self._sources[self._messages[index][ORIGIN_KEY]].others
        items = block["content"] if isinstance(block.get("content"), list) else ()
        return (index + 1,) if any(item.get("type") == "image" for item in items) else ()

    def _content_tokens(self, message: Json) -> int:
        parts = message["content"] if isinstance(message.get("content"), list) else ()
        images = sum(part["type"] == "image_url" for part in parts)
        return self._counter.count(text_of(message)) + images * self._counter.media_tokens


def _template_tokens(request: ChatRequest, counter: TokenCounter) -> tuple[int, int]:
    """Measure what the template makes of the tools, and what it adds to a call and its result."""
    call = chat_call("call12345", "run", "{}")
    probe = [
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": ""},
    ]
    head = counter.prompt({**request, "messages": probe[:1]}).tokens
    try:
        tool_use = counter.prompt({**request, "messages": probe}).tokens - head
    except TemplateError:  # the template has no tool calls
        return head, 0
    return head, max(0, tool_use - 2 * _MESSAGE_TOKENS)


def _clear(messages: list[Json], item: _Item) -> None:
    for index in item.messages:
        message = messages[index] = dict(messages[index])
        if message["role"] == "assistant":
            del message["reasoning"]
            continue
        # A reference keeps a deferred tool loaded, which later calls rely on.
        parts = message["content"] if isinstance(message["content"], list) else ()
        references = [part for part in parts if part["type"] == "tool_reference"]
        record = {"type": "text", "text": _RECORD}
        message["content"] = [*references, record] if references else _RECORD
    if item.input_at:
        index, position = item.input_at
        calls = list(messages[index]["tool_calls"])
        emptied = {**calls[position]["function"], "arguments": "{}"}
        calls[position] = {**calls[position], "function": emptied}
        messages[index] = {**messages[index], "tool_calls": calls}
