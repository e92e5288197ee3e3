"""Who may ask, what they may spend, and that they learn nothing of each other."""

import logging

import pytest
from pydantic import ValidationError

from gateway.config import Config
from tests.support.rig import CHAT, ask
from tests.support.stub_worker import USAGE, answer, event, hang, open_stream, refuse
from tests.support.tenants import secret, sent_by, tenancy

LONG = "A prompt of several blocks. " * 80


async def test_every_route_needs_a_known_key_in_either_header(rig, tmp_path):
    worker = await rig.stub()
    gateway = await rig.gateway(worker, **tenancy(tmp_path, red={}))
    for headers in ({}, sent_by("blue"), {"x-api-key": ""}, {"Authorization": "Bearer"}):
        for path in ("/v1/chat/completions", "/v1/completions", "/v1/budget"):
            assert (await gateway.post(ask(), path, headers)).error["code"] == "invalid_api_key"
        models = await gateway.request("GET", gateway.url + "/v1/models", headers=headers)
        assert models.status == 401
    assert not worker.received
    for headers in (sent_by("red"), {"x-api-key": "red-key"}):
        assert (await gateway.post(ask(), headers=headers)).status == 200
    assert not any("red-key" in str(request.headers) for request in worker.received)


async def test_tenants_hit_their_own_cache_and_no_others(rig, tmp_path):
    workers = await rig.simulated(1)
    gateway = await rig.gateway(*workers, **tenancy(tmp_path, red={}, blue={}))

    async def cached(name):
        reply = await gateway.post(
            ask(LONG, cache_salt="same", max_tokens=1), headers=sent_by(name)
        )
        return reply.json["usage"]["prompt_tokens_details"]["cached_tokens"]

    assert [await cached("red"), await cached("blue")] == [0, 0]
    assert await gateway.metric("predicted_cached_tokens_total") == 0
    assert min(await cached("red"), await cached("blue")) > 400


async def test_a_client_cannot_choose_its_salt_or_its_priority(rig, tmp_path):
    worker = await rig.stub()
    settings = tenancy(tmp_path, red={"priority": 5}, blue={})
    gateway, replica = await rig.gateway(worker, **settings), await rig.gateway(worker, **settings)
    await gateway.post(ask(), headers=sent_by("red"))
    await replica.post(ask(), headers=sent_by("red"))
    stolen = worker.received[0].body["cache_salt"]
    await gateway.post(ask(cache_salt=stolen, priority=-100), headers=sent_by("blue"))
    first, second, third = (request.body for request in worker.received)
    assert first["cache_salt"] == second["cache_salt"] != third["cache_salt"]
    assert (first["priority"], third["priority"]) == (-4, 0)


async def test_a_proxy_names_tenants_and_only_listed_ones_become_labels(rig, tmp_path):
    worker = await rig.stub()
    settings = {"tenant_header": "x-team", "salt_secret": secret(tmp_path, "pepper")}
    gateway = await rig.gateway(worker, tenants={"red": {}}, **settings)
    for team in ("red", "green", "grey"):
        await gateway.post(ask(), headers={"X-Team": team})
    assert (await gateway.post(ask())).status == 401
    assert len({request.body["cache_salt"] for request in worker.received}) == 3
    assert await gateway.metric("tenant_requests_total", tenant="red", status=200) == 1
    assert await gateway.metric("tenant_requests_total", tenant="(unlisted)") == 2
    for kind, tokens in {"prompt": 40, "cached": 16, "output": 2}.items():
        assert await gateway.metric("tenant_tokens_total", tenant="red", kind=kind) == tokens


async def test_a_budget_profile_overlays_the_models(rig, tmp_path):
    settings = tenancy(tmp_path, red={"context_budget": {"window": 1000}}, blue={})
    gateway = await rig.gateway(await rig.stub(), context_budget={"reserve_output": 48}, **settings)
    reports = [await gateway.post(ask(), "/v1/budget", sent_by(name)) for name in ("red", "blue")]
    assert [report.json["budget"] for report in reports] == [952, 2000]


async def test_a_rate_limit_counts_served_tokens_of_one_tenant(rig, tmp_path):
    worker = await rig.stub()
    limit = {"tokens_per_minute": USAGE["prompt_tokens"] // 2}
    gateway = await rig.gateway(worker, **tenancy(tmp_path, red=limit, blue=limit))
    worker.reply = refuse(400)
    assert (await gateway.post(ask(LONG), headers=sent_by("red"))).status == 400
    worker.reply = answer
    assert (await gateway.post(ask(), headers=sent_by("red"))).status == 200
    refused = await gateway.post(ask(), headers=sent_by("red"))
    assert (refused.status, refused.error["code"]) == (429, "rate_limit_exceeded")
    assert 0 < int(refused.headers["Retry-After"]) <= 66
    assert (await gateway.post(ask(), headers=sent_by("blue"))).status == 200


async def test_the_workers_key_goes_on_every_call_and_no_secret_is_shown(rig, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    worker = await rig.stub(key="worker-key")
    keys = {name: secret(tmp_path, name.replace("_", "-")) for name in ("worker_key", "admin_key")}
    gateway = await rig.gateway(worker, **keys, **tenancy(tmp_path, red={}))
    assert (await gateway.post(ask("private words"), headers=sent_by("red"))).status == 200
    await gateway.post(ask("private words"), headers=sent_by("wrong"))
    status = await gateway.admin("/status", headers=sent_by("admin"))
    shown = caplog.text + status.raw.decode() + (await gateway.admin("/metrics")).raw.decode()
    assert status.json["ready"]
    for word in ("worker-key", "admin-key", "red-key", "wrong-key", "pepper", "private words"):
        assert word not in shown


async def test_the_admin_key_guards_status_and_cordons_but_not_probes(rig, tmp_path):
    worker = await rig.stub()
    gateway = await rig.gateway(worker, admin_key=secret(tmp_path, "admin-key"))
    cordon = f"{gateway.admin_url}/workers/cordon"
    assert (await gateway.request("POST", cordon, json={"url": worker.url})).status == 401
    paths = ("/status", "/healthz", "/readyz", "/metrics")
    assert [(await gateway.admin(path)).status for path in paths] == [401, 200, 200, 200]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"salt_secret": None}, "need a salt_secret"),
        ({"salt_secret": "pepper"}, "a secret is given as"),
        ({"salt_secret": {"env": "WARMGATE_UNSET"}}, "WARMGATE_UNSET is not set"),
        ({"allow_anonymous": True}, "cannot stand beside tenants"),
        ({"tenants": {name: {"keys": [{"env": "KEY"}]} for name in "ab"}}, "the same key"),
    ],
)
def test_a_config_that_would_mix_tenants_up_is_refused(tmp_path, monkeypatch, change, cause):
    monkeypatch.setenv("KEY", "shared")
    with pytest.raises(ValidationError, match=cause):
        Config.model_validate(tenancy(tmp_path, red={}) | change)


async def test_a_media_uuid_is_the_tenants_own_on_every_route(rig, tmp_path):
    worker = await rig.stub()
    gateway = await rig.gateway(worker, **tenancy(tmp_path, red={}, blue={}))
    image = {"type": "image_url", "image_url": {"url": "data:,"}, "uuid": "page-1"}
    for name, path in (("red", CHAT), ("red", "/v1/embeddings"), ("blue", CHAT)):
        assert (await gateway.post(ask([image]), path, sent_by(name))).status == 200
    red, again, blue = (r.body["messages"][0]["content"][0]["uuid"] for r in worker.received)
    assert red == again
    assert len({red, blue, "page-1"}) == 3


async def test_a_stream_that_is_abandoned_pays_for_its_output(rig, tmp_path):
    async def reply(request):
        stream = await open_stream(request)
        start = {"type": "message_start", "message": {"usage": {"input_tokens": 9}}}
        await stream.write(event(start) + 20 * event({"type": "content_block_delta"}))
        await hang(request)

    worker = await rig.stub()
    worker.reply = reply
    gateway = await rig.gateway(worker, **tenancy(tmp_path, red={}))
    async with gateway.open(ask(stream=True), "/v1/messages", sent_by("red")) as stream:
        await stream.content.readany()
    await gateway.until_metric("tenant_tokens_total", 21, kind="output")
