"""A resumed prompt has the ids of a whole render, whatever the template and the client do."""

from copy import copy
from random import Random

import pytest

from budget.counting import ChatTokenizer
from budget.counting.checkpoints import on_checkpoint
from budget.counting.loading import load_tokenizer
from budget.counting.probes import compile_checked
from budget.counting.template import ChatTemplate
from budget.errors import InvalidRequestError
from budget.memo import Memo
from tests.budget.counting.shapes import ARGUMENTS, SPECIAL, SYSTEM, TOOL, USER, call, chat, say
from tests.support.models import model_folder, template_path

FAMILIES = ("qwen2_5", "qwen3", "qwen3_coder", "llama3_1", "gemma3", "glm4moe", "gptoss")
FAMILIES += ("deepseekv3", "mistral", "nemotron_3_nano", "lfm2")
EACH = "<|im_start|>{{ m.content }}"
LOOP = "{% for m in messages %}" + EACH + "BODY{% endfor %}"
COUNTER = "{% set n = namespace(i=0) %}"
BODIES = (
    "{{ loop.index }} {{ loop.first }} {{ loop.cycle(1, 2, 3) }} {{ loop.last }}",
    "{{ loop.length }}",
    "{{ loop.revindex }}",
    "{{ (loop.previtem or m).role }} {{ (loop.nextitem or m).role }}",
    "{{ loop.changed(m.role == 'user') }}",
    "{{ messages | length }}",
    "{{ messages[-1].content }}",
    "{{ (messages[loop.index + 2] or m).role }} {{ messages[loop.index + 5] is defined }}",
    "{{ messages[loop.index:] | selectattr('role', 'eq', 'user') | first is defined }}",
    "{{ add_generation_prompt }} {{ enable_thinking }} {{ tools | length if tools }}",
    "{% if m.role == 'developer' %}{% break %}{% endif %}",
    "{{ messages.index(m) }}",
)
WRITTEN = (
    *(LOOP.replace("BODY", body) for body in BODIES),
    COUNTER + LOOP.replace("BODY", "{% set n.i = n.i + 1 %}{{ n.i }}") + "{{ n.i }}",
    COUNTER + "{% macro up() %}{% set n.i = n.i + 1 %}{{ n.i }}{% endmacro %}"
    + LOOP.replace("BODY", "{{ up() }}"),
    COUNTER + "{% for m in messages %}{% if m.role == 'user' %}{% set n.i = loop.index %}"
    "{% endif %}{% endfor %}" + LOOP.replace("BODY", "{{ loop.index > n.i }}"),
    "{% set c = cycler(1, 2, 3) %}" + LOOP.replace("BODY", "{{ c.next() }}"),
    "{% set last = messages[-1] %}" + LOOP.replace("BODY", "{{ m is sameas last }}"),
    "{% set rest = messages[1:] %}{% for m in rest %}" + EACH + "{{ rest[loop.index0].role }}"
    "{{ loop.index }}{% endfor %}" + LOOP.replace("BODY", ""),
    LOOP.replace("BODY", "{{ enable_thinking }}") + "{% set enable_thinking = 3 %}",
    LOOP.replace("BODY", "") + "{{ messages | tojson }}",
    LOOP.replace("BODY", "") + "{{ messages[2:] }} {{ messages[1:] + messages[:1] == messages }}",
)  # fmt: skip


@pytest.fixture(scope="module")
def loaded():
    return load_tokenizer(model_folder(), None, None)


def tokenizer(loaded, template, memo=None):
    return ChatTokenizer(loaded._replace(templates={"default": template}), {}, 9, memo or Memo())


def turn(dice, number, with_tools):
    thought = dice.choice(({}, {"reasoning": f"Thought {number}."}))
    if with_tools and dice.random() < 0.6:
        calls = [call(ARGUMENTS, f"call{number:03}{n:02}") for n in range(dice.choice((1, 1, 2)))]
        results = [say("tool", f"{number} {SPECIAL}", tool_call_id=c["id"]) for c in calls]
        return [say("assistant", dice.choice(("", "Wait.")), tool_calls=calls, **thought), *results]
    reply = dice.choice((f"Reply {number} \n", f"<think>Hm.</think>Reply {number}"))
    return [say("assistant", reply, **thought), say("user", f" Frage {number}, früh")]


def edited_requests(seed, with_tools):
    """A conversation that mostly grows, and is sometimes edited, branched or asked otherwise."""
    dice, messages = Random(seed), [SYSTEM, USER]
    fields = {"tools": [TOOL]} if with_tools else {}
    for number in range(24):
        messages = messages + turn(dice, number, with_tools)
        place, change = dice.randrange(len(messages)), dice.randrange(24)
        if change == 0:
            messages[place] = {**messages[place], "content": f"Edit {number}"}
        elif change == 1:
            replies = [i for i, m in enumerate(messages) if m["role"] == "assistant"]
            messages = messages[: dice.choice(replies)]
        elif change == 2:
            fields = {**fields, "chat_template_kwargs": {"enable_thinking": dice.random() < 0.5}}
        elif change == 3:
            yield chat(*messages, say("user", 5), **fields)
        elif change == 4:
            yield chat(*messages, say("assistant", "So"), add_generation_prompt=False, **fields)
        elif change == 5 and number > 12:
            messages = [*messages, say("developer", f"Rule {number}")]
        yield chat(*messages, **fields)


def outcome(counter, request):
    try:
        return counter.prompt(request)
    except InvalidRequestError as error:
        return str(error)


@pytest.mark.parametrize("name", [*FAMILIES, *WRITTEN])
def test_a_resumed_prompt_equals_a_whole_render(name, loaded, reference):
    source = name if "{" in name else template_path(name).read_text()
    # It has not been probed, so that a difference cannot merely turn resuming off.
    resumed = ChatTemplate(source, reference)
    whole = copy(resumed)
    whole.is_resumable = False
    warm, cold = tokenizer(loaded, resumed), tokenizer(loaded, whole)
    for with_tools in (True, False):
        for request in edited_requests(f"{name}{with_tools}", with_tools):
            assert outcome(warm, request) == outcome(cold, request)


@pytest.mark.parametrize("max_bytes", [0, 3000, 10_000, 30_000])
def test_a_prompt_is_right_past_the_bound(max_bytes, loaded):
    template = loaded.templates["default"]
    small = tokenizer(loaded, template, Memo(max_bytes))
    for requests in zip(*(edited_requests(seed, True) for seed in range(2)), strict=False):
        for request in requests:
            assert outcome(small, request) == outcome(tokenizer(loaded, template), request)


def loop_passes(counter, request):
    passes = []
    token = on_checkpoint.set(passes.append)
    try:
        counter.prompt(request)
    finally:
        on_checkpoint.reset(token)
    return len(passes)


@pytest.mark.parametrize("name", ["qwen2_5", "llama3_1", "gemma3"])
@pytest.mark.parametrize("role", ["system", "developer"])
def test_only_the_same_salt_skips_what_it_has_rendered(name, role, loaded, reference):
    counter = tokenizer(loaded, compile_checked(template_path(name).read_text(), reference)[0])
    dice, opening = Random(0), [say(role, "Be brief."), USER]
    messages = opening + [m for number in range(100) for m in turn(dice, number, False)]
    counter.scoped("a").prompt(chat(*messages[:-2]))
    assert loop_passes(counter.scoped("a"), chat(*messages)) < 20
    assert loop_passes(counter.scoped("b"), chat(*messages)) > 200


def test_the_limit_on_parts_counts_those_of_merged_instructions(loaded):
    parts = [{"type": "text", "text": "a"}] * 30_000
    request = chat(SYSTEM, say("developer", parts), say("user", parts), say("assistant", "b"), USER)
    assert "limit of 50000" in outcome(tokenizer(loaded, loaded.templates["default"]), request)
