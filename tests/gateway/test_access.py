"""What a tenant may use, and what an edit of the config cannot undo."""

import asyncio
from collections import Counter

import pytest

from gateway.config import Config
from gateway.offline.check.deployment import check_deployment
from gateway.tenants.tenant import TokenBucket
from tests.gateway.test_overload import gated
from tests.gateway.test_reload import publish
from tests.support.rig import ask, until
from tests.support.tenants import secret, sent_by, tenancy

EMBEDDINGS = "/v1/embeddings"
SMALL = {"context_budget": {"window": 1000, "reserve_output": 100}}


async def listed(gateway, name):
    reply = await gateway.request("GET", f"{gateway.url}/v1/models", headers=sent_by(name))
    return {card["id"]: card["max_model_len"] for card in reply.json["data"]}


@pytest.mark.parametrize(
    "lost", [("tenants",), ("admin_key",), ("tenants", "salt_secret", "admin_key")], ids=str
)
async def test_a_config_that_was_cut_short_leaves_the_keys_in_force(rig, tmp_path, caplog, lost):
    settings = {"workers": [(await rig.stub()).url], **tenancy(tmp_path, red={})}
    settings["admin_key"] = secret(tmp_path, "admin-key")
    gateway = await rig.gateway_from(publish(tmp_path, "1", **settings))
    publish(tmp_path, "2", **{key: settings[key] for key in settings.keys() - lost})
    await gateway.until_metric("config_valid", 0)
    assert f"removing {' and '.join(lost)} needs a restart" in caplog.text
    assert (await gateway.post(ask())).status == 401
    assert (await gateway.admin("/status")).status == 401
    assert (await gateway.post(ask(), headers=sent_by("red"))).status == 200


async def test_a_tenant_can_be_held_to_its_window_and_is_shown_it(rig, tmp_path, caplog):
    worker = await rig.stub()
    observed = {"context_budget": SMALL["context_budget"] | {"mode": "observe"}}
    held = SMALL | {"allow_mode_header": False}
    settings = tenancy(tmp_path, held=held, loose=SMALL, observed=observed, plain={})
    gateway = await rig.gateway(worker, **settings)
    long, off = ask("word " * 1500), {"x-warmgate-mode": "off"}
    refused = await gateway.post(long, headers=sent_by("held") | off)
    assert (refused.status, refused.error["param"]) == (400, "x-warmgate-mode")
    assert (await gateway.post(long, headers=sent_by("loose") | off)).status == 200
    warnings = [r.fields["problem"] for r in caplog.records if r.msg == "tenant_warning"]
    checked = {name: found async for name, found in check_deployment(Config(**settings), None)}
    assert [finding.text for finding in checked["tenants"]] == warnings
    assert warnings == [
        "The tenant loose can pass its window of 1000 tokens with x-warmgate-mode. "
        "Set its allow_mode_header: false.",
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
