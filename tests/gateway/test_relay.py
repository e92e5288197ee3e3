"""What the worker gets of a request, and what the client gets of a reply."""

import asyncio
import base64
import json
from itertools import pairwise

import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from gateway.protocols.chat import CHAT
from gateway.protocols.events import EventStream
from tests.support.rig import ask, until
from tests.support.stub_worker import DONE, USAGE, delta, event, hang, open_stream, refuse

ODD_REQUEST = b"""{ "vendor": {"z": 1e2, "a": 123456789012345678901234567890}, "messages": [
  {"role": "latest_reminder", "content": "x", "extra": [1]},
  {"role": "user", "content": [{"type": "text", "text": "caf\\u00e9", "cache_control": {}}]},
  {"role": "assistant", "content": null, "reasoning": "r", "reasoning_content": "c", "tool_calls":
    [{"id": "1", "type": "function", "function": {"name": "f", "arguments": "{\\"cut\\": \\"of"}}]},
  {"role": "tool", "tool_call_id": "1", "content": "done"}],
  "tools": [{"type": "function", "function": {"name": "f",
    "parameters": {"properties": {"z": {}, "a": {}, "m": {}}}}}],
  "chat_template_kwargs": {"enable_thinking": false}, "return_token_ids": true }"""


async def test_an_unchanged_request_is_forwarded_byte_for_byte(rig):
    worker = await rig.stub()
    gateway = await rig.gateway(worker)
    reply = await gateway.post(ODD_REQUEST)
    assert reply.status == 200
    assert worker.received[0].raw == ODD_REQUEST
    assert reply.headers["x-warmgate-worker"] == worker.url


async def test_a_rewrite_keeps_unknown_keys_their_order_and_large_numbers(rig):
    worker = await rig.stub()
    gateway = await rig.gateway(worker)
    sent = json.loads(ODD_REQUEST) | {"stream": True}
    await gateway.post(sent)
    expected = sent | {"stream_options": {"include_usage": True}}
    assert json.dumps(worker.received[0].body) == json.dumps(expected)


async def test_only_listed_headers_reach_the_worker(rig):
    worker = await rig.stub()
    gateway = await rig.gateway(worker)
    headers = {"X-Request-Id": "abc", "Cookie": "a=b", "X-Vllm-Priority": "-9"}
    await gateway.post(ask(), headers=headers)
    seen = worker.received[0].headers
    assert seen["x-request-id"] == "abc"
    assert not {"cookie", "x-vllm-priority"} & seen.keys()


async def test_each_event_reaches_the_client_before_the_next_is_written(rig):
    worker, seen = await rig.stub(), asyncio.Queue()

    async def in_step(request):
        stream = await open_stream(request)
        for word in "abc":
            await stream.write(delta(word))
            await seen.get()
        await stream.write(DONE)
        return stream

    worker.reply = in_step
    gateway = await rig.gateway(worker)
    async with gateway.open(ask(stream=True), headers={"Accept-Encoding": "gzip"}) as reply:
        assert "Content-Encoding" not in reply.headers
        assert reply.headers["X-Accel-Buffering"] == "no"
        for word in "abc":
            assert await asyncio.wait_for(reply.content.readuntil(b"\n\n"), 20) == delta(word)
            seen.put_nowait(word)


async def test_a_megabyte_event_and_one_that_is_not_json_pass_through(rig):
    worker = await rig.stub()
    sent = delta("界" * 400_000) + b'data: {"usage":{oops\n\n'

    async def write(request):
        stream = await open_stream(request)
        await stream.write(sent + event({"choices": [], "usage": USAGE}) + DONE)
        return stream

    worker.reply = write
    gateway = await rig.gateway(worker)
    assert (await gateway.post(ask(stream=True))).raw == sent + DONE
    assert await gateway.metric("cached_tokens_total") == 16


@given(st.lists(st.integers(0, 400)), st.sampled_from([b"\n", b"\r\n"]))
def test_a_stream_reads_the_same_wherever_it_is_split(cuts, newline):
    text = delta('世界 "usage":{ [DONE]') + b": comment\n\n"
    whole = (text + event({"choices": [], "usage": USAGE}) + DONE).replace(b"\n", newline)
    edges = [0, *sorted(cuts), len(whole)]
    events = EventStream(CHAT, hide_usage=True)
    out = b"".join(events.feed(whole[a:b]) for a, b in pairwise(edges))
    assert out == (text + DONE).replace(b"\n", newline)
    assert (events.finished, events.usage.cached_tokens) == (True, 16)


@pytest.mark.parametrize("asked", [False, True])
async def test_the_usage_chunk_reaches_only_a_client_that_asked_for_it(rig, asked):
    gateway = await rig.gateway(await rig.stub())
    reply = await gateway.post(ask(stream=True, stream_options={"include_usage": asked}))
    assert [bool(chunk["choices"]) for chunk in reply.events[:-1]] == [True] + [False] * asked
    assert await gateway.metric("cached_tokens_total") == 16


@pytest.mark.parametrize("phase", ["before the headers", "before the first event", "mid-stream"])
async def test_a_client_that_leaves_stops_the_worker(rig, phase):
    worker = await rig.stub()

    async def begin_and_hang(request):
        if phase != "before the headers":
            stream = await open_stream(request)
        if phase == "mid-stream":
            await stream.write(delta("a"))
        await hang(request)

    worker.reply = begin_and_hang
    gateway = await rig.gateway(worker)
    sending = asyncio.create_task(gateway.post(ask(stream=phase != "before the headers")))
    await until(lambda: worker.open_requests == 1)
    assert await gateway.metric("worker_in_flight") == 1
    sending.cancel()
    await until(lambda: worker.open_requests == 0)
    assert await gateway.metric("worker_in_flight") == 0
    assert await gateway.metric("requests_total", status=499) == 1


async def test_three_hundred_streams_run_at_once(rig):
    worker, everyone = await rig.stub(), asyncio.Barrier(300)

    async def together(request):
        await everyone.wait()
        stream = await open_stream(request)
        await stream.write(delta("a", "stop") + DONE)
        return stream

    worker.reply = together
    gateway = await rig.gateway(worker)
    sends = [gateway.post(ask(f"client {n}", stream=True)) for n in range(300)]
    replies = await asyncio.wait_for(asyncio.gather(*sends), 60)
    assert {reply.raw for reply in replies} == {delta("a", "stop") + DONE}
    assert await gateway.metric("worker_in_flight") == 0


async def test_histories_of_many_megabytes_are_served(rig):
    worker = await rig.stub(window=1_000_000)
    gateway = await rig.gateway(worker)
    assert (await gateway.post(ask("a few more words " * 80_000))).status == 200
    image = "data:image/png;base64," + base64.b64encode(bytes(23_000_000)).decode()
    parts = [{"type": "text", "text": "What is this?"}, {"type": "image_url", "image_url": {}}]
    parts[1]["image_url"]["url"] = image
    reply = await gateway.post(ask(parts))
    assert reply.status == 200
    assert worker.received[1].body == ask(parts)
    assert 1024 < int(reply.headers["x-warmgate-prompt-tokens"]) < 1124
    assert reply.headers["x-warmgate-estimated"] == "true"


@pytest.mark.parametrize("stream", [False, True])
async def test_a_workers_400_is_passed_on_and_not_retried(rig, stream):
    workers = [await rig.stub(), await rig.stub()]
    for worker in workers:
        worker.reply = refuse(400, "temperature is out of range")
    gateway = await rig.gateway(*workers)
    for _ in range(5):
        reply = await gateway.post(ask(stream=stream))
        assert (reply.status, reply.error["message"]) == (400, "temperature is out of range")
    assert sum(len(worker.received) for worker in workers) == 5
    assert await gateway.metric("worker_healthy") == 2


async def test_an_error_inside_a_stream_is_passed_on_and_counted(rig):
    worker = await rig.stub()
    sent = event({"error": {"message": "bad token id", "code": 400}}) + DONE

    async def late_error(request):
        return web.Response(body=sent, content_type="text/event-stream")

    worker.reply = late_error
    gateway = await rig.gateway(worker)
    assert (await gateway.post(ask(stream=True))).raw == sent
    assert await gateway.metric("requests_total", status=400) == 1
    assert len(worker.received) == 1
