"""The forms that HTTP allows a worker's reply and a client's connection to take."""

import asyncio
import json

import pytest
from yarl import URL

from tests.support.rig import CHAT, ask, until
from tests.support.stub_worker import DONE, delta, hang, open_stream

EVENTS = delta("ok", "stop") + DONE
HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: Text/Event-Stream; charset=utf-8\r\n"
CHUNKED = HEAD + b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%b\r\n0\r\n" % (len(EVENTS), EVENTS)


def raw(data, piece_bytes=7):
    async def reply(request):
        for start in range(0, len(data), piece_bytes):
            request.transport.write(data[start : start + piece_bytes])
            await asyncio.sleep(0)
        request.transport.close()
        await hang(request)

    return reply


@pytest.mark.parametrize(
    "data",
    [
        HEAD + b"\r\n" + EVENTS,
        HEAD + b"Content-Length: %d\r\n\r\n%b" % (len(EVENTS), EVENTS),
        CHUNKED + b"Content-Type: trailer\r\n\r\n",
        b"HTTP/1.1 100 Continue\r\n\r\n" + CHUNKED + b"\r\n",
    ],
    ids=["ends with the connection", "has a length", "has a trailer", "follows a 100"],
)
async def test_a_reply_is_read_however_it_is_framed(rig, data):
    worker = await rig.stub()
    worker.reply = raw(data)
    gateway = await rig.gateway(worker)
    for _ in range(2):
        assert (await gateway.post(ask(stream=True))).raw == EVENTS


@pytest.mark.parametrize(
    "data",
    [
        b"SSH-2.0-OpenSSH\r\n",
        HEAD + b"X-Long: " + b"a" * 2**20 + b"\r\n\r\n" + EVENTS,
        b'HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\n{"choices"',
    ],
    ids=["not HTTP", "endless headers", "cut short"],
)
async def test_a_reply_that_cannot_be_read_is_a_502(rig, data):
    worker = await rig.stub()
    worker.reply = raw(data, 2**14)
    reply = await (await rig.gateway(worker)).post(ask())
    assert (reply.status, reply.error["code"]) == (502, "worker_failed")


async def test_requests_in_a_row_share_one_connection(rig):
    worker = await rig.stub()
    gateway = await rig.gateway(worker)
    for _ in range(3):
        await gateway.post(ask())
    assert len({seen.peer_port for seen in worker.received}) == 1


async def test_an_http_1_0_client_gets_its_stream_unframed(rig):
    url = URL((await rig.gateway(await rig.stub())).url)
    body = json.dumps(ask(stream=True))
    reader, writer = await asyncio.open_connection(url.host, url.port)
    writer.write(f"POST {CHAT} HTTP/1.0\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
    assert (await reader.read()).partition(b"\r\n\r\n")[2] == EVENTS
    writer.close()
    await writer.wait_closed()


async def test_a_slow_client_holds_its_worker_back_and_loses_nothing(rig):
    worker, piece, pieces = await rig.stub(), delta("a" * 2**16), 2000
    written = 0

    async def flood(request):
        nonlocal written
        stream = await open_stream(request)
        for _ in range(pieces):
            await stream.write(piece)
            written += 1
        await stream.write(DONE)
        return stream

    async def stopped():
        before = written
        await asyncio.sleep(0.2)
        return written == before

    worker.reply = flood
    async with (await rig.gateway(worker)).open(ask(stream=True)) as reply:
        await until(stopped)
        assert written < pieces / 2
        assert await reply.read() == piece * pieces + DONE
