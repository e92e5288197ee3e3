"""Workers that refuse, break, hang or die."""

import asyncio

import pytest
from aiohttp import web

from gateway.workers.http import IDLE_SECONDS
from tests.support.rig import ask, until
from tests.support.stub_worker import (
    DONE,
    answer,
    delta,
    drop,
    event,
    hang,
    open_stream,
    refuse,
)

SLOW_CHECKS = {"health_check_seconds": 60}


def fail_first(workers, failure, times=1):
    """Whichever workers get the first requests fail them."""
    left = [failure] * times

    async def reply(request):
        return await (left.pop() if left else answer)(request)

    for worker in workers:
        worker.reply = reply


async def drop_after_headers(request):
    await open_stream(request)
    await asyncio.sleep(0.01)
    await drop(request)


async def engine_dead(request):
    body = event({"error": {"message": "EngineDeadError", "code": 500}}) + DONE
    return web.Response(body=body, content_type="text/event-stream")


@pytest.mark.parametrize(
    "failure", [drop, drop_after_headers, engine_dead, hang, refuse(503), refuse(429)]
)
async def test_a_request_moves_to_another_worker_until_its_reply_begins(rig, failure):
    workers = [await rig.stub(), await rig.stub()]
    fail_first(workers, failure)
    timeouts = {"first_byte_seconds": 1} if failure is hang else {}
    gateway = await rig.gateway(*workers, timeouts=timeouts, **SLOW_CHECKS)
    reply = await gateway.post(ask(stream=True))
    assert reply.raw == delta("ok", "stop") + DONE
    assert [len(worker.received) for worker in workers] == [1, 1]
    assert await gateway.metric("failovers_total") == 1
    assert await gateway.metric("worker_in_flight") == 0
    assert await gateway.metric("worker_healthy") == 2


async def test_a_request_is_sent_at_most_twice(rig):
    workers = [await rig.stub() for _ in range(4)]
    fail_first(workers, drop, times=4)
    reply = await (await rig.gateway(*workers)).post(ask())
    assert (reply.status, reply.error["code"]) == (502, "worker_failed")
    assert sum(len(worker.received) for worker in workers) == 2


async def test_workers_that_cannot_be_reached_do_not_use_up_the_retry(rig):
    workers = [await rig.stub() for _ in range(5)]
    gateway = await rig.gateway(*workers, routing={"policy": "round_robin"}, **SLOW_CHECKS)
    for worker in workers[:4]:
        await worker.stop()
    for _ in range(5):
        assert (await gateway.post(ask())).headers["x-warmgate-worker"] == workers[4].url
    assert await gateway.metric("worker_healthy") == 1


async def test_a_dead_pooled_socket_is_retried_on_a_fresh_one(rig):
    worker = await rig.stub()
    gateway = await rig.gateway(worker)
    await asyncio.gather(*(gateway.post(ask()) for _ in range(3)))
    pooled = {seen.peer_port for seen in worker.received}
    fail_first([worker], drop)
    assert (await gateway.post(ask())).status == 200
    assert [seen.peer_port in pooled for seen in worker.received[3:]] == [True, False]
    assert IDLE_SECONDS < 5  # vLLM's own limit


async def test_a_busy_pool_passes_its_refusal_on_and_stays_in_service(rig):
    worker = await rig.stub()
    fail_first([worker], refuse(503, "busy"), times=6)
    gateway = await rig.gateway(worker, **SLOW_CHECKS)
    for _ in range(6):
        reply = await gateway.post(ask())
        assert (reply.status, reply.error["message"]) == (503, "busy")
    assert (await gateway.post(ask())).status == 200


@pytest.mark.parametrize("ending", ["close", "reset", "silence"])
async def test_a_broken_stream_ends_in_an_error_event_and_is_not_replayed(rig, ending):
    workers, seen = [await rig.stub(), await rig.stub()], asyncio.Event()

    async def broken(request):
        stream = await open_stream(request)
        await stream.write(delta("a") * 3 + b'data: {"choi')
        await seen.wait()
        if ending != "close":
            await (drop if ending == "reset" else hang)(request)
        return stream

    fail_first(workers, broken)
    gateway = await rig.gateway(*workers, timeouts={"chunk_seconds": 0.3})
    async with gateway.open(ask(stream=True)) as reply:
        seen.set()
        *events, last, _ = (await reply.read()).split(b"\n\n")
    assert events == [delta("a").strip()] * 3
    assert last.startswith(b'data: {"error":')
    assert sum(len(worker.received) for worker in workers) == 1
    assert await gateway.metric("requests_total", status=502) == 1


async def test_a_stream_may_outlast_every_timeout_while_it_makes_progress(rig):
    worker = await rig.stub()

    async def slow(request):
        stream = await open_stream(request)
        for _ in range(30):
            await stream.write(delta("a"))
            await asyncio.sleep(0.05)
        await stream.write(DONE)
        return stream

    worker.reply = slow
    timeouts = {"connect_seconds": 1, "first_byte_seconds": 1, "chunk_seconds": 1}
    gateway = await rig.gateway(worker, timeouts=timeouts)
    assert (await gateway.post(ask(stream=True))).raw == delta("a") * 30 + DONE


async def test_a_worker_that_never_answers_is_a_504(rig):
    worker = await rig.stub()
    worker.reply = hang
    gateway = await rig.gateway(worker, timeouts={"first_byte_seconds": 0.1})
    assert (await gateway.post(ask())).status == 504
    await until(lambda: worker.open_requests == 0)


async def test_health_checks_leave_open_requests_counted(rig):
    worker, release = await rig.stub(), asyncio.Event()

    async def held(request):
        await release.wait()
        return await answer(request)

    worker.reply = held
    gateway = await rig.gateway(worker)
    sending = asyncio.create_task(gateway.post(ask()))
    await until(lambda: worker.open_requests == 1)
    for health, healthy in [(503, 0), (200, 1)]:
        worker.health = health
        await gateway.until_metric("worker_healthy", healthy)
        assert await gateway.metric("worker_in_flight") == 1
    release.set()
    assert (await sending).status == 200
    assert await gateway.metric("worker_in_flight") == 0
