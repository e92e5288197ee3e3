"""Usage and quotas on a real Valkey, and in Chromium the page and calls from other origins."""

import signal
from contextlib import closing

import pytest
from playwright.async_api import expect
from valkey import Valkey

from gateway.config.valkey import ValkeyServer
from gateway.tenants.quota import month_of, today
from gateway.usage.report import open_store
from gateway.usage.store import FORMAT_VERSION, by_tenant
from tests.gateway.diagnostics.test_recent_requests import long_chat
from tests.gateway.usage import stores
from tests.real.billed_traffic import bill_through_faults, valkey_server
from tests.real.browser import check_layouts
from tests.support.rig import CHAT, ask, until
from tests.support.stub_worker import refuse
from tests.support.tenants import secret, sent_by, tenancy

STREAM_A_CHAT = """async ([url, body]) => {
  const headers = { authorization: "Bearer red-key", "content-type": "application/json" };
  try {
    const reply = await fetch(url, { method: "POST", headers, body: JSON.stringify(body) });
    const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
    let text = "";
    for (let part; !(part = await reader.read()).done; ) text += part.value;
    return { text, headers: Object.fromEntries(reply.headers) };
  } catch (error) {
    return error.name;
  }
}"""


@pytest.fixture
def shared_state(tmp_path):
    with valkey_server(tmp_path) as (_, settings):
        yield settings


@pytest.mark.parametrize(
    "check",
    [stores.assert_a_repeated_batch_counts_once, stores.assert_any_range_is_the_sum_of_its_days],
)
def test_valkey_is_a_store_whose_keys_never_expire(shared_state, check):
    with closing(open_store(ValkeyServer(**shared_state))) as store:
        check(store)
    with Valkey.from_url(shared_state["url"]) as client:
        assert {client.ttl(key) for key in client.scan_iter()} == {-1}


async def test_the_bill_adds_up_through_a_freeze_and_a_restart(rig, tmp_path):
    expected, stored = await bill_through_faults(rig, tmp_path, requests=500, frozen_seconds=5)
    assert len(stored) == 3
    assert stored == expected


async def test_a_damaged_row_shows_on_the_page_and_stops_no_replica(rig, tmp_path, shared_state):
    table = f"warmgate:usage:v{FORMAT_VERSION}:{by_tenant(month_of(today()))}"
    settings = tenancy(tmp_path, red={}) | {"shared_state": shared_state}
    with Valkey.from_url(shared_state["url"]) as client:
        client.hset(table, "red", "0")
        gateway = await rig.gateway(await rig.stub(), **settings)
        assert (await gateway.post(ask(), headers=sent_by("red"))).status == 200
        assert table in (await gateway.status())["usage"]["problem"]
        client.hdel(table, "red")
    await gateway.until_metric("usage_store_up", 1)
    assert (await gateway.admin("/usage")).json["rows"][0]["requests"] == 1


async def test_a_quota_holds_across_replicas(rig, tmp_path, shared_state, state_folder):
    worker, settings = await rig.stub(), tenancy(tmp_path, red={"tokens_per_month": 42})
    one, other = [await rig.gateway(worker, shared_state=shared_state, **settings) for _ in "ab"]
    assert (await one.post(ask(), headers=sent_by("red"))).status == 200
    await other.until_metric("quota_utilization", 1)
    assert (await other.post(ask(), headers=sent_by("red"))).error["code"] == "insufficient_quota"
    assert not (state_folder / "usage.sqlite").exists()


async def test_while_valkey_is_frozen_a_replica_keeps_to_its_share_of_a_quota(rig, tmp_path):
    valkey, shared_state = rig.enter_context(valkey_server(tmp_path))
    worker, settings = await rig.stub(), tenancy(tmp_path, red={"tokens_per_month": 4 * 42})
    one, _ = [await rig.gateway(worker, shared_state=shared_state, **settings) for _ in "ab"]

    async def sees_both():
        return len((await one.status())["replicas"]) == 2

    async def has_left(tokens):
        models = await one.request("GET", f"{one.url}/v1/models", headers=sent_by("red"))
        return models.headers["x-ratelimit-remaining-tokens"] == str(tokens)

    await until(sees_both)
    valkey.send_signal(signal.SIGSTOP)
    for _ in range(2):
        assert (await one.post(ask(), headers=sent_by("red"))).status == 200
    await until(lambda: has_left(0))
    assert (await one.post(ask(), headers=sent_by("red"))).error["code"] == "rate_limit_exceeded"
    valkey.send_signal(signal.SIGCONT)
    await until(lambda: has_left(2 * 42))


async def test_the_page_says_if_valkey_may_evict_the_usage(rig, tmp_path):
    flags = "--maxmemory", "100mb", "--maxmemory-policy", "allkeys-lru"
    _, shared_state = rig.enter_context(valkey_server(tmp_path, *flags))
    settings = tenancy(tmp_path, red={})
    gateway = await rig.gateway(await rig.stub(), shared_state=shared_state, **settings)

    async def warns():
        return "may evict the stored usage" in str((await gateway.status())["health"])

    await until(warns)


async def test_a_page_streams_a_chat_only_from_a_listed_origin(rig, tmp_path, page):
    listed, other = await rig.stub(), await rig.stub()  # any server will do as a site
    listed.reply = other.reply = refuse(404)
    settings = tenancy(tmp_path, red={"tokens_per_day": 5000})
    gateway = await rig.gateway(*await rig.simulated(1), cors_origins=[listed.url], **settings)
    call = [gateway.url + CHAT, ask(stream=True, max_tokens=20)]
    site = await page.context.browser.new_page()
    await site.goto(f"{other.url}/version")
    assert await site.evaluate(STREAM_A_CHAT, call) == "TypeError"
    await site.evaluate(
        "([url, body]) => fetch(url, {method: 'POST', mode: 'no-cors', body: JSON.stringify(body)})"
        ".then(() => 0, () => 0)",
        call,
    )
    assert await gateway.metric("requests_total") == 0
    await site.goto(f"{listed.url}/version")
    reply = await site.evaluate(STREAM_A_CHAT, call)
    assert reply["text"].endswith("data: [DONE]\n\n")
    assert reply["headers"]["x-ratelimit-limit-tokens"] == "5000"
    assert int(reply["headers"]["x-warmgate-prompt-tokens"]) > 0


async def test_the_page_shows_the_month_and_keeps_tenants_apart(rig, tmp_path, page):
    keys = [{"name": "<b>laptop", **secret(tmp_path, "red-key")}]
    tenants = {
        "red": {"keys": keys, "tokens_per_month": 2_000_000},
        "blue": {"tokens_per_day": 900},
    }
    prices = {"input": 400, "cached_input": 40, "output": 1600}
    workers = await rig.simulated(1, window=4096)
    gateway = await rig.gateway(*workers, prices=prices, **tenancy(tmp_path, **tenants, green={}))
    for number, name in enumerate(("red", "red", "red", "green", "blue", "blue")):
        headers = {**sent_by(name), "x-session-id": "1", "x-request-id": f"r{number}"}
        await gateway.post(long_chat(f"Question {number}?"), headers=headers)
    await page.goto(gateway.admin_url)
    await expect(page.locator("#usage tbody th")).to_have_text(["blue", "red", "green"])
    await expect(page.locator("#usage tbody tr").nth(1)).to_contain_text("of 2,000,000")
    await expect(page.locator("#tenants tbody th").first).to_have_text("blue")
    await expect(page.locator("#costliest tbody tr")).to_have_count(3)
    await check_layouts(page, "usage")
    await page.locator("#costliest tr", has_text=" red ").get_by_role("link").click()
    await expect(page.locator("#conversation")).to_contain_text("of red")
    await expect(page.locator(".turns li")).to_have_count(3)
    await expect(page.locator(".turns li").first).to_contain_text("Model simulated. Key <b>laptop")
    await page.goto(f"{gateway.admin_url}/#find=1")
    await expect(page.locator("#same-id a")).to_have_text(["green/1", "red/1"])
    await check_layouts(page, "usage-conversation")
    await page.goto(f"{gateway.admin_url}/#find=r0")
    await expect(page.locator("#request")).to_contain_text("<b>laptop")
