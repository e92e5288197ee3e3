"""Workers that sleep, decline, abort or send only keep-alives, as vLLM does in each API."""

import asyncio

import pytest
from aiohttp import web

from tests.support.rig import CHAT, ask
from tests.support.stub_worker import DONE, delta, drop, event, open_stream, refuse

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
