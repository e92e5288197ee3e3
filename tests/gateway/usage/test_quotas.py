"""Quotas for a day and a month, and the headers that tell what is left."""

import asyncio
import time
from datetime import UTC, datetime

import anthropic
import openai
import pytest
import yaml

from tests.support.rig import Rig, ask, until
from tests.support.stub_worker import answer, hang, refuse
from tests.support.tenants import sent_by, tenancy

RED = sent_by("red")
TOKENS = 42  # of each of the scripted worker's replies


@pytest.fixture(autouse=True)
def set_clock(monkeypatch):
    """Stops the wall clock, so that no test meets midnight by chance."""

    def set_to(*moment):
        monkeypatch.setattr(time, "time", datetime(*moment, tzinfo=UTC).timestamp)

    set_to(2028, 2, 27, 22, 30)
    return set_to


async def status(gateway, name="red"):
    return (await gateway.post(ask(), headers=sent_by(name))).status


async def test_a_quota_refuses_until_it_renews(rig, tmp_path, set_clock):
    quotas = {"tokens_per_day": TOKENS + 1, "tokens_per_month": 4 * TOKENS}
    gateway = await rig.gateway(await rig.stub(), **tenancy(tmp_path, red=quotas, blue={}))
    for period, renewal, seconds, then in (
        ("day", "2028-02-28 00:00", 5400, (2028, 2, 28)),
        ("month", "2028-03-01 00:00", 2 * 86400, (2028, 3, 1)),
    ):
        assert [await status(gateway), await status(gateway)] == [200, 200]
        refused = await gateway.post(ask(), headers=RED)
        assert (refused.status, refused.error["code"]) == (429, "insufficient_quota")
        assert f"tokens_per_{period}" in refused.error["message"]
        assert renewal in refused.error["message"]
        assert refused.headers["Retry-After"] == str(seconds)
        assert await gateway.metric("quota_utilization", tenant="red", period=period) >= 1
        assert await status(gateway, "blue") == 200
        set_clock(*then)
    assert await status(gateway) == 200
    days = {"from": "2028-02-28", "to": "2028-03-01"}
    rows = (await gateway.admin("/usage", params=days)).json["rows"]
    assert {row["tenant"]: row["requests"] for row in rows} == {"blue": 1, "red": 3}


async def test_a_quota_holds_across_restarts_and_gateways(rig, tmp_path):
    worker, settings = await rig.stub(), tenancy(tmp_path, red={"tokens_per_month": TOKENS})
    other = await rig.gateway(worker, **settings)
    async with Rig(rig.tokenizers) as first:
        assert await status(await first.gateway(worker, **settings)) == 200
    assert await status(await rig.gateway(worker, **settings)) == 429
    await other.until_metric("quota_utilization", 1)
    assert await status(other) == 429


async def test_a_quota_set_by_an_edit_counts_what_was_used_before(rig, tmp_path):
    worker, path = await rig.stub(), tmp_path / "warmgate.yaml"

    def write(**quota):
        path.write_text(yaml.safe_dump({"workers": [worker.url], **tenancy(tmp_path, red=quota)}))

    write()
    gateway = await rig.gateway_from(path)
    assert await status(gateway) == 200
    write(tokens_per_day=TOKENS)
    await gateway.until_metric("quota_utilization", 1)
    assert await status(gateway) == 429


async def test_open_requests_hold_their_prompts_until_they_end(rig, tmp_path):
    async def refuse_later(request):
        await release.wait()
        return await refuse(400)(request)

    worker, release = await rig.stub(), asyncio.Event()
    worker.reply = refuse_later
    gateway = await rig.gateway(worker, **tenancy(tmp_path, red={"tokens_per_day": 100}))
    first = asyncio.create_task(gateway.post(ask("word " * 200), headers=RED))
    await until(lambda: worker.received)
    refused = await gateway.post(ask(), headers=RED)
    assert (refused.error["code"], refused.headers["Retry-After"]) == ("rate_limit_exceeded", "1")
    release.set()
    assert (await first).status == 400
    models = await gateway.request("GET", f"{gateway.url}/v1/models", headers=RED)
    assert models.headers["x-ratelimit-remaining-tokens"] == "100"


async def test_a_client_that_leaves_before_the_reply_pays_for_its_prompt(rig, tmp_path):
    worker = await rig.stub()
    worker.reply = hang
    gateway = await rig.gateway(worker, **tenancy(tmp_path, red={"tokens_per_day": 100}))
    leaving = asyncio.create_task(gateway.post(ask("word " * 200), headers=RED))
    await until(lambda: worker.received)
    leaving.cancel()
    await gateway.until_metric("requests_total", 1, status=499)
    worker.reply = answer
    assert (await gateway.post(ask(), headers=RED)).error["code"] == "insufficient_quota"


async def test_the_sdks_raise_at_once_on_a_spent_quota(rig, tmp_path, set_clock):
    set_clock(2028, 2, 27, 23, 59, 58)  # they would wait for so short a Retry-After
    gateway = await rig.gateway(await rig.stub(), **tenancy(tmp_path, red={"tokens_per_day": 1}))
    assert await status(gateway) == 200
    async with openai.AsyncOpenAI(base_url=f"{gateway.url}/v1", api_key="red-key") as client:
        with pytest.raises(openai.RateLimitError, match="tokens_per_day"):
            await client.chat.completions.create(model="stub", **ask())
    async with anthropic.AsyncAnthropic(base_url=gateway.url, api_key="red-key") as client:
        with pytest.raises(anthropic.RateLimitError, match="tokens_per_day") as raised:
            await client.messages.create(model="stub", max_tokens=5, **ask())
    assert await gateway.metric("requests_total", status=429) == 2
    headers = raised.value.response.headers
    told = [headers[f"anthropic-ratelimit-tokens-{k}"] for k in ("limit", "remaining", "reset")]
    assert told == ["1", "0", "2028-02-28T00:00:00Z"]


@pytest.mark.parametrize("stream", [False, True])
async def test_the_headers_describe_the_limit_with_the_least_left(rig, tmp_path, stream):
    tenants = {
        "red": {"tokens_per_minute": 10**6, "tokens_per_day": 1000, "tokens_per_month": 5000},
        "blue": {"tokens_per_minute": 60, "tokens_per_day": 1000},
        "green": {},
    }
    gateway = await rig.gateway(await rig.stub(), **tenancy(tmp_path, **tenants))
    await status(gateway)
    red, blue, green = [
        (await gateway.post(ask(stream=stream), headers=sent_by(name))).headers for name in tenants
    ]
    left = 1000 - TOKENS - int(red["x-warmgate-prompt-tokens"])
    told = [red[f"x-ratelimit-{kind}-tokens"] for kind in ("limit", "remaining", "reset")]
    assert told == ["1000", str(left), "1h30m0s"]
    assert blue["x-ratelimit-limit-tokens"] == "60"
    assert "x-ratelimit-limit-tokens" not in green
