"""What a worker gets when a request comes by the Messages or the Responses API."""

import copy
import json
from random import Random

import pytest

from gateway.simulator.conversations import conversations
from gateway.simulator.tools import SCHEMAS
from tests.gateway.apis import shapes
from tests.gateway.apis.forms import (
    EPHEMERAL,
    FORMS,
    MESSAGES,
    RESPONSES,
    chatty,
    quiet,
    strings,
    thinking,
)
from tests.gateway.apis.shapes import LOG, TASK, result, says, text, use
from tests.support.rig import CHAT

WINDOW = 8192
ONLY_CLEARING = {"on_overflow": "clear_tool_results_then_refuse"}
OTHERS = (MESSAGES, RESPONSES)
SHAPES = {MESSAGES: shapes.MESSAGES, RESPONSES: shapes.RESPONSES}
COUNTS = ("x-warmgate-original-tokens", "x-warmgate-prompt-tokens")


@pytest.fixture(scope="module")
def chats():
    return [thinking(chat) for chat in next(conversations(turns=60)).requests()]


@pytest.fixture
async def worker(rig):
    stub = await rig.stub(window=WINDOW)
    stub.reply = quiet
    return stub


@pytest.fixture
async def gateway(rig, worker):
    return await rig.gateway(worker)


def prose(body):
    """The texts of a conversation, apart from names, ids and arguments."""
    texts = strings([body.get(key) for key in ("system", "instructions", "messages", "input")])
    return sorted(text for text in texts if text.count(" ") > 4 and not text.startswith('{"'))


@pytest.mark.parametrize(
    "budget",
    [
        {},
        {"window": 3000},
        {"on_overflow": "tiers", "retrieval_tools": [SCHEMAS[0]["function"]["name"]]},
        {"trigger": 0.5, "pools": {"history": 600}},
    ],
)
async def test_one_conversation_gets_the_same_cuts_in_every_api(rig, worker, chats, budget):
    gateway = await rig.gateway(worker, context_budget=budget)
    for chat in [*chats[2::14], chatty(chats[-1])]:
        counts, texts = [], []
        for path, form in FORMS.items():
            reply = await gateway.post(form(chat), path)
            counts.append([int(reply.headers[name]) for name in COUNTS])
            texts.append(prose(worker.received[-1].body))
        assert counts[0] == counts[1] == counts[2]
        assert texts[0] == texts[1] == texts[2]
    assert counts[0][0] > 3 * WINDOW > 3 * counts[0][1]


async def test_a_conversation_keeps_its_worker_when_it_changes_api(rig, chats):
    workers = [await rig.stub(window=WINDOW) for _ in range(4)]
    for worker in workers:
        worker.reply = quiet
    gateway, forms = await rig.gateway(*workers), list(FORMS.items())
    for turn, chat in enumerate(chats[:18]):
        path, form = forms[turn % 3]
        await gateway.post(form(chat), path)
    assert sorted(len(worker.received) for worker in workers) == [0, 0, 0, 18]
    predicted = await gateway.metric("predicted_cached_tokens_total")
    assert predicted > 0.6 * await gateway.metric("prompt_tokens_total")


@pytest.mark.parametrize("path", OTHERS)
async def test_a_request_within_the_budget_keeps_its_bytes(gateway, worker, chats, path):
    raw = json.dumps({**FORMS[path](chats[2]), "new": 1.10}, indent=3).encode()
    assert (await gateway.post(raw, path)).status == 200
    assert (worker.received[0].path, worker.received[0].raw) == (path, raw)


@pytest.mark.parametrize("path", OTHERS)
async def test_a_cut_request_reads_back_as_it_was_counted(gateway, worker, chats, path):
    for body in (FORMS[path](chats[-1]), SHAPES[path]["long"]):
        cut = await gateway.post(body, path)
        again = await gateway.post(forwarded := worker.received[-1].raw, path)
        assert int(cut.headers[COUNTS[0]]) > WINDOW
        assert again.headers[COUNTS[0]] == cut.headers[COUNTS[1]]
        assert worker.received[-1].raw == forwarded


async def test_a_cut_keeps_unknown_keys_and_each_result_behind_its_call(rig, worker, chats):
    gateway = await rig.gateway(worker, context_budget=ONLY_CLEARING)
    body = {**FORMS[MESSAGES](chats[14]), "metadata": {"z": 1, "a": 2}}
    body["messages"] = [{**message, "mine": True} for message in body["messages"]]
    await gateway.post(body, MESSAGES)
    sent = worker.received[0].body
    assert list(sent) == list(body)
    assert {**sent, "messages": []} == {**body, "messages": []}
    assert sent["messages"] != body["messages"]
    assert [message["mine"] for message in sent["messages"]] == [True] * len(body["messages"])
    for reply, after in zip(sent["messages"][1::2], sent["messages"][2::2], strict=True):
        results = [block for block in after["content"] if block["type"] == "tool_result"]
        calls = [block["id"] for block in reply["content"] if block["type"] == "tool_use"]
        assert [block["tool_use_id"] for block in results] == calls
        assert all(block.items() >= EPHEMERAL.items() for block in after["content"])


async def test_a_cut_keeps_each_items_own_keys(rig, worker, chats):
    def frames(items):
        return [{**item, "output": ""} for item in items if item.get("type") != "reasoning"]

    gateway = await rig.gateway(worker, context_budget=ONLY_CLEARING)
    body = FORMS[RESPONSES](chats[14])
    await gateway.post(body, RESPONSES)
    assert worker.received[0].body["input"] != body["input"]
    assert frames(worker.received[0].body["input"]) == frames(body["input"])


async def test_old_screenshots_are_cleared_and_the_newest_stays(gateway, worker):
    messages = [TASK]
    for number in range(12):
        image = {"type": "image", "source": {"type": "base64", "data": f"pixels{number}."}}
        shot = says("user", result(number, [text(LOG[:200]), image]), result(99, "ok"))
        messages += says("assistant", use(number), use(99)), shot
    reply = await gateway.post({"messages": messages}, MESSAGES)
    assert reply.headers["x-warmgate-estimated"] == "true"
    assert b"pixels0." not in worker.received[0].raw
    assert worker.received[0].body["messages"][-2:] == messages[-2:]
    again = await gateway.post(worker.received[0].raw, MESSAGES)
    assert again.headers[COUNTS[0]] == reply.headers[COUNTS[1]]


async def test_rarer_kinds_of_result_are_cut_and_marked_as_estimates(gateway, worker):
    found = [{"type": "tool_reference", "tool_name": "read"}, text(LOG)]
    search = {"type": "tool_search_call", "call_id": "s", "arguments": {"query": "read"}}
    tools = [{**shapes.FUNCTION, "description": LOG}]
    image = {"type": "input_image", "image_url": "data:image/png;base64,AAAA"}
    for path, key, exchange in [
        (MESSAGES, "messages", [says("assistant", use(1)), says("user", result(1, found))]),
        (RESPONSES, "input", [search, {**search, "type": "tool_search_output", "tools": tools}]),
        (RESPONSES, "input", [shapes.call(1), shapes.output(1, [image])]),
    ]:
        cut = await gateway.post({key: [TASK, *exchange * 20]}, path)
        assert cut.headers["x-warmgate-estimated"] == "true"
        assert int(cut.headers[COUNTS[0]]) > WINDOW
        assert worker.received[-1].body[key][-2:] == exchange
        again = await gateway.post(worker.received[-1].raw, path)
        assert again.headers[COUNTS[0]] == cut.headers[COUNTS[1]]


@pytest.mark.parametrize("path", OTHERS)
async def test_repairs_reach_the_worker(rig, worker, chats, path):
    repairs = {"sort_tools": True, "drop_system_lines": ["^- Production"]}
    gateway, body = await rig.gateway(worker, repairs=repairs), FORMS[path](chats[1])
    await gateway.post({**body, "tools": body["tools"][::-1]}, path)
    assert worker.received[0].body["tools"] == sorted(body["tools"], key=lambda tool: tool["name"])
    assert b"Production" not in worker.received[0].raw
    assert b"Prefer several" in worker.received[0].raw


@pytest.mark.parametrize(
    ("path", "limit"), [(MESSAGES, "max_tokens"), (RESPONSES, "max_output_tokens")]
)
async def test_a_large_output_limit_is_lowered_to_the_room(gateway, worker, chats, path, limit):
    reply = await gateway.post({**FORMS[path](chats[0]), limit: 32_000}, path)
    room = WINDOW - int(reply.headers[COUNTS[1]])
    assert worker.received[0].body[limit] == int(reply.headers["x-warmgate-max-tokens"]) == room


@pytest.mark.parametrize("path", OTHERS)
async def test_tool_groups_and_descriptions_reach_the_worker(rig, worker, chats, path):
    body = {
        **FORMS[path](chats[0]),
        "tool_choice": {"type": "auto"} if path == MESSAGES else "auto",
    }
    first, *rest = [tool["name"] for tool in body["tools"]]
    groups = {"one": {"tools": [first]}, "rest": {"tools": rest}}
    budget = {"tool_groups": groups, "tool_descriptions": {first: "Short."}}
    gateway = await rig.gateway(worker, context_budget=budget)
    await gateway.post(body, path, {"x-warmgate-tool-groups": "one"})
    await gateway.post(body, path)
    one, none = (request.body for request in worker.received)
    assert one["tools"] == [{**body["tools"][0], "description": "Short."}]
    assert not none.get("tools")


async def test_count_tokens_gives_both_counts_and_generates_nothing(gateway, worker, chats):
    path, huge = f"{MESSAGES}/count_tokens", {"messages": [says("user", " word" * 9000)]}
    counted = (await gateway.post(FORMS[MESSAGES](chats[-1]), path)).json
    assert (await gateway.post(huge, path)).json["input_tokens"] > 9000
    assert not worker.received
    sent = (await gateway.post(chats[-1], CHAT)).headers
    assert counted["context_management"]["original_input_tokens"] == int(sent[COUNTS[0]])
    assert counted["input_tokens"] == int(sent[COUNTS[1]])


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        *((path, {"kv_transfer_params": {"prompt_token_ids": [1]}}) for path in OTHERS),
        *((path, {"chat_template_kwargs": {"chat_template": "x"}}) for path in OTHERS),
        *((path, {"chat_template_kwargs": {"tools": [{"a": LOG * 30}]}}) for path in OTHERS),
        (MESSAGES, {"thread": {"type": "continue", "previous_message_id": "msg_1"}}),
        (RESPONSES, {"conversation": "conv_1"}),
        (RESPONSES, {"previous_input_messages": [TASK]}),
        (RESPONSES, {"input": [TASK, {"type": "item_reference", "id": "msg_1"}]}),
        (RESPONSES, {"input": " word" * 9000, "truncation": "auto"}),
    ],
)
async def test_no_field_carries_a_prompt_past_the_budget(gateway, worker, chats, path, fields):
    assert (await gateway.post({**FORMS[path](chats[0]), **fields}, path)).status == 400
    assert not worker.received


def spoiled(body, dice):
    """A copy with one value, at any depth, replaced by one of another type."""
    node = body = copy.deepcopy(body)
    while True:
        key = dice.choice(list(node)) if isinstance(node, dict) else dice.randrange(len(node))
        if not (node[key] and isinstance(node[key], dict | list) and dice.random() < 0.85):
            node[key] = dice.choice([None, 7, "", "x", [], {}, [7], [{}], {"type": []}, True])
            return body
        node = node[key]


@pytest.mark.parametrize("path", OTHERS)
async def test_no_malformed_request_is_an_internal_error(rig, worker, path):
    gateway = await rig.gateway(worker, context_budget={"window": 1024})
    dice, statuses = Random(7), set()
    for body in SHAPES[path].values():
        for _ in range(30):
            statuses.add((await gateway.post(spoiled(body, dice), path)).status)
    assert statuses == {200, 400}
