"""Connections hold little memory, and not for long, until they have sent a whole request."""

import asyncio
import gc
import json
import ssl
import tracemalloc
from contextlib import suppress

import pytest
import trustme
from aiohttp import web

from tests.gateway.test_overload import gated
from tests.support.hostile import connect, unfinished_head
from tests.support.rig import ask, until

MODELS = b"GET /v1/models HTTP/1.1\r\nHost: gateway\r\n\r\n"
POST = b"POST /v1/chat/completions HTTP/1.1\r\nHost: gateway\r\nContent-Length: %d\r\n\r\n"
UPLOAD = POST % 100 + b"{"


@pytest.fixture
def room_for_ten(monkeypatch):
    monkeypatch.setattr("gateway.server.waiting.MAX_BYTES", 11 * 32 * 2**10 - 1)


async def all_of(reader):
    """Returns what arrives until the gateway closes the connection."""
    async with asyncio.timeout(20):
        with suppress(ConnectionResetError):
            return await reader.read()
    return b""


def error_in(reply):
    head, _, body = reply.partition(b"\r\n\r\n")
    return int(head.split()[1]), json.loads(body)["error"]["code"]


async def test_headers_have_a_limit_together(rig):
    gateway = await rig.gateway(await rig.stub())
    within, _ = await connect(rig, gateway.url, unfinished_head(56) + b"\r\n")
    assert b" 200 " in await within.readline()
    for url in (gateway.url, gateway.admin_url):
        reader, _ = await connect(rig, url, unfinished_head(72)[: 2**16])
        assert error_in(await all_of(reader)) == (431, "headers_too_large")


@pytest.mark.parametrize("queued", [0, 40])
async def test_headers_after_a_large_body_have_the_same_limit(rig, queued):
    gateway, body = await rig.gateway(await rig.stub()), json.dumps(ask(user="x" * 150_000))
    reader, writer = await connect(
        rig, gateway.url, MODELS * queued + POST % len(body) + body.encode()
    )
    await asyncio.wait_for(reader.readuntil(b'"usage"'), 20)
    writer.write(unfinished_head(120) + b"Connection: close\r\n\r\n")
    assert b" 200 " not in await all_of(reader)


async def test_a_length_of_thousands_of_digits_is_refused(rig, caplog):
    gateway = await rig.gateway(await rig.stub())
    reader, _ = await connect(rig, gateway.url, (POST % 2).replace(b" 2", b" %05000d" % 2) + b"{}")
    assert error_in(await all_of(reader)) == (400, "invalid_request")
    assert "Traceback" not in caplog.text


@pytest.mark.parametrize("earlier", [b"", MODELS])
async def test_unfinished_headers_time_out_however_they_trickle(rig, earlier):
    gateway = await rig.gateway(await rig.stub(), timeouts={"client_seconds": 0.3})
    reader, writer = await connect(rig, gateway.url, earlier)
    if earlier:
        await reader.readuntil(b"]}")
    writer.write(b"GET /")
    reply = asyncio.create_task(reader.readline())
    async with asyncio.timeout(20):
        while not (await asyncio.wait([reply], timeout=0.13))[0]:
            writer.write(b"a")
    assert b" 408 " in reply.result()


async def test_an_idle_connection_outlasts_the_time_for_headers(rig):
    gateway = await rig.gateway(await rig.stub(), timeouts={"client_seconds": 0.05})
    reader, writer = await connect(rig, gateway.url, MODELS)
    await reader.readuntil(b"]}")
    await asyncio.sleep(0.2)
    writer.write(MODELS)
    assert b" 200 " in await reader.readline()


async def is_closed_by_others(rig, url, reader):
    closed = asyncio.create_task(all_of(reader))
    for _ in range(200):
        await connect(rig, url)
        if (await asyncio.wait([closed], timeout=0.01))[0]:
            return True
    closed.cancel()
    return False


@pytest.mark.parametrize("sent", [b"", b"GET /", MODELS, UPLOAD])
async def test_the_longest_wait_ends_and_whole_requests_go_on(rig, room_for_ten, caplog, sent):
    worker, gate = await gated(rig)
    gateway = await rig.gateway(worker)
    served = asyncio.create_task(gateway.post(ask("word " * 100, metadata="x" * 10**6)))
    await until(lambda: worker.open_requests)
    oldest, _ = await connect(rig, gateway.url, sent)
    assert await is_closed_by_others(rig, gateway.url, oldest)
    gate.release()
    assert (await served).status == 200
    newest, _ = await connect(rig, gateway.url, MODELS)
    assert b" 200 " in await newest.readline()
    assert caplog.text.count("too_many_connections") == 1


async def test_requests_that_queue_on_one_connection_count(rig, room_for_ten):
    worker, _ = await gated(rig)
    gateway, body = await rig.gateway(worker), json.dumps(ask()).encode()
    reader, writer = await connect(rig, gateway.url, POST % len(body) + body)
    await until(lambda: worker.open_requests)
    writer.write((POST % 20_000 + b" " * 20_000) * 20)
    assert await all_of(reader) == b""


async def test_requests_that_queue_on_one_connection_are_answered(rig):
    gateway, body = await rig.gateway(await rig.stub()), json.dumps(ask(user="x" * 10**5)).encode()
    reader, _ = await connect(rig, gateway.url, (POST % len(body) + body + MODELS) * 20)
    for _ in range(40):
        await asyncio.wait_for(reader.readuntil(b"HTTP/1.1 200 "), 20)


async def test_unfinished_handshakes_count(rig, room_for_ten, tmp_path):
    authority, own = trustme.CA(), tmp_path / "own.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(own)
    authority.configure_trust(trusting := ssl.create_default_context())
    gateway = await rig.gateway(await rig.stub(), tls={"certificate": str(own)})
    oldest, _ = await connect(rig, gateway.url)
    assert await is_closed_by_others(rig, gateway.url, oldest)
    assert (await gateway.request("GET", f"{gateway.url}/v1/models", ssl=trusting)).status == 200


async def test_an_idle_connection_does_not_hold_its_last_reply(rig):
    worker = await rig.stub()

    async def reply(request):
        return web.json_response({"choices": [{"text": "x" * 500_000}]})

    worker.reply = reply
    gateway, body = await rig.gateway(worker), json.dumps(ask()).encode()
    tracemalloc.start()
    try:
        for _ in range(20):
            reader, _ = await connect(rig, gateway.url, POST % len(body) + body)
            await reader.readexactly(500_000)
        gc.collect()
        held_bytes, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held_bytes < 10 * 500_000


async def test_the_command_serves_tls_and_drops_a_silent_client(rig, tmp_path, monkeypatch):
    """The command's event loop is not the tests', and has TLS of its own."""
    authority, own, config = trustme.CA(), tmp_path / "own.pem", tmp_path / "warmgate.yaml"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(own)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    settings = {"tls": {"certificate": str(own)}, "timeouts": {"client_seconds": 3}}
    config.write_text(json.dumps(settings))
    process, _ = await rig.process("--config", config, "--worker", (await rig.stub()).url)
    silent, _ = await connect(rig, process.url)
    plain, _ = await connect(rig, process.url, MODELS)
    assert await all_of(silent) == b""
    assert b"HTTP" not in await all_of(plain)
    gateway = await rig.client(process.url, process.admin_url, ssl=ssl.create_default_context())
    assert (await gateway.post(ask(metadata="x" * 10**6))).status == 200
    assert '"level":"error"' not in process.log.read_text()
