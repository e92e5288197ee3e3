"""What a chat template charges is measured with small probes that differ in one thing."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple

import msgspec

from budget.errors import InvalidRequestError
from budget.messages import SYSTEM_ROLES, Message
from budget.prompt import ChatRequest, TokenCounter

# Quotes and control characters show whether a template escapes a text.
_FILLER = 'one "two"\x1b\n' * 32 + "end"
_PASSAGE = {"title": "x", "text": "x"}
_FIXED_FIELDS = ("model", "tools", "tool_choice", "response_format", "add_special_tokens")
_OPTION_FIELDS = ("reasoning_effort", "chat_template_kwargs")


class Rendering(Enum):
    OMITTED = auto()
    PLAIN = auto()
    ESCAPED = auto()


class Lifetime(NamedTuple):
    """A lifetime says whether reasoning is rendered before and after the next user message."""

    before: bool
    after: bool


@dataclass(frozen=True, slots=True)
class TemplateCosts:
    """Template costs are the tokens of the markup, and the way each kind of text is rendered."""

    message_tokens: int
    round_tokens: int
    """A round is a reply that makes calls."""
    call_tokens: int
    """A call's markup includes that of its result."""
    argument_tokens: int
    passage_tokens: int
    arguments: Rendering
    results: Rendering
    passages: Rendering
    text_beside_calls: bool
    reasoning: Lifetime
    think_tags: Lifetime
    """Reasoning may also stand in a reply's text, inside `<think>`."""


def template_options(request: ChatRequest) -> dict[str, Any]:
    """Returns the request's fields that can change how a template renders every message."""
    return {key: request[key] for key in _OPTION_FIELDS if request.get(key) is not None}


def fixed_probe(request: ChatRequest) -> dict[str, Any]:
    """Returns the request with one word in place of its conversation."""
    fields = {key: request[key] for key in _FIXED_FIELDS if key in request}
    has_system = request["messages"][0]["role"] in SYSTEM_ROLES
    messages = [_say("system"), _say("user")] if has_system else [_say("user")]
    if request.get("documents"):
        fields["documents"] = [_PASSAGE]
    return {**fields, **template_options(request), "messages": messages}


def measure_fixed(probe: ChatRequest, costs: TemplateCosts, counter: TokenCounter) -> int:
    """Returns the tokens of the tool schemas and of whatever else the template writes once."""
    try:
        tokens = counter.prompt(probe).tokens
    except InvalidRequestError:
        return counter.count(json.dumps(probe.get("tools")))
    return tokens - len(probe["messages"]) * (costs.message_tokens + 1)


def measure_costs(fields: ChatRequest, counter: TokenCounter) -> TemplateCosts:
    """Measures a template. A refused probe counts as 0, as no request can have its shape."""

    def render(*messages: Message, **more: Any) -> int:
        try:
            prompt = counter.prompt({**fields, "messages": [_say("user"), *messages], **more})
        except InvalidRequestError:
            return 0
        return prompt.tokens if prompt.exact else 0  # what a worker refuses is estimated

    plain, escaped = counter.count(_FILLER), counter.count(json.dumps(_FILLER))

    def rendering(added_tokens: int) -> Rendering:
        if added_tokens < plain // 2:
            return Rendering.OMITTED
        is_plain = abs(added_tokens - plain) <= abs(added_tokens - escaped)
        return Rendering.PLAIN if is_plain else Rendering.ESCAPED

    user, reply, result = _say("user"), _say("assistant"), _result()
    chat, loop = render(reply, user), render(_calls(), result)
    message_tokens = max(1, -((chat + 2 - render(reply, user, reply, user)) // 2))
    arguments = rendering(render(_calls(a=_FILLER), result) - loop)
    own_tokens = 1 + (0 if arguments is Rendering.OMITTED else 1 + counter.count('{"a": "x"}'))
    whole_round = render(_calls(), result, _calls(), result) - loop - own_tokens
    parallel = render(_calls(2), result, result)
    call_tokens = parallel - loop - own_tokens if parallel else whole_round - message_tokens
    wider = render(_calls(a="x", b="x"), result) - loop

    def lifetime(thought: Callable[[Message], Message]) -> Lifetime:
        before = rendering(render(thought(_calls()), result) - loop) is not Rendering.OMITTED
        after = rendering(render(thought(reply), user) - chat) is not Rendering.OMITTED
        return Lifetime(before or after, after)

    one_passage = render(documents=[_PASSAGE])
    return TemplateCosts(
        message_tokens=message_tokens,
        round_tokens=max(0, whole_round - call_tokens),
        call_tokens=max(0, call_tokens),
        argument_tokens=max(0, wider - counter.count(', "b": "x"')),
        passage_tokens=max(0, render(documents=[_PASSAGE] * 2) - one_passage),
        arguments=arguments,
        results=rendering(render(_calls(), _result(_FILLER)) - loop) if loop else Rendering.PLAIN,
        passages=rendering(render(documents=[{**_PASSAGE, "text": _FILLER}]) - one_passage),
        text_beside_calls=render({**_calls(), "content": _FILLER}, result) - loop > plain // 2,
        reasoning=lifetime(lambda message: {**message, "reasoning": _FILLER}),
        think_tags=lifetime(lambda message: {**message, "content": f"<think>{_FILLER}</think>x"}),
    )


def text_tokens(text: str, rendering: Rendering, counter: TokenCounter) -> int:
    if rendering is Rendering.ESCAPED:
        text = json.dumps(text, ensure_ascii=False)
    return 0 if rendering is Rendering.OMITTED else counter.count(text)


def arguments_tokens(arguments: str, costs: TemplateCosts, counter: TokenCounter) -> int:
    """Returns the tokens of a call's arguments. A template gets them parsed, or empty if broken."""
    try:
        parsed = msgspec.json.decode(arguments)
        members = parsed if isinstance(parsed, dict) else {}
        text = json.dumps(members, ensure_ascii=False)
    except (ValueError, RecursionError):
        members, text = {}, "{}"
    tokens = counter.count(text) + len(members) * costs.argument_tokens
    if costs.arguments is Rendering.PLAIN:
        for value in members.values():
            if isinstance(value, str) and len(value) > len(_FILLER) // 8:
                escaped_tokens = text_tokens(value, Rendering.ESCAPED, counter)
                tokens -= escaped_tokens - counter.count(f'"{value}"')
    return tokens


def _say(role: str) -> Message:
    return {"role": role, "content": "x"}


def _calls(times: int = 1, **arguments: str) -> Message:
    function = {"name": "f", "arguments": json.dumps(arguments or {"a": "x"})}
    call = {"id": "call00001", "type": "function", "function": function}
    return {"role": "assistant", "content": "", "tool_calls": [call] * times}


def _result(text: str = "x") -> Message:
    return {"role": "tool", "tool_call_id": "call00001", "content": text}
