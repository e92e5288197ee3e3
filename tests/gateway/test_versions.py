"""Workers with an older vLLM, which ignores `cache_salt` on some routes."""

import asyncio

import pytest

from gateway.config import Config
from gateway.offline.check.deployment import check_deployment
from tests.support.rig import CHAT, ask, until
from tests.support.stub_worker import refuse
from tests.support.tenants import sent_by, tenancy

MESSAGES, EMBEDDINGS, RED = "/v1/messages", "/v1/embeddings", sent_by("red")
REQUEST = ask(max_tokens=5)


async def running(rig, version):
    worker = await rig.stub()
    worker.version = version
    return worker


async def until_versions(gateway, *versions):
    async def shown():
        workers = (await gateway.status())["workers"]
        return tuple(w["version"] for w in workers if w["healthy"]) == versions

    await until(shown)


@pytest.mark.parametrize(
    ("version", "refused"),
    [
        ("0.8.5.post1", {CHAT, EMBEDDINGS, MESSAGES}),
        ("0.15.0", {EMBEDDINGS, MESSAGES}),
        ("0.28.1", {MESSAGES}),
        (None, {MESSAGES}),
        ("0.1.dev1+g0123abc", {MESSAGES}),
        ("<b>new</b>", {MESSAGES}),
        ("0.29.0rc2.dev7+g0123abc.cu130", set()),
        ("0.100.0", set()),
        ("1.0.0", set()),
    ],
)
async def test_a_tenant_is_refused_where_its_salt_would_be_ignored(rig, tmp_path, version, refused):
    worker = await running(rig, version)
    gateway = await rig.gateway(worker, **tenancy(tmp_path, red={}))
    paths = {CHAT, EMBEDDINGS, MESSAGES, "/detokenize"}
    for path in paths:
        reply = await gateway.post(REQUEST, path, RED)
        assert reply.status == (503 if path in refused else 200)
        if path in refused:
            assert f"keep caches apart on {path}. That takes vLLM 0." in reply.error["message"]
    assert {received.path for received in worker.received} == paths - refused


async def test_without_tenants_only_a_clients_own_salt_needs_a_new_worker(rig):
    gateway = await rig.gateway(await running(rig, "0.26.0"))
    assert (await gateway.post(REQUEST, MESSAGES)).status == 200
    assert (await gateway.post(REQUEST | {"cache_salt": "mine"}, MESSAGES)).status == 503


async def test_in_a_mixed_pool_no_attempt_goes_to_the_old_worker(rig, tmp_path):
    old, new = await running(rig, "0.26.0"), await running(rig, "0.29.0")
    gateway = await rig.gateway(old, new, **tenancy(tmp_path, red={}))
    await until_versions(gateway, "0.26.0", "0.29.0")
    posts = (gateway.post(ask(str(n), max_tokens=5), MESSAGES, RED) for n in range(20))
    assert {reply.status for reply in await asyncio.gather(*posts)} == {200}
    new.reply = refuse(500)
    assert (await gateway.post(REQUEST, MESSAGES, RED)).status == 500
    assert old.received == []
    assert (await gateway.post(REQUEST, CHAT, RED)).status == 200


async def test_a_version_outlasts_a_failed_read_and_not_a_restart(rig, tmp_path):
    worker = await running(rig, "0.35.0")
    gateway = await rig.gateway(worker, **tenancy(tmp_path, red={}))
    worker.version = None
    worker.cards.append({"id": "adapter", "parent": "stub"})  # it is read just before the version

    async def listed():
        return (await gateway.post(REQUEST | {"model": "adapter"}, MESSAGES, RED)).status == 200

    await until(listed)
    worker.health = 503
    await until_versions(gateway)
    worker.health = 200
    await until_versions(gateway, None)
    assert (await gateway.post(REQUEST, MESSAGES, RED)).status == 503
    worker.version = "0.32.0"
    await until_versions(gateway, "0.32.0")
    assert (await gateway.post(REQUEST, MESSAGES, RED)).status == 200


@pytest.mark.parametrize(
    ("version", "level", "opening", "lacks"),
    [
        ("0.35.0", "ok", "runs vLLM 0.35.0", 0),
        ("0.32.0", "ok", "runs vLLM 0.32.0, which lacks routing Responses", 1),
        ("0.26.0", "warning", "runs vLLM 0.26.0. It gets no request whose cache_salt", 3),
        ("0.23.0", "warning", "runs vLLM 0.23.0, and the oldest supported is 0.26.", 5),
        (None, "warning", "names no release at /version, so it counts as vLLM 0.26.", 3),
    ],
)
async def test_check_the_status_and_the_log_say_what_a_worker_lacks(
    rig, caplog, version, level, opening, lacks
):
    worker = await running(rig, version)
    (shown,) = (await (await rig.gateway(worker)).status())["workers"]
    assert (shown["version"], len(shown["lacks"])) == (version, lacks)
    reports = check_deployment(Config(workers=[worker.url]), rig.tokenizers)
    findings = {subject: found async for subject, found in reports}[worker.url]
    (finding,) = (finding for finding in findings if finding.text.startswith(opening))
    assert finding.level == level
    assert all(feature in finding.text for feature in shown["lacks"])
    assert caplog.text.count("worker_outdated") == (level == "warning")


async def test_an_old_prefiller_is_passed_over(rig, tmp_path):
    decoder, prefiller = await running(rig, "0.35.0"), await running(rig, "0.26.0")
    settings = tenancy(tmp_path, red={}) | {"prefill_workers": [prefiller.url], "split": "always"}
    gateway = await rig.gateway(decoder, **settings)
    await until_versions(gateway, "0.35.0", "0.26.0")
    for path in (MESSAGES, CHAT):
        assert (await gateway.post(REQUEST, path, RED)).status == 200
    assert [received.path for received in prefiller.received] == [CHAT]
