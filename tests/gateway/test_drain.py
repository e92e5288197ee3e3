"""SIGTERM, sent to a real process."""

import asyncio
import json

import aiohttp
import pytest

from tests.support.rig import ask, until
from tests.support.stub_worker import DONE, answer, delta, open_stream


async def pausing_worker(rig):
    worker, go_on = await rig.stub(), asyncio.Event()

    async def reply(request):
        if not (await request.json()).get("stream"):
            return await answer(request)
        stream = await open_stream(request)
        await stream.write(delta("first"))
        await go_on.wait()
        await stream.write(delta("last", "stop") + DONE)
        return stream

    worker.reply = reply
    return worker, go_on


async def start(rig, worker, folder, **settings):
    (folder / "warmgate.yaml").write_text(json.dumps({"workers": [worker.url], **settings}))
    return await rig.process("--config", folder / "warmgate.yaml")


async def test_a_stream_finishes_after_the_port_has_closed(rig, tmp_path):
    worker, go_on = await pausing_worker(rig)
    served, gateway = await start(rig, worker, tmp_path)

    async def refuses():
        try:
            await gateway.post(ask())
        except aiohttp.ClientConnectionError as error:
            # The kernel resets a connection that it queued just as the port closed.
            return isinstance(error, aiohttp.ClientConnectorError)

    async with gateway.open(ask(stream=True)) as stream:
        served.process.terminate()
        await until(refuses)
        assert (await gateway.admin("/readyz")).status == 503
        assert (await gateway.admin("/healthz")).status == 200
        go_on.set()
        assert await stream.read() == delta("first") + delta("last", "stop") + DONE
    assert await asyncio.to_thread(served.process.wait, 60) == 0


@pytest.mark.parametrize("ended_by", ["the time limit", "a second signal"])
async def test_a_stream_that_outlasts_the_drain_ends_in_an_error_event(rig, tmp_path, ended_by):
    worker, _ = await pausing_worker(rig)
    patient = ended_by == "a second signal"
    settings = {"drain_delay_seconds": 600} if patient else {"timeouts": {"drain_seconds": 0.1}}
    served, gateway = await start(rig, worker, tmp_path, **settings)
    async with gateway.open(ask(stream=True)) as stream:
        served.process.terminate()
        if patient:
            await until(lambda: served.events("draining"))
            await asyncio.sleep(0.1)
            late = await gateway.post(ask())
            assert (late.status, late.headers["Connection"]) == (200, "close")
            served.process.terminate()
        assert b'"code":"gateway_stopping"' in await stream.read()
    assert await asyncio.to_thread(served.process.wait, 60) == 0
    await until(lambda: worker.open_requests == 0)
