"""A real engine that sleeps, pauses and aborts, beside a scripted worker that takes over."""

import asyncio
import json

import pytest

from gateway.workers.scrape import parse_scrape
from tests.real.vllm import engine
from tests.support.models import SMOLLM2
from tests.support.rig import CHAT, ask, until

MESSAGES, RESPONSES = "/v1/messages", "/v1/responses"
JSON = {"content-type": "application/json"}
KEEP_ALIVE = b": keep-alive\n\n"
REASONING = {"reasoning_start_str": "<think>", "reasoning_end_str": "</think>"}
STORY = "Write a very long story about a lighthouse, in twenty chapters."
LONG = {
    CHAT: ask(STORY, max_tokens=2000, ignore_eos=True),
    MESSAGES: ask(STORY, max_tokens=2000, temperature=0),
    RESPONSES: {"input": STORY, "max_output_tokens": 2000, "ignore_eos": True},
}


@pytest.fixture(scope="module")
def server():
    flags = ("--sse-keep-alive-interval", "1", "--reasoning-config", json.dumps(REASONING))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VLLM_SERVER_DEV_MODE", "1")
        with engine(*flags) as started:
            yield started


@pytest.fixture
async def real(rig, server):
    client = await rig.client(server.url, server.url)
    await until_running(client, 0)
    yield client
    for path in ("/wake_up", "/resume"):
        await control(client, path)


async def control(real, path):
    assert (await real.post({}, path)).status == 200


async def until_running(real, requests):
    async def reached():
        return parse_scrape((await real.admin("/metrics")).raw.decode()).load.running == requests

    await until(reached, 60)


async def test_no_request_fails_while_an_engine_sleeps_and_it_serves_again_awake(rig, real):
    awake = await rig.stub(model=SMOLLM2, root=SMOLLM2, window=4096)
    routing = {"policy": "round_robin"}
    gateway = await rig.gateway(real, awake, routing=routing, health_check_seconds=1)
    await gateway.until_metric("healthy_workers", 2)

    async def served_by():
        requests = [ask(max_tokens=1, model=SMOLLM2, stream=n > 1) for n in range(4)]
        replies = await asyncio.wait_for(asyncio.gather(*map(gateway.post, requests)), 60)
        assert [reply.status for reply in replies] == [200] * 4
        return {reply.headers["x-warmgate-worker"] for reply in replies}

    await control(real, "/sleep?level=1")
    assert await served_by() == {awake.url}  # most likely before the gateway has noticed
    await gateway.until_metric("healthy_workers", 1)
    assert await served_by() == {awake.url}
    await control(real, "/wake_up")
    await gateway.until_metric("healthy_workers", 2)
    assert await served_by() == {real.url, awake.url}


async def test_a_paused_engines_keep_alives_are_not_a_first_token(rig, real):
    gateway = await rig.gateway(real, timeouts={"first_byte_seconds": 3}, health_check_seconds=1)
    await control(real, "/pause?mode=keep")
    reply = await asyncio.wait_for(gateway.post(ask(stream=True, max_tokens=1)), 60)
    assert KEEP_ALIVE in reply.raw
    assert [event["error"]["code"] for event in reply.events] == ["worker_failed"]


async def test_keep_alives_do_not_extend_the_wait_for_the_next_token(rig, real):
    gateway = await rig.gateway(real, timeouts={"chunk_seconds": 4}, health_check_seconds=1)
    async with asyncio.timeout(60), gateway.open(LONG[CHAT] | {"stream": True}) as reply:
        await reply.content.readuntil(b'"content":')
        await control(real, "/pause?mode=keep")
        rest = await reply.content.read()
    assert KEEP_ALIVE in rest
    assert b"timed out" in rest


@pytest.mark.parametrize(
    ("path", "token"),
    [(CHAT, b'{"content":'), (MESSAGES, b"text_delta"), (RESPONSES, b"output_text.delta")],
)
async def test_a_stream_that_is_aborted_ends_in_an_error(rig, real, path, token):
    gateway = await rig.gateway(real, health_check_seconds=1)
    request = LONG[path] | {"stream": True, "model": SMOLLM2}
    async with asyncio.timeout(60), gateway.open(request, path) as reply:
        await reply.content.readuntil(token)
        await control(real, "/pause?mode=abort")
        rest = await reply.content.read()
    assert b"aborted the generation" in rest.rpartition(b"data:")[2]
    assert b"[DONE]" not in rest
    assert b"message_stop" not in rest
    assert b"response.completed" not in rest
    await gateway.until_metric("requests_total", 1, status=502)


@pytest.mark.parametrize("path", [CHAT, MESSAGES, RESPONSES])
async def test_a_whole_reply_that_is_aborted_comes_from_another_worker(rig, real, path):
    spare = await rig.stub(model=SMOLLM2, root=SMOLLM2, window=4096)
    spare.health = 503  # so that the request goes to the engine first
    gateway = await rig.gateway(real, spare, health_check_seconds=0.2, wait=False)

    async def ready():
        return (await gateway.status())["ready"]

    await until(ready, 60)
    sent = asyncio.create_task(gateway.post(LONG[path] | {"model": SMOLLM2}, path))
    await until(lambda: gateway.metric("worker_in_flight"))
    spare.health = 200
    await gateway.until_metric("worker_healthy", 2)
    await until_running(real, 1)
    await control(real, "/pause?mode=abort")
    reply = await asyncio.wait_for(sent, 60)
    assert (reply.status, reply.headers["x-warmgate-worker"]) == (200, spare.url)


@pytest.mark.parametrize("window", [2048, 512])
async def test_the_engine_takes_a_thinking_budget_after_max_tokens_was_lowered(rig, real, window):
    gateway = await rig.gateway(real, context_budget={"window": window}, health_check_seconds=1)
    thinking = {"type": "enabled", "budget_tokens": 3000}
    request = ask(model=SMOLLM2, max_tokens=4000, thinking=thinking, stop_sequences=list("aeio"))
    reply = await gateway.post(request, MESSAGES)
    assert reply.status == 200, reply.raw
    lowered = int(reply.headers["x-warmgate-max-tokens"])
    async with real.open(request | {"max_tokens": lowered}, MESSAGES) as direct:
        assert (direct.status, "budget_tokens" in await direct.text()) == (400, True)


async def test_the_engine_sends_fewer_events_when_a_busy_gateway_asks(rig, real, monkeypatch):
    monkeypatch.setattr("gateway.pipeline.batching.BUSY_LOAD", -1)
    monkeypatch.setattr("gateway.pipeline.batching.CALM_LOAD", -1)
    monkeypatch.setattr("gateway.pipeline.batching.EVENT_SECONDS", 600)
    gateway = await rig.gateway(real, health_check_seconds=0.2)
    request = ask(max_tokens=6, ignore_eos=True, temperature=0, stream=True)

    async def texts(client):
        *chunks, _ = (await client.post(request, headers=JSON)).events
        return [text for chunk in chunks if (text := chunk["choices"][0]["delta"].get("content"))]

    first, *rest = await texts(real)

    async def batched():
        return await texts(gateway) == [first, "".join(rest)]

    assert len(rest) > 1
    await until(batched, 60)
