import logging
import subprocess
import sys
from importlib.metadata import version

import pytest
from aiohttp import web

from gateway.config import Config
from gateway.config.changes import changed_keys, config_hash
from gateway.dashboard.window import Window
from gateway.request.outcome import RequestOutcome
from tests.support.rig import CHAT, ask, until
from tests.support.stub_worker import delta, open_stream


async def health_becomes(gateway, state):
    async def reached():
        return (await gateway.status())["health"]["state"] == state

    await until(reached)
    return " ".join((await gateway.status())["health"]["problems"])


async def test_dead_workers_degrade_the_gateway_and_then_bring_it_down(rig):
    workers = [await rig.stub(), await rig.stub()]
    gateway = await rig.gateway(*workers)
    assert await health_becomes(gateway, "healthy") == ""
    await workers[0].stop()
    assert await health_becomes(gateway, "degraded") == "1 of 2 workers is down."
    await workers[1].stop()
    await health_becomes(gateway, "down")
    await gateway.post(ask())
    assert "1 of 1 requests failed" in await health_becomes(gateway, "down")


async def test_a_gateway_whose_workers_are_all_cordoned_is_down(rig):
    worker = await rig.stub()
    gateway = await rig.gateway(worker)
    await gateway.request("POST", f"{gateway.admin_url}/workers/cordon", json={"url": worker.url})
    assert "cordoned" in await health_becomes(gateway, "down")


@pytest.mark.parametrize(("status", "words"), [(500, "failed"), (400, "were refused")])
async def test_errors_count_though_the_worker_passes_its_checks(rig, status, words):
    worker = await rig.stub()
    gateway = await rig.gateway(worker)
    await gateway.post(ask())

    async def refuse(_):
        return web.json_response({}, status=status)

    worker.reply = refuse
    await gateway.post(ask(), headers={"x-request-id": "last"})
    assert f"1 of 2 requests {words}" in await health_becomes(gateway, "failing")
    (error,) = (await gateway.status())["recent"]["errors"]
    assert (error["status"], error["latest_request_id"]) == (status, "last")


async def test_a_stream_that_breaks_off_counts_as_failed(rig):
    async def broken(request):
        stream = await open_stream(request)
        await stream.write(delta("Hello"))
        return stream

    worker = await rig.stub()
    gateway, worker.reply = await rig.gateway(worker), broken
    assert (await gateway.post(ask(stream=True))).status == 200
    assert "1 of 1 requests failed" in await health_becomes(gateway, "failing")


def test_errors_are_forgotten_after_five_minutes():
    window = Window()
    window.add(RequestOutcome(CHAT, 1000, 1000, 502))
    window.add(RequestOutcome(CHAT, 1200, 1200, 499))
    counts = [window.summary(now) for now in (1280, 1310, 1510)]
    assert [(c["failed"], c["abandoned"]) for c in counts] == [(1, 1), (0, 1), (0, 0)]


async def test_an_edit_shows_in_the_hash_the_log_and_the_verdict(rig, tmp_path, caplog):
    caplog.set_level(logging.INFO, "warmgate")
    path, workers = tmp_path / "warmgate.yaml", f"workers: [{(await rig.stub()).url}]\n"
    path.write_text(workers)
    gateway = await rig.gateway_from(path)
    first = (await gateway.status())["config"]["hash"]
    path.write_text(workers + "colour: red")
    assert "colour: no such setting" in await health_becomes(gateway, "degraded")
    assert await gateway.metric("info", config_hash=first, version=version("warmgate")) == 1
    path.write_text(workers + "context_budget: {reserve_output: 300}\nrepairs: {sort_tools: true}")
    await health_becomes(gateway, "healthy")
    second = (await gateway.status())["config"]["hash"]
    assert await gateway.metric("info") == await gateway.metric("info", config_hash=second) == 1
    assert second != first
    changed = ["context_budget.reserve_output", "repairs.sort_tools"]
    logged = [line.fields for line in caplog.records if line.msg == "config_reloaded"]
    assert logged[-1] == {"changed": changed, "config_hash": second}


def test_a_new_secret_is_a_change_that_the_hash_does_not_reveal(monkeypatch):
    configs = []
    for value in ("the-first-key-of-this-test", "the-second-key-of-this-test"):
        monkeypatch.setenv("KEY", value)
        configs.append(Config.model_validate({"admin_key": {"env": "KEY"}}))
    assert changed_keys(*configs) == ["admin_key"]
    assert config_hash(configs[0]) == config_hash(configs[1])


def test_a_models_override_counts_even_if_it_has_the_default_value():
    shared = {"context_budget": {"mode": "off"}}
    own = {"m": {"context_budget": {"mode": "trim"}}}
    old, new = (Config.model_validate(shared | {"models": m}) for m in ({"m": {}}, own))
    assert changed_keys(old, new) == ["models.m.context_budget.mode"]


def test_the_command_prints_its_version():
    printed = subprocess.check_output([sys.executable, "-m", "gateway", "--version"], text=True)
    assert printed == f"warmgate {version('warmgate')}\n"
