"""One client cannot take the gateway's memory, threads or event loop from the others."""

import asyncio
import gc
import gzip
import json
import sys
import threading
import time
import traceback
import tracemalloc
from contextlib import closing
from functools import partial

import pytest
from aiohttp import web

from budget.serving import checkpoint
from gateway.base.errors import ApiError
from gateway.tenants import cpu
from tests.gateway.test_overload import gated
from tests.support.hostile import many_messages, result_of_spaces, unfinished_upload, unread_request
from tests.support.models import model_folder
from tests.support.rig import CHAT, ask, until
from tests.support.stub_worker import answer, delta, drop, open_stream
from tests.support.tenants import sent_by, tenancy

RED, BLUE = sent_by("red"), sent_by("blue")


async def test_unfinished_uploads_hold_what_was_sent_and_only_a_share(rig, tmp_path):
    settings = tenancy(tmp_path, red={}, blue={})
    gateway = await rig.gateway(await rig.stub(), limits={"max_open_body_bytes": 10**5}, **settings)
    for _ in range(8):
        bomb = gzip.compress(b" " * 10**6)
        await unfinished_upload(rig, gateway.url, bomb, RED | {"Content-Encoding": "gzip"})
    for _ in range(20):
        await unfinished_upload(rig, gateway.url, b" " * 5000, RED)
    # Two thirds of the limit hold the eight bombs as they were sent, and eleven of the others.
    await gateway.until_metric("tenant_requests_total", 9, tenant="red", status=429)
    assert (await gateway.post(ask(metadata="x" * 5000), headers=BLUE)).status == 200
    refused = await gateway.post(ask(metadata="x" * 5000), headers=RED)
    assert "over their share of memory" in refused.error["message"]


async def test_an_upload_has_a_deadline(rig):
    gateway = await rig.gateway(await rig.stub(), timeouts={"client_seconds": 0.05})
    reply = await unfinished_upload(rig, gateway.url, b'{"messages": ')
    async with asyncio.timeout(20):
        assert b" 408 " in await reply.readline()
        assert b"timeouts.client_seconds" in await reply.readuntil(b"}}")


BULKY = {
    CHAT: ask(metadata=[{"a": {}}] * 50_000),
    "/v1/messages": ask(max_tokens=5, metadata={"note": "🙂" + "word " * 600_000}),
    "/v1/embeddings": {"input": [[1000 + n] for n in range(100_000)]},
}


@pytest.mark.parametrize("path", BULKY)
async def test_a_request_that_was_sent_takes_little_more_than_its_text(rig, path):
    worker, gate = await gated(rig)
    gateway = await rig.gateway(worker)
    body = json.dumps(BULKY[path]).encode()
    tracemalloc.start()
    try:
        reply = asyncio.create_task(gateway.post(body, path))
        await until(lambda: worker.received)
        gc.collect()
        held_bytes, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    gate.release()
    assert (await reply).status == 200
    assert held_bytes < 4 * len(body)  # the worker, in this process, has a copy too


async def test_a_body_counts_by_the_memory_that_it_takes_when_parsed(rig):
    worker, gate = await gated(rig)
    gateway = await rig.gateway(worker, limits={"max_open_body_bytes": 10**6})
    first = asyncio.create_task(gateway.post(ask()))
    await until(lambda: worker.received)
    assert (await gateway.post(ask(metadata=[[]] * 25_000))).status == 429
    second = asyncio.create_task(gateway.post(ask(metadata="[], " * 25_000)))
    for request in (first, second):
        gate.release()
        assert (await request).status == 200


async def test_when_memory_is_scarce_a_body_is_refused_before_it_is_parsed(rig):
    gateway = await rig.gateway(await rig.stub(), limits={"max_open_body_bytes": 10**6})
    malformed = b"[]," * 25_000
    assert (await gateway.post(malformed)).status == 400
    await unfinished_upload(rig, gateway.url, b" " * 300_000)
    async with asyncio.timeout(20):
        while (status := (await gateway.post(malformed)).status) == 400:
            pass  # the upload has not arrived yet
    assert status == 429


@pytest.mark.parametrize("path", [CHAT, "/v1/messages"])
async def test_a_packed_request_is_cut_retried_and_recorded_like_any_other(rig, tmp_path, path):
    worker, recording = await rig.stub(), tmp_path / "traffic.jsonl"
    gateway = await rig.gateway(worker, recording={"path": recording, "sample": 1})
    request = many_messages(41) | {"max_tokens": 5}
    for said in request["messages"][1::2]:
        said["content"] = "Some words to fill the window. " * 20
    assert (await gateway.post(request, path)).status == 200

    async def fail_once(request):
        worker.reply = answer
        await drop(request)

    worker.reply, padding = fail_once, {"padding": [[]] * 50_000}
    assert (await gateway.post(request | padding, path)).status == 200
    plain, first, second = (received.body for received in worker.received)
    assert first == second == plain | padding
    assert plain["messages"] != request["messages"]
    await until(lambda: recording.read_text().count("\n") == 2)
    before, after = (json.loads(line) for line in recording.read_text().splitlines())
    assert after["request"]["messages"] == before["request"]["messages"]


@pytest.mark.parametrize(
    ("request_", "busy_in"),
    [(many_messages(3600), "<template>"), (result_of_spaces(2 * 10**6), "encoder.py")],
    ids=["short messages", "spaces"],
)
async def test_a_slow_count_holds_up_nobody_else_and_stops_and_costs_when_left(
    rig, tmp_path, request_, busy_in
):
    worker = await rig.stub(root=model_folder("gemma4"))
    settings = tenancy(tmp_path, red={"tokens_per_minute": 100}, blue={})
    gateway = await rig.gateway(worker, **settings)
    slow = [asyncio.create_task(gateway.post(request_, headers=RED)) for _ in "ab"]
    await until(lambda: threads_in(busy_in) == 2)
    assert (await gateway.admin("/healthz")).status == 200
    assert (await gateway.post(ask(metadata="x" * 200_000), headers=BLUE)).status == 200
    assert not any(request.done() for request in slow)
    for request in slow:
        request.cancel()
    await gateway.until_metric("tenant_requests_total", 2, tenant="red", status=499)
    assert (await gateway.post(ask(), headers=RED)).error["code"] == "rate_limit_exceeded"
    await until(lambda: not threads_in("prepare.py"), 120)


def threads_in(file):
    frames = sys._current_frames()
    del frames[threading.get_ident()]
    stacks = (traceback.walk_stack(frame) for frame in frames.values())
    return sum(any(f.f_code.co_filename.endswith(file) for f, _ in stack) for stack in stacks)


@pytest.fixture
def executor():
    with closing(cpu.FairExecutor()) as opened:
        yield opened


async def test_an_abandoned_call_holds_its_tenants_turn_until_it_stops_at_a_checkpoint(executor):
    started, finished, go_on = [], [], threading.Event()

    def call():
        started.append(1)
        go_on.wait(20)
        checkpoint()
        finished.append(1)

    left = [asyncio.create_task(executor.in_thread("red", call)) for _ in range(20)]
    await until(lambda: len(started) == 2)
    for task in left:
        task.cancel()
    later = [asyncio.create_task(executor.in_thread("red", call)) for _ in range(20)]
    assert await executor.in_thread("blue", lambda: len(started)) == 2
    go_on.set()
    await asyncio.gather(*later)
    assert (len(started), len(finished)) == (22, 20)


async def test_slow_calls_of_many_tenants_keep_no_other_call_from_its_end(executor):
    def work(seconds):
        end = time.thread_time() + seconds
        while time.thread_time() < end:
            checkpoint()
        return seconds

    endless = partial(work, 1000)
    slow = [asyncio.create_task(executor.in_thread(f"red{n // 2}", endless)) for n in range(12)]
    await asyncio.sleep(0)
    try:
        async with asyncio.timeout(60):
            for seconds in (0, 2 * cpu.QUICK_SECONDS):
                assert await executor.in_thread("blue", partial(work, seconds)) == seconds
        assert not any(task.done() for task in slow)
    finally:
        for task in slow:
            task.cancel()
    assert await executor.in_thread("red0", partial(work, 2 * cpu.QUICK_SECONDS))


async def test_calls_that_are_abandoned_while_they_wait_give_back_their_turns(executor):
    started, go_on = [], threading.Event()

    def call():
        started.append(1)
        go_on.wait(20)

    busy = asyncio.gather(*(executor.in_thread(f"red{n}", call) for n in range(cpu.QUICK_CALLS)))
    await until(lambda: len(started) == cpu.QUICK_CALLS)
    left = [asyncio.create_task(executor.in_thread("blue", call)) for _ in range(4)]
    await asyncio.sleep(0)
    for task in left:
        task.cancel()
    go_on.set()
    await busy
    async with asyncio.timeout(20):
        assert await executor.in_thread("blue", lambda: len(started)) == cpu.QUICK_CALLS


async def test_a_call_has_a_limit_on_its_cpu(executor, monkeypatch):
    def endless():
        while True:
            checkpoint()

    monkeypatch.setattr(cpu, "MAX_CPU_SECONDS", 0.05)
    with pytest.raises(ApiError, match="s of CPU"):
        await executor.in_thread("red", endless)


async def test_a_tenant_that_keeps_the_loop_busy_waits_for_the_others(executor):
    order = []

    def busy(name):
        order.append(name)
        time.sleep(0.03)

    names = ["red"] * 10 + ["blue"]
    await asyncio.gather(*(executor.on_loop(name, partial(busy, name)) for name in names))
    assert order.index("blue") <= 2


async def endless_stream(request):
    stream = await open_stream(request)
    while True:
        await stream.write(delta("x" * 60_000))


async def huge_reply(request):
    return web.json_response({"choices": [], "padding": "x" * 2**25})


@pytest.mark.parametrize(
    ("reply", "timeouts", "status"),
    [
        (endless_stream, {"client_seconds": 0.3}, 499),
        (endless_stream, {"chunk_seconds": 4}, 499),
        (huge_reply, {"client_seconds": 0.3}, 499),
    ],
)
async def test_a_client_that_never_reads_is_dropped_and_no_worker_is_blamed(
    rig, caplog, reply, timeouts, status
):
    worker = await rig.stub()
    worker.reply = reply
    gateway = await rig.gateway(worker, timeouts=timeouts)
    await unread_request(rig, gateway.url, ask(stream=reply is endless_stream))
    await gateway.until_metric("requests_total", 1, status=status)
    await until(lambda: not worker.open_requests)
    assert "client_dropped" in caplog.text
    assert "worker_failed" not in caplog.text
