"""Recall in each of the three APIs."""

import json

import pytest

from tests.gateway.apis.forms import FORMS, MESSAGES, chatty, quiet, strings

FACT = "The spare key is under the geranium."
QUESTION = "Where did you say that the spare key is?"


def long_chat():
    opening = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hello."}]
    first, second, *rest = chatty({"messages": opening})["messages"]
    told = [{"role": "assistant", "content": FACT}, {"role": "user", "content": "Thanks."}]
    asked = [{"role": "assistant", "content": "Anything else?"}, {**second, "content": QUESTION}]
    return {"model": "stub", "messages": [first, second, *told, *rest, *asked]}


@pytest.mark.parametrize("path", FORMS)
async def test_a_cut_fact_is_quoted_beside_the_question_and_reported(rig, path):
    worker = await rig.stub()
    worker.reply = quiet
    gateway = await rig.gateway(worker)
    body = FORMS[path](long_chat())
    assert (await gateway.post(body, path)).status == 200
    (text,) = (text for text in strings(json.loads(worker.received[-1].raw)) if FACT in text)
    assert text.startswith("<earlier_messages>")
    assert text.endswith(QUESTION)
    assert f"[assistant, turn 1] {FACT}" in text
    recall = (await gateway.post(body, "/v1/budget")).json["recall"]
    assert await gateway.metric("recall_requests_total") == 1
    assert await gateway.metric("recalled_tokens_total") == recall["tokens"] > 0


async def test_a_cut_system_message_leaves_its_tool_changes(rig):
    worker = await rig.stub()
    worker.reply = quiet
    gateway = await rig.gateway(worker)
    body = FORMS[MESSAGES](long_chat())
    tool = {"name": "refund", "description": "Refund.", "input_schema": {"type": "object"}}
    added = {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": tool}}
    notice = {"type": "text", "text": "A tool was added. " * 300}
    for at in range(61, 0, -10):
        body["messages"].insert(at, {"role": "system", "content": [notice, *[added] * (at == 11)]})
    assert (await gateway.post(body, MESSAGES)).status == 200
    forwarded = json.loads(worker.received[-1].raw)["messages"]
    assert {"role": "system", "content": [added]} in forwarded
