"""The gateway goes on serving when its log's reader or the model hub does not."""

import asyncio
import json
import os
import sys

import pytest
from aiohttp import web

from budget.counting import ChatTokenizer
from gateway.base.log_writer import MAX_PENDING_BYTES
from gateway.simulator.worker import SimulatedWorker, serving
from tests.support.models import SMOLLM2, model_folder
from tests.support.rig import ask, until
from tests.support.stub_worker import hang


async def test_a_stderr_that_nobody_reads_costs_log_lines_and_nothing_else(rig):
    worker = await rig.stub(model="m" * 8000)  # so that few log lines fill the pipe
    flags = ("serve", "--port", "0", "--admin-port", "0", "--worker", worker.url)
    reading, writing = os.pipe()
    log = rig.enter_context(os.fdopen(reading, "rb"))
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-m", "gateway", *flags, stderr=writing
    )
    os.close(writing)
    try:
        while (line := json.loads(await asyncio.to_thread(log.readline)))["event"] != "listening":
            pass
        gateway = await rig.client(line["url"], line["admin_url"])

        async def served():
            return (await gateway.post({"input": "a"}, "/v1/embeddings")).status == 200

        await until(served, 120)
        async with asyncio.timeout(120):
            for _ in range(3 * MAX_PENDING_BYTES // 8000):
                assert await served()
            assert await gateway.metric("dropped_log_lines_total") > 0
            process.terminate()
            assert await process.wait() == 0
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()


@pytest.fixture
async def silent_hub(rig, monkeypatch):
    model_folder()  # downloads SMOLLM2, while there is a hub
    app = web.Application()
    app.router.add_route("*", "/{path:.*}", hang)
    runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.01)
    await runner.setup()
    rig.push_async_callback(runner.cleanup)
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    files = url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", url)
    monkeypatch.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", files)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    for module in ("gateway.models.tokenizers", "gateway.models.counting.counting"):
        monkeypatch.setattr(f"{module}.HUB_SECONDS", 0.1)


@pytest.mark.parametrize("settings", [{}, {"tokenizer": "some/model"}])
async def test_workers_count_while_the_hub_is_silent(rig, silent_hub, settings):
    worker = SimulatedWorker(await rig.tokenizer(), model="m", root="some/model")
    (url,) = await rig.enter_async_context(serving([worker]))
    gateway = await rig.gateway(url, **settings)
    assert (await gateway.post(ask(max_tokens=1))).status == 200
    counting = (await gateway.status())["models"]["m"]["counting"]
    assert counting["method"] == "worker"
    assert "the model hub does not answer" in counting["reason"]


async def test_a_tokenizer_that_was_downloaded_before_needs_no_hub(silent_hub):
    loaded = await asyncio.to_thread(ChatTokenizer.load, SMOLLM2, hub_seconds=0.1)
    assert loaded.window == 8192
