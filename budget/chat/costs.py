"""Learns what a chat template charges, by rendering small probes that differ in one thing."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple

import orjson

from budget.errors import InvalidRequestError
from budget.messages import SYSTEM_ROLES, Message
from budget.prompt import ChatRequest, TokenCounter

# Quotes and line breaks show whether a template escapes a text.
_FILLER = 'one "two"\n' * 32 + "end"
_PASSAGE = {"title": "x", "text": "x"}
_HEAD_FIELDS = ("model", "tools", "tool_choice", "response_format", "add_special_tokens")
_SWITCH_FIELDS = ("reasoning_effort", "chat_template_kwargs")


class Shown(Enum):
    """How a template renders a text."""

    NOT = auto()
    PLAIN = auto()
    ESCAPED = auto()


class Lifetime(NamedTuple):
    """Whether a template renders reasoning before, and after, the next user message."""

    before: bool
    after: bool


@dataclass(frozen=True, slots=True)
class Costs:
    message_tokens: int
    round_tokens: int
    """The markup of a reply that makes calls."""
    call_tokens: int
    """The markup of each call together with its result."""
    argument_tokens: int
    passage_tokens: int
    arguments: Shown
    results: Shown
    passages: Shown
    text_beside_calls: bool
    reasoning: Lifetime
    think_tags: Lifetime
    """For reasoning that stands in a reply's text."""


def switches(request: ChatRequest) -> dict[str, Any]:
    """The fields that can change how a template renders every message."""
    return {key: request[key] for key in _SWITCH_FIELDS if request.get(key) is not None}


def head_probe(request: ChatRequest) -> dict[str, Any]:
    """The request with one word in place of its conversation."""
    fields = {key: request[key] for key in _HEAD_FIELDS if key in request}
    has_system = request["messages"][0]["role"] in SYSTEM_ROLES
    messages = [_say("system"), _say("user")] if has_system else [_say("user")]
    if request.get("documents"):
        fields["documents"] = [_PASSAGE]
    return {**fields, **switches(request), "messages": messages}


def measure_head(probe: ChatRequest, costs: Costs, counter: TokenCounter) -> int:
    """The tokens of the tool schemas and of whatever else the template writes once."""
    try:
        tokens = counter.prompt(probe).tokens
    except InvalidRequestError:
        return counter.count(json.dumps(probe.get("tools")))
    return tokens - len(probe["messages"]) * (costs.message_tokens + 1)


def measure_costs(fields: ChatRequest, counter: TokenCounter) -> Costs:
    """A shape that the template refuses cannot be in a request either, so any price will do."""

    def render(*messages: Message, **more: Any) -> int:
        try:
            return counter.prompt({**fields, "messages": [_say("user"), *messages], **more}).tokens
        except InvalidRequestError:
            return 0

    plain, escaped = counter.count(_FILLER), counter.count(json.dumps(_FILLER))

    def shown(added_tokens: int) -> Shown:
        if added_tokens < plain // 2:
            return Shown.NOT
        is_plain = abs(added_tokens - plain) <= abs(added_tokens - escaped)
        return Shown.PLAIN if is_plain else Shown.ESCAPED

    user, reply, result = _say("user"), _say("assistant"), _result()
    chat, loop = render(reply, user), render(_calls(), result)
    message_tokens = max(1, -((chat + 2 - render(reply, user, reply, user)) // 2))
    arguments = shown(render(_calls(a=_FILLER), result) - loop)
    own_tokens = 1 + (0 if arguments is Shown.NOT else 1 + counter.count('{"a": "x"}'))
    whole_round = render(_calls(), result, _calls(), result) - loop - own_tokens
    parallel = render(_calls(2), result, result)
    call_tokens = parallel - loop - own_tokens if parallel else whole_round - message_tokens
    wider = render(_calls(a="x", b="x"), result) - loop

    def lifetime(thought: Callable[[Message], Message]) -> Lifetime:
        before = shown(render(thought(_calls()), result) - loop) is not Shown.NOT
        after = shown(render(thought(reply), user) - chat) is not Shown.NOT
        return Lifetime(before or after, after)

    one_passage = render(documents=[_PASSAGE])
    return Costs(
        message_tokens=message_tokens,
        round_tokens=max(0, whole_round - call_tokens),
        call_tokens=max(0, call_tokens),
        argument_tokens=max(0, wider - counter.count(', "b": "x"')),
        passage_tokens=max(0, render(documents=[_PASSAGE] * 2) - one_passage),
        arguments=arguments,
        results=shown(render(_calls(), _result(_FILLER)) - loop) if loop else Shown.PLAIN,
        passages=shown(render(documents=[{**_PASSAGE, "text": _FILLER}]) - one_passage),
        text_beside_calls=render({**_calls(), "content": _FILLER}, result) - loop > plain // 2,
        reasoning=lifetime(lambda message: {**message, "reasoning": _FILLER}),
        think_tags=lifetime(lambda message: {**message, "content": f"<think>{_FILLER}</think>x"}),
    )


def text_tokens(text: str, shown: Shown, counter: TokenCounter) -> int:
    if shown is Shown.PLAIN:
        return counter.count(text)
    return 0 if shown is Shown.NOT else counter.count(json.dumps(text, ensure_ascii=False))


def arguments_tokens(arguments: str, costs: Costs, counter: TokenCounter) -> int:
    """Templates get arguments parsed, and get none where they are broken."""
    try:
        parsed = orjson.loads(arguments)
        members = parsed if isinstance(parsed, dict) else {}
        text = json.dumps(members, ensure_ascii=False)
    except (ValueError, RecursionError):
        members, text = {}, "{}"
    tokens = counter.count(text) + len(members) * costs.argument_tokens
    if costs.arguments is Shown.PLAIN:
        for value in members.values():
            if isinstance(value, str) and len(value) > len(_FILLER) // 8:
                tokens -= text_tokens(value, Shown.ESCAPED, counter) - counter.count(f'"{value}"')
    return tokens


def _say(role: str) -> Message:
    return {"role": role, "content": "x"}


def _calls(times: int = 1, **arguments: str) -> Message:
    function = {"name": "f", "arguments": json.dumps(arguments or {"a": "x"})}
    call = {"id": "call00001", "type": "function", "function": function}
    return {"role": "assistant", "content": "", "tool_calls": [call] * times}


def _result(text: str = "x") -> Message:
    return {"role": "tool", "tool_call_id": "call00001", "content": text}
