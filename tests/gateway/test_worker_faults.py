"""Workers that sleep, decline, abort or send only keep-alives, as vLLM does in each API."""

import asyncio

import pytest
from aiohttp import web

from gateway.pipeline import relay
from tests.support.rig import CHAT, ask, until
from tests.support.stub_worker import DONE, delta, drop, event, hang, open_stream, refuse
from tests.support.tenants import sent_by, tenancy

MESSAGES, RESPONSES = "/v1/messages", "/v1/responses"
KEEP_ALIVE = b": keep-alive\n\n"
IN_TURN = {"routing": {"policy": "round_robin"}, "health_check_seconds": 60}


def typed(kind, **fields):
    return f"event: {kind}\n".encode() + event({"type": kind, **fields})


def completed(output_tokens, status="completed"):
    usage = {"input_tokens": 9, "output_tokens": output_tokens}
    return {"id": "resp_1", "object": "response", "status": status, "usage": usage}


def message_end(stop_reason):
    usage = {"input_tokens": 9, "output_tokens": 1}
    last = typed("message_delta", delta={"stop_reason": stop_reason}, usage=usage)
    return last + typed("message_stop")


REQUEST = {CHAT: ask(), MESSAGES: ask(max_tokens=9), RESPONSES: {"input": "Hello"}}
OPENING = {
    CHAT: event({"choices": [{"delta": {"role": "assistant", "content": ""}}]}),
    MESSAGES: typed("message_start", message={"type": "message", "usage": {"input_tokens": 9}}),
    RESPONSES: typed("response.created", response={"id": "resp_1"})
    + typed("response.in_progress", response={"id": "resp_1"}),
}
TOKEN = {
    CHAT: delta("abort"),
    MESSAGES: typed("content_block_delta", delta={"type": "text_delta", "text": "abort"}),
    RESPONSES: typed("response.output_text.delta", delta="abort"),
}
END = {
    CHAT: delta("", "stop") + DONE,
    MESSAGES: message_end("end_turn"),
    RESPONSES: typed("response.completed", response=completed(1)),
}
ABORT = {
    CHAT: delta("", "abort") + DONE,
    MESSAGES: message_end(None),
    RESPONSES: typed("response.completed", response=completed(0)),
}
each_api = pytest.mark.parametrize("path", [CHAT, MESSAGES, RESPONSES])


def streams(*pieces, then=None):
    """Each piece is written by itself, as vLLM writes each event."""

    async def reply(request):
        stream = await open_stream(request)
        for piece in pieces:
            await stream.write(piece)
            for _ in range(10):
                await asyncio.sleep(0)
        return await then(request, stream) if then else stream

    return reply


async def keep_alive(request, stream):
    while True:
        await stream.write(KEEP_ALIVE)
        await asyncio.sleep(0.02)


def whole_stream(path):
    return OPENING[path] + TOKEN[path] + END[path]


async def pool(rig, *replies, **settings):
    """The first request tries the workers' replies in this order, whichever worker it picks."""
    left, workers = list(replies), [await rig.stub() for _ in replies]
    for worker in workers:
        worker.reply = lambda request: left.pop(0)(request)
    return await rig.gateway(*workers, **IN_TURN | settings), workers


def stream(gateway, path):
    return asyncio.wait_for(gateway.post(REQUEST[path] | {"stream": True}, path), 20)


@pytest.mark.parametrize(
    ("path", "declines"),
    [
        (CHAT, refuse(503, "The engine is currently busy")),
        (CHAT, streams(event({"error": {"message": "paused", "code": 503}}), DONE)),
        (MESSAGES, streams(typed("error", error={"type": "overloaded_error"}))),
        (RESPONSES, streams(OPENING[RESPONSES], event({"error": {"code": 503}}))),
        (RESPONSES, streams(OPENING[RESPONSES], then=lambda request, _: drop(request))),
    ],
)
async def test_a_worker_that_declines_uses_up_no_send(rig, path, declines):
    gateway, workers = await pool(rig, *[declines] * 3, streams(whole_stream(path)))
    assert (await stream(gateway, path)).raw == whole_stream(path)
    assert [len(worker.received) for worker in workers] == [1, 1, 1, 1]


async def test_when_every_worker_declines_each_is_asked_once(rig):
    gateway, workers = await pool(rig, *[refuse(503, "busy")] * 4)
    reply = await gateway.post(ask())
    assert (reply.status, reply.error["message"]) == (503, "busy")
    assert [len(worker.received) for worker in workers] == [1, 1, 1, 1]


async def test_a_proxys_503_does_not_prove_that_the_request_never_ran(rig):
    async def proxy(request):
        return web.Response(status=503, text="upstream reset before headers")

    gateway, workers = await pool(rig, *[proxy] * 4)
    assert (await gateway.post(ask())).status == 503
    assert sum(len(worker.received) for worker in workers) == 2


@pytest.mark.parametrize("path", [CHAT, RESPONSES])
async def test_keep_alives_reach_the_client_and_are_not_a_first_token(rig, path):
    silent = streams(OPENING[path] if path == RESPONSES else KEEP_ALIVE, then=keep_alive)
    timeouts = {"first_byte_seconds": 1}
    gateway, _ = await pool(rig, silent, streams(whole_stream(path)), timeouts=timeouts)
    reply = await stream(gateway, path)
    assert reply.raw.startswith(KEEP_ALIVE)
    assert reply.raw.replace(KEEP_ALIVE, b"") == whole_stream(path)


async def test_keep_alives_do_not_extend_the_wait_for_the_next_token(rig):
    silent = streams(delta("a"), then=keep_alive)
    gateway, _ = await pool(rig, silent, timeouts={"chunk_seconds": 0.3})
    first, last = (await stream(gateway, CHAT)).events
    assert first["choices"]
    assert "timed out" in last["error"]["message"]


async def test_keep_alives_do_not_hide_a_stall(rig):
    worker = await rig.stub()
    worker.reply = streams(delta("a"), then=keep_alive)
    gateway = await rig.gateway(worker, timeouts={"stall_seconds": 0.4})
    assert "error" in (await stream(gateway, CHAT)).events[-1]
    assert await gateway.metric("worker_healthy") == 0


async def test_an_opening_event_is_not_held_while_a_parser_buffers_the_output(rig):
    gateway, _ = await pool(rig, streams(OPENING[CHAT], then=keep_alive))
    async with asyncio.timeout(20), gateway.open(ask(stream=True)) as reply:
        await reply.content.readuntil(OPENING[CHAT])


@each_api
async def test_a_stream_that_is_aborted_before_its_output_is_retried(rig, path, monkeypatch):
    monkeypatch.setattr(relay, "OPENING_SECONDS", 20)  # however loaded the machine is
    gateway, _ = await pool(rig, streams(OPENING[path], ABORT[path]), streams(whole_stream(path)))
    assert (await stream(gateway, path)).raw == whole_stream(path)


@each_api
async def test_a_stream_that_is_aborted_later_ends_in_an_error(rig, path):
    seen, begun = asyncio.Event(), OPENING[path] + TOKEN[path]
    cancelled = typed("response.completed", response=completed(1, "cancelled"))

    async def abort(request, stream):
        await seen.wait()
        await stream.write(cancelled if path == RESPONSES else ABORT[path])
        return stream

    gateway, _ = await pool(rig, streams(begun, then=abort), streams(whole_stream(path)))
    async with gateway.open(REQUEST[path] | {"stream": True}, path) as reply:
        assert await reply.content.readexactly(len(begun)) == begun
        seen.set()
        rest = await reply.content.read()
    assert rest.count(b"data:") == 1
    assert b"aborted the generation" in rest
    await gateway.until_metric("requests_total", 1, status=502)


@pytest.mark.parametrize(
    ("path", "aborted"),
    [
        (CHAT, {"choices": [{"finish_reason": "stop"}, {"finish_reason": "abort"}]}),
        (MESSAGES, {"type": "message", "usage": {"input_tokens": 9, "output_tokens": 3}}),
        (RESPONSES, completed(0)),
    ],
)
async def test_an_aborted_whole_reply_is_retried_and_never_passed_on(rig, path, aborted):
    async def abort(request):
        return web.json_response(aborted)

    gateway, workers = await pool(rig, abort, abort)
    assert (await gateway.post(REQUEST[path], path)).status == 502
    assert [len(worker.received) for worker in workers] == [1, 1]


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    ("paused", "aborts", "status"),
    [(True, 1, 502), (True, 0, 200), (False, 1, 200), (None, 1, 200)],
)
async def test_a_response_that_a_pause_cut_short_is_not_completed(
    rig, streamed, paused, aborts, status
):
    """A pause may let requests finish, and only the development mode has `/is_paused`."""
    counter = 'vllm:request_success_total{{engine="0",finished_reason="{}"}} {}\n'.format
    worker, count = await rig.stub(), 5

    async def reply(request):
        nonlocal count
        if request.path == "/is_paused":
            return web.json_response({"is_paused": paused}, status=404 if paused is None else 200)
        count += aborts
        worker.metrics = counter("abort", count) + counter("stop", 9)
        if streamed:
            return await streams(OPENING[RESPONSES], TOKEN[RESPONSES], END[RESPONSES])(request)
        return web.json_response(completed(1))

    worker.reply, worker.metrics = reply, counter("abort", count)
    gateway = await rig.gateway(worker, health_check_seconds=60)
    reply = await gateway.post(REQUEST[RESPONSES] | {"stream": streamed}, RESPONSES)
    assert (b'"completed"' in reply.raw) == (status == 200)
    assert (b"aborted the generation" in reply.raw) == (status == 502)
    await gateway.until_metric("requests_total", 1, status=status)


def sleep_state(awake):
    return f'vllm:engine_sleep_state{{engine="0",sleep_state="awake"}} {awake:.1f}\n'


async def test_a_sleeping_worker_leaves_the_pool_and_gives_up_what_it_queued(rig):
    awake, sleeping = await rig.stub(), await rig.stub()
    answer, sleeping.reply, sleeping.metrics = sleeping.reply, hang, sleep_state(True)
    gateway = await rig.gateway(awake, sleeping, routing={"policy": "round_robin"})

    async def served_by():
        replies = await asyncio.gather(*(gateway.post(ask()) for _ in range(4)))
        return {reply.headers["x-warmgate-worker"] for reply in replies}

    queued = asyncio.create_task(served_by())
    await until(lambda: sleeping.open_requests == 2)
    sleeping.metrics = sleep_state(False)
    assert await asyncio.wait_for(queued, 20) == await served_by() == {awake.url}
    assert len(sleeping.received) == 2
    assert await gateway.metric("healthy_workers") == 1
    sleeping.reply, sleeping.metrics = answer, sleep_state(True)
    await gateway.until_metric("healthy_workers", 2)
    assert await served_by() == {awake.url, sleeping.url}


async def test_the_thinking_budget_stays_valid_when_max_tokens_is_lowered(rig):
    worker = await rig.stub(window=4096)
    gateway = await rig.gateway(worker, context_budget={"reserve_output": 256})

    async def sent(words, budget_tokens, max_tokens=8000):
        thinking = {"type": "enabled", "budget_tokens": budget_tokens}
        await gateway.post(ask("word " * words, max_tokens=max_tokens, thinking=thinking), MESSAGES)
        return worker.received[-1].body["thinking"], worker.received[-1].body["max_tokens"]

    thinking, limit = await sent(1, 6000)
    assert thinking["budget_tokens"] == limit * 3 // 4
    assert (await sent(2500, 4000))[0]["budget_tokens"] == 1024
    assert (await sent(3500, 6000))[0] == {"type": "adaptive"}
    assert (await sent(1, 2000))[0]["budget_tokens"] == 2000
    assert (await sent(1, 9000))[0]["budget_tokens"] == 9000  # the client's mistake stays its own


async def test_a_tenants_priority_reaches_the_worker_on_messages(rig, tmp_path):
    worker = await rig.stub()
    gateway = await rig.gateway(worker, **tenancy(tmp_path, high={"priority": 3}, low={}))
    for name in ("high", "low"):
        await gateway.post(REQUEST[MESSAGES], MESSAGES, sent_by(name) | {"x-vllm-priority": "-9"})
    assert [seen.headers.get("x-vllm-priority") for seen in worker.received] == ["-2", None]
