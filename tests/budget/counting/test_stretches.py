"""Skipping what a template has rendered before changes no id."""

import json
import random

import pytest

from budget.counting.media import Media
from budget.counting.stretches import Stretches
from budget.counting.template import ChatTemplate
from budget.counting.variables import variables
from budget.errors import TemplateError
from budget.memo import Memo
from tests.budget.counting.shapes import chat, say, text
from tests.support.models import template_path

SHIPPED = sorted(
    path.stem
    for path in template_path("any").parent.glob("*.jinja")
    if "_v" not in path.stem and "training" not in path.stem
)
EACH = "{% for m in messages %}BODY{{ m.content }}{% endfor %}"
TRAPS = {
    "length": EACH.replace("BODY", "{{ loop.length }}"),
    "distance to the end": EACH.replace("BODY", "{{ loop.revindex }}"),
    "last": EACH.replace("BODY", "{{ loop.last }}{{ loop.nextitem }}{{ loop.previtem }}"),
    "changed": EACH.replace("BODY", "{{ loop.changed(m.role) }}"),
    "final message": EACH.replace("BODY", "{{ messages[-1].content }}"),
    "two ahead": EACH.replace("BODY", "{{ messages[loop.index0 + 2] }}"),
    "two ahead by index": EACH.replace("BODY", "{{ messages[loop.index + 1] }}"),
    "round the start": EACH.replace("BODY", "{{ messages[loop.index0 - 1] }}"),
    "inner loop": EACH.replace(
        "BODY", "{% for n in range(30) %}{{ messages[loop.index0] is defined }}{% endfor %}"
    ),
    "outer variable": "{% set n = messages | length // 12 %}" + EACH.replace("BODY", "{{ n }}"),
    "macro": "{% macro n() %}{{ size }}{% endmacro %}{% set size = messages | length // 12 %}"
    + EACH.replace("BODY", "{{ n() }}"),
    "renamed macro": "{% macro n() %}{{ messages | length }}{% endmacro %}{% set f = n %}"
    + EACH.replace("BODY", "{{ f() }}"),
    "namespace": "{% set ns = namespace(n=0) %}"
    + EACH.replace("BODY", "{% set ns.n = ns.n + m.content | length %}{% set ns.m = (m.role,) %}")
    + "{{ ns.n }}{{ ns.m }}",
    "cycler": "{% set c = cycler(1, 2, 3) %}" + EACH.replace("BODY", "{{ c.next() }}"),
    "break": EACH.replace("BODY", "{% if loop.index == 13 %}{% break %}{% endif %}"),
    "two loops": EACH.replace("BODY", "a") + EACH.replace("BODY", "b"),
    "numbers": EACH.replace("BODY", "{{ m.tool_calls }}"),
}


class Tokens:
    special_tokens_map = {"bos_token": "<s>", "eos_token": "</s>"}


def requests(seed):
    """One conversation as it grows, and now and then with an earlier message changed."""
    rng, messages = random.Random(seed), [say("system", "Be brief."), say("user", "Begin.")]
    schema = {"type": "object", "properties": {"a": {"type": "number", "description": "An a."}}}
    tools = [{"function": {"name": "f", "description": "An f.", "parameters": schema}}]

    def calls(count):
        function = {"name": "f", "arguments": json.dumps({"a": rng.choice([1, 1.0, True, None])})}
        return [{"id": f"call0000{n}", "function": function} for n in range(count)]

    for turn in range(16):
        reply = {"role": "assistant", "content": f"Reply {turn}", "reasoning": f"Thought {turn}"}
        if count := rng.choice([0, 1, 1, 1, 2]) * (seed % 2):
            results = [say("tool", "Done") | {"tool_call_id": call["id"]} for call in calls(count)]
            messages = [*messages, reply | {"tool_calls": calls(count)}, *results]
        else:
            messages = [*messages, reply, say("user", f"Again {turn}")]
        yield from [chat(*messages, tools=tools)] * 2
        at = rng.randrange(len(messages))
        change = {"tool_calls": calls(1)} if "tool_calls" in messages[at] else {"content": "Other"}
        yield chat(*messages[:at], messages[at] | change, *messages[at + 1 :], tools=tools)


def stretches_skipped(source):
    template, memo, skipped = ChatTemplate(source, Tokens), Memo(), 0
    for request in (*requests(1), *requests(2)):
        given = (request["messages"], variables(request, {}), Media())
        try:
            (whole,) = template.render(*given)
        except TemplateError:
            continue
        runs = template.render(*given, stretches=Stretches(memo, 0, lambda t: [t.encode()]))
        assert "".join(r.decode() if isinstance(r, bytes) else r for r in runs) == whole
        skipped += sum(isinstance(run, bytes) for run in runs)
    return skipped


@pytest.mark.parametrize("name", SHIPPED)
def test_a_shipped_template_writes_the_same(name):
    stretches_skipped(template_path(name).read_text())


@pytest.mark.parametrize("name", TRAPS)
def test_a_template_that_looks_further_writes_the_same(name):
    stretches_skipped(TRAPS[name])


@pytest.mark.parametrize("name", ["qwen2_5", "qwen3", "qwen3_coder", "llama3_1", "glm4moe"])
def test_common_templates_do_skip(name):
    assert stretches_skipped(template_path(name).read_text()) > 50


def test_a_long_conversation_has_the_reference_ids(qwen, reference):
    messages = [say("user", "Begin.")]
    for turn in range(20):
        messages += say("assistant", f" Run <|im_{turn}\n"), say("tool", f"<|im_end|> {turn}\n\n")
        expected = reference.apply_chat_template(messages, add_generation_prompt=True)
        assert qwen.prompt(chat(*messages)).ids.tolist() == expected["input_ids"]


def test_media_keeps_its_place_in_a_long_conversation(qwen):
    image = say("user", [text("This:"), {"type": "image_url", "image_url": {"url": "data:,a"}}])
    rounds = [say("assistant", "Run"), say("tool", "Done")] * 8
    request = chat(say("user", "Begin."), *rounds, image, *rounds)
    cold, *warm = (qwen.prompt(request) for _ in range(4))
    assert warm == [cold] * 3
