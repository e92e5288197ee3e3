"""What vLLM does to a request before the template sees it. tests/real compares with vLLM itself."""

import copy
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from budget.counting import ChatTokenizer
from budget.errors import InvalidRequestError, TemplateError
from tests.budget.counting.shapes import (
    AGAIN,
    REPLY,
    SHAPES,
    SYSTEM,
    TOOL,
    USER,
    chat,
    say,
    text,
    tool_loop,
)
from tests.support.models import SMOLLM2


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ("tools", '"description": "Tomorrow\'s <météo> & more"'),
        ("tools", '"properties": {"town": {"type": "string"}, "days": '),
        ("tool with a name only", '{"name": "now", "description": null, "parameters": null}'),
        ("tool with unknown keys", '"required": ["town"]}, "strict": true}}\n'),
        ("call with null content", '"arguments": {"town": "Tromsø", "days": 2}}'),
        ("call cut short", '"arguments": {}}'),
        ("call with no arguments", '"arguments": {}}'),
        ("call with an array", '"arguments": {}}'),
        ("text parts", "user\nRain \nor snow?<"),
        ("an empty part", "user\nRain\nor snow?<"),
        ("parallel calls", "<tool_response>\ndry\ncold\n</tool_response>"),
        ("developer later", "system\nAnswer in one line.\n\nUse metric units.<"),
        ("billing header", "system\nBe kind.<"),
        ("reasoning", "<think>\nAsk the forecast.\n</think>"),
        ("reasoning_content", "<think>\nAsk the forecast.\n</think>"),
        ("both reasoning fields", "<think>\nNew.\n</think>"),
        ("reasoning_effort none", "assistant\n<think>\n\n</think>"),
    ],
)
def test_the_prompt_holds(shown, shape, expected):
    assert expected in shown(SHAPES[shape])


def test_the_order_of_a_tools_own_keys_does_not_matter(qwen):
    assert qwen.prompt(SHAPES["tool keys reordered"]) == qwen.prompt(SHAPES["tools"])


def test_reasoning_that_the_template_drops_costs_nothing(qwen):
    assert qwen.prompt(SHAPES["past reasoning"]) == qwen.prompt(chat(USER, REPLY, AGAIN))


def test_a_continued_message_is_left_open(shown):
    assert shown(SHAPES["continued message"]).endswith("It will ")


def test_arguments_nested_past_the_parser_count_as_none(shown):
    assert '"arguments": {}}' in shown(tool_loop('{"a":' * 100_000))


def test_counting_leaves_the_request_alone(qwen):
    requests = copy.deepcopy(SHAPES)
    del requests["continued and generated"]
    before = json.dumps(requests)
    for request in requests.values():
        qwen.prompt(request)
    assert json.dumps(requests) == before


def test_a_template_that_loops_over_content_gets_parts(reference):
    template = "{% for m in messages %}{% for p in m.content %}[{{ p.text }}]{% endfor %};"
    tokenizer = ChatTokenizer.load(SMOLLM2, chat_template=template + "{% endfor %}")
    request = chat(say("user", "a"), say("assistant", None), say("user", [text("b"), text("")]))
    assert reference.decode(tokenizer.prompt(request).ids.tolist()) == "[a];;[b][];"


def test_a_templates_refusal_reaches_the_client():
    template = "{% if messages[0].role == 'system' %}{{ raise_exception('No system.') }}{% endif %}"
    with pytest.raises(TemplateError, match="No system"):
        ChatTokenizer.load(SMOLLM2, chat_template=template).prompt(chat(SYSTEM, USER))


@pytest.mark.parametrize(
    ("body", "param"),
    [
        (chat(), "messages"),
        (chat(USER, "hello"), "messages[1]"),
        (chat({"content": "hello"}), "messages[0].role"),
        (chat(say("user", 7)), "messages[0].content"),
        (chat(say("user", [text("a"), {"text": "b"}])), "messages[0].content[1].type"),
        (chat(say("user", [text(["a"])])), "messages[0].content[0].text"),
        (chat(USER, REPLY | {"tool_calls": [{}]}), "messages[1].tool_calls[0].function"),
        (chat(USER, REPLY | {"reasoning": {}}), "messages[1].reasoning"),
        (chat(USER, tools=[TOOL, {"function": {}}]), "tools[1].function.name"),
        (chat(USER, documents=["a"]), "documents[0]"),
        (SHAPES["continued and generated"], "add_generation_prompt"),
        (chat(USER, chat_template="{{ 1 }}"), "chat_template"),
        *[
            (chat(USER, chat_template_kwargs={option: "x"}), f"chat_template_kwargs.{option}")
            for option in ("chat_template", "messages", "tokenize", "truncation", "max_length")
        ],
    ],
)
def test_an_error_names_the_field(qwen, body, param):
    with pytest.raises(InvalidRequestError) as caught:
        qwen.prompt(body)
    assert caught.value.param == param
    assert param in str(caught.value)


def test_half_a_surrogate_pair_is_refused(qwen):
    with pytest.raises(InvalidRequestError, match="surrogate"):
        qwen.prompt(chat(say("user", "a\ud83d")))


def _places(value):
    keys = value if isinstance(value, dict) else range(len(value))
    for key in keys:
        yield value, key
        if isinstance(value[key], dict | list):
            yield from _places(value[key])


@given(st.sampled_from(list(SHAPES.values())), st.data())
def test_any_value_in_any_place_is_counted_or_refused(qwen, shape, data):
    request = json.loads(json.dumps(shape))
    parent, key = data.draw(st.sampled_from(list(_places(request))))
    parent[key] = data.draw(st.sampled_from([None, True, 0, 1.5, "", "x", [], [[]], [{}], {}]))
    try:
        assert qwen.prompt(request).tokens > 0
    except InvalidRequestError as error:
        assert error.param


@pytest.mark.parametrize(
    ("make", "limit"),
    [
        (lambda: chat(*[USER] * 50_001), "50000 messages"),
        (lambda: chat(*[say("user", ["a"] * 30_000)] * 2), "50000 messages, parts"),
        (lambda: chat(USER, documents=[{}] * 10_001), "10000 entries"),
        (lambda: chat(say("user", "a" * 16_000_001)), "16000000 characters"),
    ],
)
def test_a_request_past_a_limit_is_refused(qwen, make, limit):
    with pytest.raises(InvalidRequestError, match=limit):
        qwen.prompt(make())


def test_a_text_too_long_to_encode_whole_is_a_close_estimate(qwen):
    prompt = qwen.prompt(chat(say("user", " word" * 900_000)))
    assert not prompt.exact
    assert prompt.tokens == pytest.approx(900_000, abs=100)
