"""The status page and the replay report, in Chromium. SCREENSHOTS names a folder for pictures."""

import asyncio
import json
import os
import subprocess
import sys
from itertools import chain
from pathlib import Path

import pytest
from playwright.async_api import async_playwright, expect

from tests.gateway.diagnostics.traffic import (
    HOSTILE,
    one_call,
    scripts,
    send,
    with_clock,
    write_lines,
)
from tests.real.programs import from_debian
from tests.support.models import model_folder
from tests.support.rig import ask

SCRIPT = "<script>window.hacked=1</script>"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-gpu"]
expect.set_options(timeout=60_000)


@pytest.fixture
async def page():
    """Also fails a test whose page had an error, ran a name as code or loaded from elsewhere."""
    async with async_playwright() as playwright:
        program = from_debian("chromium", "chromium")
        browser = await playwright.chromium.launch(executable_path=program, args=QUIET)
        page, faults, urls = await browser.new_page(), [], []
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Policy" in line.text and faults.append(line.text))
        page.on("request", lambda request: urls.append(request.url))
        yield page
        assert await page.evaluate("window.hacked") is None
        assert faults == []
        assert [url for url in urls if not url.startswith(page.url)] == []
        await browser.close()


async def check_layouts(page, name):
    backgrounds = set()
    for width, scheme in ((1200, "light"), (1200, "dark"), (360, "light")):
        await page.set_viewport_size({"width": width, "height": 700})
        await page.emulate_media(color_scheme=scheme)
        assert await page.evaluate("document.documentElement.scrollWidth") == width
        backgrounds.add(await page.evaluate("getComputedStyle(document.body).backgroundColor"))
        if folder := os.environ.get("SCREENSHOTS"):
            await page.screenshot(path=Path(folder, f"{name}-{width}-{scheme}.png"), full_page=True)
    assert len(backgrounds) == 2


async def test_the_page_follows_the_traffic(rig, page):
    client = await rig.gateway(*await rig.simulated(3))
    await page.goto(f"{client.admin_url}/")
    await expect(page.get_by_role("status")).to_have_text("Live")
    await expect(page.locator(".workers tbody tr")).to_have_count(3)
    await expect(page.get_by_text("Nothing to change.")).to_be_visible()
    status = await send(client, chain(*scripts(2), with_clock(scripts(seed=1)[0])))
    rate = status["hit_rate"]["tokens"]["confirmed"]
    await expect(page.locator(".figures b").first).to_have_text(f"{rate:.1%}")
    await expect(page.locator(".advice")).to_contain_text("line 2 of the system prompt")
    await expect(page.locator(".causes tr")).to_have_count(6)
    for chart, lines in (("Hit rate", 1), ("Budget pool", 4), ("KV cache", 2)):
        await expect(page.get_by_role("img", name=chart).locator("path")).to_have_count(1 + lines)
    await check_layouts(page, "status")
    await page.context.set_offline(True)
    await expect(page.get_by_role("status")).to_contain_text("does not answer")
    await page.context.set_offline(False)
    await expect(page.get_by_role("status")).to_have_text("Live")


async def test_names_stay_text(rig, page, monkeypatch):
    monkeypatch.setenv("SECRET", "a-secret-of-more-than-thirty-two-bytes")
    tenants = {"tenant_header": "x-tenant", "salt_secret": {"env": "SECRET"}}
    client = await rig.gateway(*await rig.simulated(1, model=SCRIPT + "m" * 80), **tenants)
    body = one_call('"><img src=x onerror=window.hacked=1>' + SCRIPT, "row " * 900)
    assert (await client.post(body, headers={"x-tenant": SCRIPT})).status == 200
    await page.goto(f"{client.admin_url}/")
    await expect(page.locator("h2")).to_contain_text(SCRIPT)
    await expect(page.locator(".advice")).to_contain_text("<img src=x onerror=window.hacked=1>")
    await expect(page.locator("main script, main img")).to_have_count(0)
    await check_layouts(page, "names")


async def test_the_page_asks_for_the_admin_key(rig, page, monkeypatch):
    monkeypatch.setenv("ADMIN_KEY", "the-admin-key-for-this-test")
    client = await rig.gateway(*await rig.simulated(1), admin_key={"env": "ADMIN_KEY"})
    await client.post(ask())
    assert b"simulated" not in (await client.admin("/")).raw
    await page.goto(f"{client.admin_url}/")
    await expect(page.get_by_role("status")).to_contain_text("needs its admin key")
    for key, state in (("wrong", "That key was refused"), (os.environ["ADMIN_KEY"], "Live")):
        await page.get_by_label("Admin key").fill(key)
        await page.keyboard.press("Enter")
        await expect(page.get_by_role("status")).to_have_text(state)
    await page.reload()
    await expect(page.locator("h2")).to_contain_text("simulated")
    await expect(page.get_by_label("Admin key")).to_be_hidden()


async def test_the_report_stands_alone(page, tmp_path):
    requests = [*with_clock(chain(*scripts(8, turns=16))), one_call(HOSTILE, "row " * 900)]
    requests.append({**requests[3], "tools": [*requests[3]["tools"], *requests[-1]["tools"]]})
    write_lines(tmp_path / "<script>.jsonl", requests)
    (tmp_path / "<script>.yaml").write_text("")
    (tmp_path / "repaired.yaml").write_text("repairs: {move_system_lines: [^Current time]}")
    command = [sys.executable, "-m", "gateway", "replay", "<script>.jsonl", "--json"]
    command += ["--model", model_folder(), "--html", "report.html", "--workers", "2"]
    command += ["--config", "<script>.yaml", "--config", "repaired.yaml"]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    output = await asyncio.to_thread(
        subprocess.check_output, command, cwd=tmp_path, env=environment
    )
    await page.goto((tmp_path / "report.html").as_uri())
    rates = [f"{run['hit_rate']:.1%}" for run in json.loads(output)["runs"]]
    await expect(page.get_by_role("row", name="Hit rate").locator("td")).to_have_text(rates)
    await expect(page.locator("h2")).to_have_text(["<script>.yaml", "repaired.yaml"])
    await expect(page.locator("header")).to_contain_text("2 simulated workers")
    await expect(page.get_by_role("img", name="Hit rate").locator("path")).to_have_count(3)
    await expect(page.locator(".changes").first).to_contain_text(SCRIPT + r"\x1b[2J\u202e")
    await expect(page.locator("script")).to_have_count(0)
    await check_layouts(page, "report")
