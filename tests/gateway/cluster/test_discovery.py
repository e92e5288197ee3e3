"""A gateway follows a name. The resolver is scripted, and the workers are real sockets."""

import asyncio
import socket

import pytest

from tests.support.rig import ask, until
from tests.support.stub_worker import DONE, delta, open_stream


@pytest.fixture
def addresses(monkeypatch):
    """What `vllm.test` resolves to."""
    listed, resolve = [], socket.getaddrinfo

    def scripted(host, *arguments, **options):
        if host != "vllm.test":
            return resolve(host, *arguments, **options)
        if not listed:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (address, 0)) for address in listed]

    monkeypatch.setattr(socket, "getaddrinfo", scripted)
    return listed


async def test_a_departed_worker_finishes_its_stream_and_leaves_no_series(rig, addresses):
    gone = asyncio.Event()

    async def slowly(request):
        stream = await open_stream(request)
        await stream.write(delta("a"))
        await gone.wait()
        await stream.write(delta("b", "stop") + DONE)
        return stream

    async def ready():
        return (await client.admin("/readyz")).status == 200

    worker = await rig.stub()
    worker.reply = slowly
    discovery = {"dns": [f"http://vllm.test:{worker.port}"], "refresh_seconds": 0.02}
    client = await rig.gateway(discovery=discovery)
    assert not await ready()
    addresses.append("127.0.0.1")
    await until(ready, 120)
    assert await client.metric("healthy_workers", model="stub") == 1
    async with client.open(ask(stream=True)) as reply:
        addresses.clear()
        await client.until_metric("ready", 0)
        assert (await client.post(ask())).status == 503
        gone.set()
        assert (await reply.read()).endswith(delta("b", "stop") + DONE)
    samples = await client.samples()
    assert not [sample for sample in samples if "worker" in sample.labels]
    assert [s.value for s in samples if s.name == "warmgate_healthy_workers"] == [0]
