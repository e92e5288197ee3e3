"""Many streams at once, whose sockets are read on a timer."""

import asyncio
from contextlib import AsyncExitStack

import pytest

from gateway.workers import poller
from tests.support.rig import ask, until
from tests.support.stub_worker import DONE, delta, drop, hang, open_stream

STREAMS = poller.MIN_STREAMS + 2
FIRST = delta("first")


async def open_streams(rig, rest, count=STREAMS):
    """Return replies whose first event has been read. `go_on` lets the worker play `rest`."""
    worker, go_on = await rig.stub(), asyncio.Event()

    async def reply(request):
        stream = await open_stream(request)
        await stream.write(FIRST)
        await go_on.wait()
        await rest(request, stream)
        return stream

    worker.reply = reply
    gateway, opened = await rig.gateway(worker), await rig.enter_async_context(AsyncExitStack())
    replies = []
    for _ in range(count):
        replies.append(await opened.enter_async_context(gateway.open(ask(stream=True))))
        assert await replies[-1].content.readuntil(b"\n\n") == FIRST
    return gateway, worker, replies, go_on


async def finish(_, stream):
    for number in range(5):
        await stream.write(delta(str(number)))
        await asyncio.sleep(0.002)
    await stream.write(DONE)


REST = b"".join(delta(str(number)) for number in range(5)) + DONE


async def test_every_stream_is_whole_and_its_connection_serves_again(rig):
    gateway, worker, replies, go_on = await open_streams(rig, finish)
    go_on.set()
    assert [await reply.content.read() for reply in replies] == [REST] * STREAMS
    assert (await gateway.post(ask(stream=True))).raw == FIRST + REST
    assert len({seen.peer_port for seen in worker.received}) == STREAMS


@pytest.mark.parametrize(("count", "waits"), [(poller.MIN_STREAMS - 1, False), (STREAMS, True)])
async def test_only_later_events_of_many_streams_wait_for_the_timer(rig, monkeypatch, count, waits):
    monkeypatch.setattr(poller, "POLL_SECONDS", 3600)
    _, _, replies, go_on = await open_streams(rig, finish, count)
    go_on.set()
    reading = asyncio.create_task(replies[-1].content.read())
    await asyncio.wait([reading], timeout=0.3 if waits else 60)
    assert reading.cancel() == waits


async def test_the_last_streams_go_on_when_polling_stops(rig):
    gateway, _, (last, *others), go_on = await open_streams(rig, finish)
    for reply in others:
        reply.close()
    await gateway.until_metric("requests_total", len(others), status=499)
    go_on.set()
    assert await last.content.read() == REST


async def close(request, _):
    request.transport.close()
    await hang(request)


@pytest.mark.parametrize("fault", [close, lambda request, _: drop(request)], ids=["close", "reset"])
async def test_a_broken_connection_ends_its_stream_with_an_error(rig, fault):
    _, _, replies, go_on = await open_streams(rig, fault)
    go_on.set()
    for reply in replies:
        assert b"worker_failed" in await reply.content.read()


async def test_a_slow_client_holds_its_worker_back_and_loses_nothing(rig, monkeypatch):
    monkeypatch.setattr(poller, "MIN_STREAMS", 1)
    piece, pieces, written = delta("a" * 2**16), 600, 0

    async def flood(_, stream):
        nonlocal written
        for _ in range(pieces):
            await stream.write(piece)
            written += 1
        await stream.write(DONE)

    async def stopped():
        before = written
        await asyncio.sleep(0.2)
        return 0 < written == before

    _, _, (reply,), go_on = await open_streams(rig, flood, 1)
    go_on.set()
    await until(stopped)
    assert written < pieces
    assert await reply.content.read() == piece * pieces + DONE
