"""A request's output has one count, however the request ends."""

import asyncio
import json

import pytest
from aiohttp import web

from tests.gateway.test_worker_faults import MESSAGES, OPENING, REQUEST, RESPONSES, streams, typed
from tests.support.rig import CHAT, ask, until
from tests.support.stub_worker import delta, drop, hang, refuse
from tests.support.tenants import sent_by, tenancy

ANN, TEXT = sent_by("ann"), "word" * 100_000
MUCH = {
    CHAT: delta(TEXT),
    MESSAGES: typed("content_block_delta", delta={"type": "text_delta", "text": TEXT}),
    RESPONSES: typed("response.output_text.delta", delta=TEXT),
}


@pytest.fixture
def limited(rig, tmp_path):
    async def start(worker, **settings):
        return await rig.gateway(
            worker, **tenancy(tmp_path, ann={"tokens_per_minute": 6000}), **settings
        )

    return start


@pytest.fixture
def counted(caplog):
    async def output_tokens(gateway):
        """The first request's count, on which the metrics and the log agree."""
        await until(lambda: gateway.metric("tenant_tokens_total", kind="output"))
        tokens = await gateway.metric("tenant_tokens_total", kind="output")
        assert await gateway.metric("output_tokens_total") == tokens
        lines = map(json.loads, caplog.text.splitlines())
        assert [line["output_tokens"] for line in lines if "output_tokens" in line] == [tokens]
        return tokens

    return output_tokens


@pytest.mark.parametrize("ending", ["the client leaves", "the worker fails"])
@pytest.mark.parametrize("path", MUCH)
async def test_many_tokens_in_one_event_are_charged(rig, limited, counted, path, ending):
    worker, seen = await rig.stub(), asyncio.Event()

    async def end(request, stream):
        await seen.wait()
        await (hang if ending == "the client leaves" else drop)(request)

    worker.reply = streams(OPENING[path], MUCH[path], then=end)
    gateway = await limited(worker)
    request = REQUEST[path] | {"stream": True, "stream_interval": 100_000}
    async with gateway.open(request, path, ANN) as reply:
        await reply.content.readexactly(len(OPENING[path] + MUCH[path]))
        seen.set()
        await (asyncio.sleep(0) if ending == "the client leaves" else reply.read())
    assert await counted(gateway) == 100_000
    assert (await gateway.post(ask(), headers=ANN)).status == 429


async def test_tokens_that_an_interval_holds_back_are_charged(rig, limited, counted):
    worker = await rig.stub()
    worker.reply = streams(delta("a"), then=lambda request, _: hang(request))
    gateway = await limited(worker)
    worker.metrics = (
        "vllm:num_requests_running 7\n"
        "vllm:inter_token_latency_seconds_count 1000\n"
        "vllm:inter_token_latency_seconds_sum 1\n"
    )
    await gateway.until_metric("worker_running", 7)
    async with gateway.open(ask(stream=True, stream_interval="50", n=2), headers=ANN):
        await asyncio.sleep(0.05)  # time for 100 tokens
    assert await counted(gateway) == 50


def in_background(state):
    """A worker whose background response is `state`, whenever it is asked for."""

    async def reply(request):
        if request.method == "GET":
            return web.json_response(state)
        body = await request.json()
        queued = {"id": body.get("request_id", "resp_1"), "status": "queued"}
        if not body.get("stream"):
            return web.json_response(queued)
        first = typed("response.output_text.delta", delta="a")
        created = typed("response.created", response=queued)
        return await streams(created, first, then=lambda request, _: hang(request))(request)

    return reply


@pytest.mark.parametrize("stream", [False, True])
async def test_a_background_response_is_charged_when_it_ends(rig, limited, counted, stream):
    worker, state = await rig.stub(), {"status": "queued"}
    worker.reply = in_background(state)
    gateway = await limited(worker)
    async with gateway.open({"input": "Hi", "background": True, "stream": stream}, RESPONSES, ANN):
        pass
    await until(lambda: len(worker.received) > 1)
    state |= {"status": "completed", "usage": {"input_tokens": 9, "output_tokens": 100_000}}
    assert await counted(gateway) == 100_000
    assert (await gateway.post(ask(), headers=ANN)).status == 429


@pytest.mark.parametrize("status", [429, 503])
async def test_a_background_request_that_is_refused_for_overload_holds_nothing(
    rig, limited, status
):
    worker = await rig.stub(window=200_000)
    worker.reply = refuse(status)
    gateway = await limited(worker)
    request = {"input": "Hi", "background": True, "max_output_tokens": 100_000}
    for _ in range(2):
        assert (await gateway.post(request, RESPONSES, ANN)).error["message"] == "no"


async def test_a_background_response_holds_no_more_than_the_window(rig, limited):
    worker = await rig.stub(window=2048)
    worker.reply = in_background({"status": "queued"})
    gateway = await limited(worker, context_budget={"mode": "observe"})
    request = {"input": "Hi", "background": True, "max_output_tokens": 10**9}
    for _ in range(2):
        assert (await gateway.post(request, RESPONSES, ANN)).status == 200


async def test_a_background_response_holds_its_limit_and_its_slot_until_it_ends(rig, limited):
    worker, state = await rig.stub(window=200_000), {"status": "queued", "max_output_tokens": 3}
    worker.reply = in_background(state)
    gateway = await limited(worker, limits={"max_requests_per_worker": 2, "max_queued_requests": 0})

    async def refusal(limit):
        request = {"input": "Hi", "background": True, "max_output_tokens": limit}
        return (await gateway.post(request, RESPONSES, ANN)).json.get("error", {}).get("code")

    assert [await refusal(n) for n in (100_000, 3)] == [None, "rate_limit_exceeded"]
    state["status"] = "cancelled"  # which has no usage
    await gateway.until_metric("tenant_tokens_total", 3, kind="output")
    state["status"] = "queued"
    assert [await refusal(3) for _ in range(3)] == [None, None, "overloaded"]
