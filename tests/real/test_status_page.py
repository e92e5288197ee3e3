"""The status page, in Chromium."""

import asyncio
import os
import re
from itertools import chain

from playwright.async_api import expect

from gateway.dashboard import live
from tests.gateway.diagnostics.test_recent_requests import long_chat
from tests.gateway.diagnostics.traffic import one_call, scripts, send, with_clock
from tests.gateway.test_worker_faults import sleep_state
from tests.real.browser import check_layouts
from tests.support.rig import ask
from tests.support.stub_worker import hang
from tests.support.tenants import sent_by, tenancy

SCRIPT = "<script>window.hacked=1</script>"


def figure(page, label):
    return page.locator(".figure", has_text=label).locator("b")


async def find(page, some_id):
    await page.get_by_role("searchbox").fill(some_id)
    await page.keyboard.press("Enter")


async def test_without_traffic_the_page_says_where_to_point_a_client(rig, page):
    client = await rig.gateway(*await rig.simulated(2))
    await page.goto(client.admin_url)
    await expect(page.get_by_role("status")).to_have_text("Healthy")
    await expect(page.locator("#health")).to_contain_text("Ready")
    await expect(page.locator("#start")).to_contain_text(f"OPENAI_BASE_URL={client.url}/v1")
    await expect(page.get_by_role("img")).to_have_count(0)
    await check_layouts(page, "idle")


async def test_the_page_follows_the_traffic(rig, page):
    client = await rig.gateway(*await rig.simulated(3, window=4096))
    await page.goto(client.admin_url)
    await expect(page.locator(".workers tbody tr")).to_have_count(3)
    status = await send(client, chain(*scripts(2, turns=12), with_clock(scripts(seed=1)[0])))
    rate = status["hit_rate"]["tokens"]["confirmed"]
    await expect(page.locator(".headline small").first).to_contain_text(f"{rate:.1%}")
    await expect(page.locator(".advice")).to_contain_text("line 2 of the system prompt")
    await expect(page.locator(".advice pre").first).to_contain_text("move_system_lines")
    for chart, lines in (("Hit rate", 1), ("Budget pool", 4), ("KV cache", 2)):
        await expect(page.get_by_role("img", name=chart).locator("path")).to_have_count(1 + lines)
    results = status["recent"]["pools"]["tool_results"]
    await expect(page.locator(".pools tr", has_text="tool_results").locator("td")).to_have_text(
        [f"{results['mean_tokens']:,.0f}", f"{status['pool_utilization']['tool_results']:.1%}"]
    )
    cut = status["cuts"]["clear_tool_results"]
    await expect(page.locator(".cuts tr", has_text="clear_tool").locator("td")).to_have_text(
        [f"{cut['requests']:,}", f"{cut['saved_tokens']:,}"]
    )
    await expect(page.locator("#costliest tbody tr").first).to_be_visible()
    await check_layouts(page, "status")
    await page.context.set_offline(True)
    await expect(page.get_by_role("status")).to_contain_text("does not answer")
    await expect(page.locator("main")).to_have_css("filter", "grayscale(1)")
    await page.context.set_offline(False)
    await expect(page.get_by_role("status")).to_have_text("Healthy")


async def test_the_headline_is_the_present_hit_rate(rig, page, monkeypatch):
    monkeypatch.setattr("gateway.dashboard.window._BUCKET_SECONDS", 1)
    monkeypatch.setattr(live, "HEADLINE_SECONDS", 5)
    client = await rig.gateway(*await rig.simulated(1))
    await send(client, scripts(turns=12)[0])
    await page.goto(client.admin_url)
    await expect(figure(page, "Hit rate")).to_have_text("–")
    misses = asyncio.create_task(miss_always(client))
    await expect(figure(page, "Hit rate")).to_have_text("0.0%")
    await expect(page.locator(".headline small").first).to_have_text(re.compile(r"^[5-9]\d"))
    misses.cancel()


async def miss_always(client):
    for number in range(1000):
        await client.post(ask(cache_salt=str(number)))
        await asyncio.sleep(1)


async def test_dead_workers_and_failures_come_first(rig, page):
    workers = [await rig.stub(), await rig.stub()]
    client = await rig.gateway(*workers)
    await send(client, [ask(f"{number} " + "word " * 500) for number in range(4)])
    await page.goto(client.admin_url)
    cached = page.locator(".workers [data-label=Cached]")
    await expect(cached.filter(has_text=re.compile("[1-9]")).first).to_be_visible()
    for worker in workers:
        await worker.stop()
    await expect(page.get_by_role("status")).to_have_text("Down")
    for _ in range(40):
        await client.post(ask())
    await client.post(b"{")
    first = page.locator("main > *").first
    await expect(first).to_contain_text("every worker is down")
    await expect(first).to_contain_text("40 of 45 requests failed")
    await expect(figure(page, "Refused")).to_have_text("1")
    await expect(page).to_have_title("Down · warmgate")
    await expect(cached).to_have_text(["–", "–"])
    await expect(page.get_by_text("Nothing to change")).to_have_count(0)
    await check_layouts(page, "down")
    await page.locator("#errors tr", has_text="no_worker").get_by_role("link").click()
    await expect(page.locator("#error")).to_contain_text("No worker could take it")
    await expect(page.get_by_role("status")).to_have_text("Down")
    await check_layouts(page, "failed-request")


async def test_workers_out_of_service_lead_a_long_list(rig, page):
    workers = [await rig.stub() for _ in range(12)]
    client = await rig.gateway(*workers)
    await page.goto(client.admin_url)
    await page.get_by_text("4 more").click()
    workers[10].metrics = sleep_state(False)
    await workers[11].stop()
    await expect(page.locator(".workers .tag")).to_have_text(["down", "asleep", *["up"] * 10])
    await expect(figure(page, "Workers")).to_have_text("10 of 12")
    await expect(page.locator(".workers .tag").last).to_be_visible()
    await check_layouts(page, "many-workers")


async def test_the_queue_and_a_refused_edit_are_shown(rig, page, tmp_path):
    worker, path = await rig.stub(), tmp_path / "warmgate.yaml"
    path.write_text(
        f"workers: [{worker.url}]\nlimits: {{max_requests_per_worker: 1, max_queue_seconds: 600}}"
    )
    client, worker.reply = await rig.gateway_from(path), hang
    waiting = [asyncio.create_task(client.post(ask())) for _ in range(4)]
    path.write_text("colour: red")
    await page.goto(client.admin_url)
    await expect(page.locator("#health")).to_contain_text("colour: no such setting")
    await expect(figure(page, "Queued")).to_have_text("3")
    await expect(page.get_by_role("status")).to_have_text("Degraded")
    await check_layouts(page, "degraded")
    for task in waiting:
        task.cancel()


async def test_a_selection_holds_only_its_own_part_and_says_so(rig, page):
    worker = await rig.stub()
    client = await rig.gateway(worker)
    await page.goto(client.admin_url)
    await page.locator(".workers tbody th").select_text()
    await expect(page.locator("#updates")).to_contain_text("Paused")
    await worker.stop()
    await expect(page.get_by_role("status")).to_have_text("Down")
    await expect(page.locator("#health")).to_contain_text("every worker is down")
    assert worker.url in await page.evaluate("getSelection().toString()")
    await page.evaluate("getSelection().removeAllRanges()")
    await expect(page.locator("#updates")).to_have_text("Live")
    await expect(page.locator(".workers .tag")).to_have_text("down")


async def test_each_tenant_has_a_row(rig, page, tmp_path):
    tenants = tenancy(tmp_path, acme={}, globex={"tokens_per_minute": 1})
    client = await rig.gateway(*await rig.simulated(1), **tenants)
    for name in ("acme", "globex", "globex", "globex"):
        await client.post(ask(), headers=sent_by(name))
    await page.goto(client.admin_url)
    await expect(page.locator("#tenants tbody th")).to_have_text(["globex", "acme"])
    await expect(page.locator("#tenants [data-label=Refused]")).to_have_text(["2", "0"])
    await check_layouts(page, "tenants")


async def test_a_request_id_leads_to_the_miss_and_the_cut(rig, page):
    client = await rig.gateway(*await rig.simulated(2, window=4096))
    (script,) = scripts(turns=16)
    script[-1:] = with_clock(script[-1:])
    replies = [await client.post(body, headers={"x-session-id": "s-1"}) for body in script]
    sizes = [[r.headers[f"x-warmgate-{n}-tokens"] for n in ("original", "prompt")] for r in replies]
    step = next(number for number, (sent, kept) in enumerate(sizes) if sent != kept)
    await page.goto(client.admin_url)
    await find(page, replies[step].headers["x-request-id"])
    await expect(page.locator(".miss")).to_contain_text("A budget step")
    await expect(page.locator(".cut")).to_contain_text("clear_tool_results")
    messages = script[step]["messages"]
    index = next(i for i, message in enumerate(messages) if message["role"] == "tool")
    name = messages[index - 1]["tool_calls"][0]["function"]["name"]
    await expect(page.locator(".messages")).to_contain_text(f"[{index}] result of {name}")
    await expect(page.locator(".attempts")).to_contain_text(
        replies[step].headers["x-warmgate-worker"]
    )
    await expect(page.locator(".turns li").nth(step)).to_have_attribute("aria-current", "true")
    await check_layouts(page, "request")
    await find(page, "s-1")
    await expect(page.locator("#request")).to_have_count(0)
    await expect(page.locator(".turns li")).to_have_count(len(script))
    await page.locator(".turns a").last.click()
    await expect(page.locator(".miss")).to_contain_text("line 2 of the system prompt")
    await expect(page.locator(".turns")).to_contain_text("because it served the previous turn")
    headers = {"x-request-id": "recalls"}
    await client.post(long_chat("What did I call the tortoise?"), headers=headers)
    await find(page, "recalls")
    await expect(page.locator(".cut")).to_contain_text("Recall brought back")
    await expect(page.locator(".turns")).to_contain_text("Recalled")
    await check_layouts(page, "recall")


async def test_names_stay_text(rig, page, monkeypatch):
    monkeypatch.setenv("SECRET", "a-secret-of-more-than-thirty-two-bytes")
    tenants = {"tenant_header": "x-tenant", "salt_secret": {"env": "SECRET"}}
    client = await rig.gateway(*await rig.simulated(1, model=SCRIPT + "m" * 80), **tenants)
    body = one_call('"><img src=x onerror=window.hacked=1>' + SCRIPT, "row " * 900)
    odd = '"><img src=x onerror=window.hacked=1>&#/?' + "i" * 80
    headers = {"x-tenant": SCRIPT, "x-request-id": odd, "x-session-id": SCRIPT}
    assert (await client.post(body, headers=headers)).status == 200
    await page.goto(f"{client.admin_url}/")
    await expect(page.locator("main > h2").first).to_contain_text(SCRIPT)
    await expect(page.locator(".advice")).to_contain_text("<img src=x onerror=window.hacked=1>")
    await expect(page.locator("main script, main img")).to_have_count(0)
    await check_layouts(page, "names")
    await page.locator("#latest a").click()
    await expect(page.locator("#request h2 code")).to_have_text(odd)
    await page.locator(".facts a").click()
    await expect(page.locator("#request")).to_have_count(0)
    await expect(page.locator("#conversation code")).to_have_text(SCRIPT)
    await find(page, f"{odd}!")
    await expect(page.locator("#missing code")).to_have_text(f"{odd}!")
    await expect(page.locator("main script, main img")).to_have_count(0)


async def test_the_page_asks_for_the_admin_key(rig, page, monkeypatch):
    monkeypatch.setenv("ADMIN_KEY", "the-admin-key-for-this-test")
    client = await rig.gateway(*await rig.simulated(1), admin_key={"env": "ADMIN_KEY"})
    await client.post(ask())
    assert b"simulated" not in (await client.admin("/")).raw
    await page.goto(f"{client.admin_url}/")
    await expect(page.get_by_role("status")).to_contain_text("needs its admin key")
    for key, state in (("wrong", "That key was refused"), (os.environ["ADMIN_KEY"], "Healthy")):
        await page.get_by_label("Admin key").fill(key)
        await page.keyboard.press("Enter")
        await expect(page.get_by_role("status")).to_have_text(state)
    await page.reload()
    await expect(page.locator("main > h2").first).to_contain_text("simulated")
    await expect(page.get_by_label("Admin key")).to_be_hidden()
