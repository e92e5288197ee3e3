import json
from copy import deepcopy

import pytest

from budget.config import Mode
from gateway.config import RepairsConfig
from gateway.request import repairs
from gateway.request.context import RequestContext
from tests.budget.chats import counter, fitter, opening, rows, tool_round
from tests.budget.test_rewrites import WORDS, answered
from tests.gateway.apis.forms import MESSAGES
from tests.gateway.diagnostics.traffic import tool
from tests.support.models import model_folder
from tests.support.rig import ask

ALL = RepairsConfig(sort_tools=True, drop_system_lines=["^bill"], move_system_lines=[r"^Now: \d+$"])


def repair(request, config):
    context = RequestContext(counter(), fitter(9000), Mode.TRIM)
    return context.fit(repairs.repair(request, config)).request


def chat(system, *rest, **fields):
    return {"messages": [{"role": "system", "content": system}, *rest], **fields}


def test_lines_go_or_move_and_nothing_else_changes():
    user = {"role": "user", "content": "bill me\nNow: 3", "name": "u"}
    request = chat("billing 7\r\nBe brief.\r\nNow: 12\r\nBye.", user, tools=[tool("b"), tool("a")])
    before = deepcopy(request)
    moved = {**user, "content": "bill me\nNow: 3\n\nNow: 12"}
    assert repair(request, ALL) == chat("Be brief.\r\nBye.", moved, tools=[tool("a"), tool("b")])
    assert request == before


def test_parts_are_repaired_and_a_reply_to_continue_is_left_alone():
    def parts(*texts):
        return [{"type": "text", "text": text} for text in texts]

    begun = {"role": "assistant", "content": "It is"}
    request = chat(parts("Now: 1\nA", "B"), {"role": "user", "content": parts("Q")}, begun)
    user = {"role": "user", "content": parts("Q", "Now: 1")}
    assert repair(request, ALL) == chat(parts("A", "B"), user, begun)


def test_a_request_that_needs_no_repair_is_the_same_object():
    request = chat("Be brief.", *ask()["messages"], tools=[tool("a"), tool("b")])
    assert repair(request, ALL) is request


@pytest.mark.parametrize(
    "body",
    [
        {"messages": "text"},
        {"messages": [{"role": "system", "content": "Now: 1"}, 7]},
        {"messages": [{"role": "system", "content": [7]}]},
        ask(tools=[7, {"function": 3}]),
    ],
)
async def test_a_malformed_request_is_still_refused_clearly(rig, body):
    client = await rig.gateway(await rig.stub(), repairs=ALL)
    assert (await client.post(body)).status == 400


def clocked(messages, budget, **settings):
    context = RequestContext(counter(), fitter(budget, **settings), Mode.TRIM)
    return context.fit(repairs.repair(chat("Be brief.\nNow: 12", *messages), ALL)).messages[-1][
        "content"
    ]


def test_a_moved_line_does_not_spoil_the_answer_to_a_question():
    assert clocked(answered("2"), 1400, ask_user=True) == f"{WORDS[-1]}\n\nNow: 12"


def test_a_result_before_a_moved_line_is_still_shortened_as_json():
    _, result, _, line = clocked(opening()[1:] + tool_round(0, rows(300)), 1000).split("\n")
    assert 0 < len(json.loads(result)) < 300
    assert line == "Now: 12"


def text_blocks(*texts):
    return [{"type": "text", "text": text} for text in texts]


@pytest.mark.parametrize(
    ("system", "later", "left"),
    [
        ("You edit code.\nNever push.", ["900 tokens are left."], "You edit code.\nNever push."),
        (text_blocks("Never push.", "900 tokens are left."), [], "Never push."),
        (text_blocks("Now: 12", "Never push."), [], "Never push."),
        ("Be brief.\n900 tokens are left.", ["Never push."], "Be brief.\nNever push."),
    ],
)
async def test_a_line_ends_with_its_text_although_vllm_joins_the_texts(rig, system, later, left):
    worker = await rig.stub(root=model_folder("qwen3_5_think"))
    settings = {"drop_system_lines": ["tokens are left"], "move_system_lines": [r"^Now: \d+$"]}
    client = await rig.gateway(worker, repairs=settings)
    messages = ask()["messages"] + [{"role": "system", "content": text} for text in later]
    assert (await client.post({"system": system, "messages": messages}, MESSAGES)).status == 200
    sent = worker.received[-1]
    assert sent.body["system"] in (left, text_blocks(left))
    assert b"tokens are left" not in sent.raw
    assert sent.raw.count(b"Never push.") == 1


async def test_a_group_named_only_takes_a_part_of_a_line(rig):
    worker = await rig.stub()
    settings = {
        "drop_system_lines": [r"(?P<only>Id \d\. )"],
        "move_system_lines": ["(?P<only> Now.*)"],
    }
    client = await rig.gateway(worker, repairs=settings)
    body = {"system": "Id 7. Be brief. Now: 12\r\nNever push.", **ask("Hello.")}
    assert (await client.post(body, MESSAGES)).status == 200
    sent = worker.received[-1]
    assert sent.body["system"] == "Be brief.\r\nNever push."
    assert "Now: 12" in str(sent.body["messages"][-1])


def test_only_lines_before_the_first_reply_are_the_task_s():
    def say(role, text):
        return {"role": role, "content": text}

    later = [say("assistant", "Now: 2"), say("user", "Now: 3\nGo on.")]
    request = chat("Now: 0", say("user", "Now: 1\nFix it."), *later)
    moved = [say("user", "Fix it."), later[0], say("user", "Now: 3\nGo on.\n\nNow: 1")]
    assert repair(request, RepairsConfig(move_task_lines=["^Now"])) == chat("Now: 0", *moved)
