"""What a tenant may use, and what an edit of the config cannot undo."""

import asyncio
import ssl
from collections import Counter

import pytest
import trustme

from gateway.config import Config
from gateway.config.summary_store import StoreConfig
from gateway.offline.check.deployment import check_deployment
from gateway.summaries.store import StoreError
from gateway.summaries.valkey import ValkeyStore
from gateway.tenants.tenant import TokenBucket
from tests.gateway.test_overload import gated
from tests.gateway.test_reload import publish
from tests.support.rig import CHAT, ask, until
from tests.support.tenants import secret, sent_by, tenancy

EMBEDDINGS = "/v1/embeddings"
DRY_RUNS = ("/v1/budget", "/v1/messages/count_tokens")
SMALL = {"context_budget": {"window": 1000, "reserve_output": 100}}


async def listed(gateway, name):
    reply = await gateway.request("GET", f"{gateway.url}/v1/models", headers=sent_by(name))
    return {card["id"]: card["max_model_len"] for card in reply.json["data"]}


@pytest.mark.parametrize(
    "lost", [("tenants",), ("admin_key",), ("tenants", "salt_secret", "admin_key")], ids=str
)
async def test_a_config_that_was_cut_short_opens_nothing(rig, tmp_path, caplog, lost):
    settings = {"workers": [(await rig.stub()).url], **tenancy(tmp_path, red={})}
    settings["admin_key"] = secret(tmp_path, "admin-key")
    gateway = await rig.gateway_from(publish(tmp_path, "1", **settings))
    publish(tmp_path, "2", **{key: settings[key] for key in settings.keys() - lost})
    await gateway.until_metric("config_valid", 0)
    assert f"removing {' and '.join(lost)} needs a restart" in caplog.text
    assert (await gateway.post(ask())).status == 401
    assert (await gateway.admin("/status")).status == 401
    red = await gateway.post(ask(), headers=sent_by("red"))
    admin = await gateway.admin("/status", headers=sent_by("admin"))
    assert red.status == (401 if "tenants" in lost else 200)
    assert admin.status == (401 if "admin_key" in lost else 200)


async def test_a_tenant_is_held_to_its_window_and_is_shown_it(rig, tmp_path, caplog):
    worker = await rig.stub()
    observed = {"context_budget": SMALL["context_budget"] | {"mode": "observe"}}
    loose = SMALL | {"allow_mode_header": True}
    settings = tenancy(tmp_path, held=SMALL, loose=loose, observed=observed, plain={})
    gateway = await rig.gateway(worker, **settings)
    long, off = ask("word " * 1500), {"x-warmgate-mode": "off"}
    refused = await gateway.post(long, headers=sent_by("held") | off)
    assert (refused.status, refused.error["param"]) == (400, "x-warmgate-mode")
    assert (await gateway.post(long, headers=sent_by("loose") | off)).status == 200
    warnings = [r.fields["problem"] for r in caplog.records if r.msg == "tenant_warning"]
    checked = {name: found async for name, found in check_deployment(Config(**settings), None)}
    assert [finding.text for finding in checked["tenants"]] == warnings
    assert warnings == [
        "The tenant observed can pass its window of 1000 tokens, since its mode is observe.",
    ]
    assert await listed(gateway, "held") == {"stub": 1000}
    assert await listed(gateway, "plain") == {"stub": 2048}


async def test_a_tenant_uses_and_sees_only_its_models(rig, tmp_path):
    small, large = await rig.stub(model="small"), await rig.stub(model="large")
    small.cards.append({"id": "tuned", "parent": "small"})
    settings = tenancy(tmp_path, red={"models": ["cheap"]}, blue={})
    gateway = await rig.gateway(
        small, large, aliases={"cheap": "small", "best": "large"}, **settings
    )
    for path in ("/v1/chat/completions", "/v1/messages", "/v1/budget", EMBEDDINGS):
        for name in ("large", "best", "tuned", "none"):
            reply = await gateway.post(ask(model=name), path, sent_by("red"))
            assert reply.status == 404
            assert (
                reply.error["message"] == f"The model '{name}' does not exist. Served here: small."
            )
    assert small.received == large.received == []
    for request in (ask(model="small"), ask(model="cheap"), ask()):
        assert (await gateway.post(request, headers=sent_by("red"))).status == 200
    assert (await listed(gateway, "red")).keys() == {"cheap", "small"}
    assert len(await listed(gateway, "blue")) == 5


@pytest.mark.parametrize("given", ["word " * 3000, [7] * 3000], ids=["text", "ids"])
async def test_uncounted_requests_are_charged_before_they_are_served(rig, tmp_path, given):
    worker, gate = await gated(rig)
    gateway = await rig.gateway(worker, **tenancy(tmp_path, red={"tokens_per_minute": 1000}))
    posts = (gateway.post({"input": given}, EMBEDDINGS, sent_by("red")) for _ in range(100))
    replies = asyncio.gather(*posts)
    await gateway.until_metric("requests_total", 99, status=429)
    gate.release()
    assert Counter(reply.status for reply in await replies) == {200: 1, 429: 99}
    gate.release()  # the worker reported 42 tokens, which replace the estimate
    assert (await gateway.post(ask(), headers=sent_by("red"))).status == 200


async def test_an_inline_image_is_not_charged_by_its_size(rig, tmp_path):
    worker, gate = await gated(rig)
    gateway = await rig.gateway(worker, **tenancy(tmp_path, red={"tokens_per_minute": 5000}))
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 10**5}}
    replies = asyncio.gather(
        *(gateway.post(ask([image]), EMBEDDINGS, sent_by("red")) for _ in "ab")
    )
    await until(lambda: worker.open_requests == 2)
    for _ in "ab":
        gate.release()
    assert [reply.status for reply in await replies] == [200, 200]


async def test_a_tenant_in_debt_stays_in_debt_when_its_limit_is_edited(rig, tmp_path):
    workers = await rig.simulated(1)

    def edit(version, limit):
        settings = tenancy(tmp_path, red={"tokens_per_minute": limit}, **{version: {}})
        return publish(tmp_path, version, workers=workers, **settings)

    async def applied():
        return (await gateway.post(ask(max_tokens=1), headers=sent_by("second"))).status == 200

    gateway, request = await rig.gateway_from(edit("first", 100)), ask("word " * 900, max_tokens=1)
    assert (await gateway.post(request, headers=sent_by("red"))).status == 200
    edit("second", 50)
    await until(applied)
    refused = await gateway.post(request, headers=sent_by("red"))
    assert refused.status == 429
    assert "limit of 50 tokens" in refused.error["message"]


@pytest.mark.parametrize(
    ("spent", "limit", "wait_seconds"), [(3000, 500, 240), (3000, 2000, 60), (900, 10, 0)]
)
def test_a_new_limit_pays_off_the_same_debt_at_its_own_rate(spent, limit, wait_seconds):
    bucket = TokenBucket(1000)
    bucket.spend(spent, 0)
    bucket.set_limit(limit, 0)
    assert bucket.wait_seconds(0) == wait_seconds


@pytest.mark.parametrize(
    ("shared", "own", "allowed"),
    [
        ({}, {}, {"reject", "observe", "off"}),
        ({}, SMALL, {"reject"}),
        (SMALL, {}, {"reject"}),
        ({"models": {"stub": SMALL}}, {}, {"reject"}),
        ({"allow_mode_header": True}, SMALL, {"reject", "observe", "off"}),
        ({"allow_mode_header": True}, {"allow_mode_header": False}, set()),
    ],
)
async def test_passing_a_window_takes_a_line_in_the_config(rig, tmp_path, shared, own, allowed):
    gateway = await rig.gateway(await rig.stub(), **shared, **tenancy(tmp_path, red=own))
    for mode in ("reject", "observe", "off"):
        reply = await gateway.post(ask(), headers=sent_by("red") | {"x-warmgate-mode": mode})
        assert reply.status == (200 if mode in allowed else 400), mode


async def test_a_tenant_that_names_no_model_gets_its_own_adapter(rig, tmp_path):
    worker = await rig.stub()
    worker.cards.append({"id": "tuned", "parent": "stub"})
    gateway = await rig.gateway(worker, **tenancy(tmp_path, red={"models": ["tuned"]}))
    bodies = {
        CHAT: ask(),
        "/v1/messages": ask(max_tokens=1),
        "/v1/completions": {"prompt": "a"},
        "/v1/responses": {"input": "a"},
        EMBEDDINGS: {"input": "a"},
    }
    for path, body in bodies.items():
        for unnamed in ({}, {"model": None}, {"model": ""}):
            await gateway.post(body | unnamed, path, sent_by("red"))
    assert [request.body.get("model") for request in worker.received] == ["tuned"] * 15


@pytest.mark.parametrize("name", ["kv_transfer_params", "ec_transfer_params"])
async def test_a_client_cannot_aim_a_worker_at_an_address(rig, name):
    worker = await rig.stub()
    gateway, aimed = await rig.gateway(worker), {name: {"remote_host": "127.0.0.1"}}
    for path in (CHAT, "/v1/completions", "/v1/messages", "/v1/responses", EMBEDDINGS):
        for fields in (aimed, {"vllm_xargs": aimed}):
            reply = await gateway.post(ask(prompt="a", input="a", max_tokens=1, **fields), path)
            assert reply.status == 400
            assert f"{name} is not allowed" in reply.error["message"]
    assert not worker.received
    assert (await gateway.post(ask(**{name: None}))).status == 200


async def test_the_routes_that_the_gateway_answers_are_logged(rig, tmp_path, caplog):
    caplog.set_level("INFO")
    gateway = await rig.gateway(await rig.stub(), **tenancy(tmp_path, red={}))
    expected = []
    for path in ("/v1/models", *DRY_RUNS, "/v1/responses/compact"):
        method, served = "GET" if "models" in path else "POST", 400 if "compact" in path else 200
        for name, status, tenant in (("wrong", 401, None), ("red", served, "red")):
            url = gateway.url + path
            reply = await gateway.request(method, url, json=ask(), headers=sent_by(name))
            expected.append((path, status, tenant, reply.headers["x-request-id"]))
    lines = [record.fields for record in caplog.records if record.msg == "request"]
    assert [(f["route"], f["status"], f.get("tenant"), f["request_id"]) for f in lines] == expected


@pytest.mark.parametrize("path", DRY_RUNS)
async def test_counting_is_charged_to_the_tenants_rate(rig, tmp_path, path):
    settings = tenancy(tmp_path, red={"tokens_per_minute": 100})
    gateway = await rig.gateway(await rig.stub(), **settings)
    posts = (gateway.post(ask("word " * 1000), path, sent_by("red")) for _ in range(5))
    assert Counter(reply.status for reply in await asyncio.gather(*posts)) == {200: 1, 429: 4}
    assert (await gateway.post(ask(), headers=sent_by("red"))).status == 429


@pytest.mark.parametrize("scheme", ["valkeys", "rediss"])
@pytest.mark.parametrize(("named", "is_sent"), [("127.0.0.1", True), ("other.example", False)])
async def test_the_stores_password_goes_only_to_the_host_of_its_url(
    tmp_path, monkeypatch, scheme, named, is_sent
):
    authority, context, heard = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), []
    authority.issue_cert(named).configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))

    async def listen(reader, writer):
        heard.append(await reader.read(4096))
        writer.transport.abort()

    async with await asyncio.start_server(listen, "127.0.0.1", 0, ssl=context) as server:
        url = f"{scheme}://127.0.0.1:{server.sockets[0].getsockname()[1]}/0"
        store = ValkeyStore(StoreConfig(url=url, password=secret(tmp_path, "hunter2")))
        with pytest.raises(StoreError):
            await asyncio.to_thread(store.read, ["a"])
        store.close()
    assert (b"hunter2" in b"".join(heard)) == is_sent
