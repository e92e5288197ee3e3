"""The room for a reply, a limit that is lowered, and a reply that hits its limit."""

import json

import pytest
from aiohttp import web

from tests.budget.chats import opening, prose, tool_round
from tests.gateway.apis.forms import FORMS, MESSAGES, RESPONSES, quiet
from tests.support.rig import CHAT, ask
from tests.support.stub_worker import DONE, USAGE, event, open_stream

WINDOW, COMPLETIONS = 8192, "/v1/completions"
LIMITS = {CHAT: "max_tokens", MESSAGES: "max_tokens", RESPONSES: "max_output_tokens"}
TOKENS = {"input_tokens": 40, "output_tokens": 2}


def question(path, limit):
    texts = {RESPONSES: {"input": "Hello"}, COMPLETIONS: {"prompt": "Hello"}}
    return {**texts.get(path, ask()), LIMITS.get(path, "max_tokens"): limit}


def ending(path, is_cut_off, text):
    """A whole reply, and the events of a stream."""
    if path == MESSAGES:
        stop = {"stop_reason": "max_tokens" if is_cut_off else "end_turn"}
        whole = {"type": "message", "content": [{"text": text}], **stop, "usage": TOKENS}
        events = [{"type": "message_delta", "delta": stop, "usage": TOKENS}]
        return whole, b"".join(map(event, [*events, {"type": "message_stop"}]))
    if path == RESPONSES:
        status = "incomplete" if is_cut_off else "completed"
        details = {"reason": "max_output_tokens"} if is_cut_off else None
        whole = {"incomplete_details": details, "output": text, "status": status, "usage": TOKENS}
        return whole, event({"type": f"response.{status}", "response": whole})
    choices = [{"text": text, "finish_reason": "length" if is_cut_off else "stop"}]
    events = event({"choices": choices}) + event({"choices": [], "usage": USAGE}) + DONE
    return {"choices": choices, "usage": USAGE}, events


@pytest.fixture
async def served(rig):
    worker = await rig.stub(window=WINDOW)
    worker.reply = quiet
    return worker, await rig.gateway(worker)


@pytest.mark.parametrize("path", LIMITS)
async def test_a_result_that_was_read_goes_before_the_limit_is_lowered(served, path):
    worker, gateway = served
    rounds = [*tool_round(0, prose(6400), text="Read."), *tool_round(1, "Done.", text="Next.")]
    body = FORMS[path]({"model": "stub", "messages": opening() + rounds})
    for limit, is_cut in ((1000, False), (2000, True)):
        reply = await gateway.post({**body, LIMITS[path]: limit}, path)
        assert (int(reply.headers["x-warmgate-prompt-tokens"]) < 6400) is is_cut
        assert worker.received[-1].body[LIMITS[path]] == limit
    report = await gateway.post({**body, LIMITS[path]: 2000}, "/v1/budget")
    assert report.json["budget"] == WINDOW * 3 // 4


@pytest.mark.parametrize("path", [*LIMITS, COMPLETIONS])
async def test_min_tokens_and_a_thinking_budget_follow_a_lowered_limit(served, path):
    worker, gateway = served
    small = {"min_tokens": 100, "thinking_token_budget": 500}
    await gateway.post(question(path, 20_000) | small, path)
    assert small.items() <= worker.received[-1].body.items()
    large = {"min_tokens": "9000", "thinking_token_budget": 10_000}
    reply = await gateway.post(question(path, 20_000) | large, path)
    sent, limit = worker.received[-1].body, int(reply.headers["x-warmgate-max-tokens"])
    assert limit == WINDOW - int(reply.headers["x-warmgate-prompt-tokens"])
    assert (sent["min_tokens"], sent["thinking_token_budget"]) == (limit, limit // 2)


@pytest.mark.parametrize("form", ["whole", "large", "stream"])
@pytest.mark.parametrize("path", [*LIMITS, COMPLETIONS])
async def test_a_lowered_limit_and_a_reply_that_hit_it_are_reported(served, path, form, caplog):
    worker, gateway = served
    quoted = json.dumps(ending(path, True, "")[0]) + " " * (2**21 if form == "large" else 0)
    for name, limit, is_cut_off in (("a", 20_000, True), ("b", 20_000, False), ("c", 9, True)):

        async def answer(request, is_cut_off=is_cut_off):
            whole, events = ending(path, is_cut_off, quoted)
            if form != "stream":
                return web.json_response(whole)
            await (stream := await open_stream(request)).write(events)
            return stream

        worker.reply = answer
        body = question(path, limit) | {"stream": form == "stream"}
        reply = await gateway.post(body, path, {"x-request-id": name})
        assert reply.status == 200
    await gateway.until_metric("replies_at_limit_total", 1, limit="unchanged")
    assert await gateway.metric("replies_at_limit_total", limit="lowered") == 1
    assert await gateway.metric("lowered_limits_total") == 2

    lowered = WINDOW - int(reply.headers["x-warmgate-prompt-tokens"])
    wanted = [(lowered, True), (lowered, False), (None, True)]
    reports = [(await gateway.admin(f"/requests/{name}")).json for name in "abc"]
    assert [(r["lowered_limit_tokens"], r["hit_limit"]) for r in reports] == wanted
    page = await gateway.admin("/status/view?find=a")
    assert f"limit lowered to {lowered:,}, cut off at the limit" in page.raw.decode()
    logged = [record.fields for record in caplog.records if record.msg == "request"]
    assert [(n.get("lowered_limit_tokens"), n.get("hit_limit", False)) for n in logged] == wanted
