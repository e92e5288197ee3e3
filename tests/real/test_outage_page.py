"""An outage and a weighted alias on the status page, in Chromium."""

from contextlib import AsyncExitStack

from playwright.async_api import expect

from gateway.simulator.worker import SimulatedWorker, serving
from tests.real.browser import check_layouts
from tests.real.test_status_page import SCRIPT, find
from tests.support.agent_run import agent_request
from tests.support.models import model_folder
from tests.support.rig import CHAT


async def turn(gateway, model, steps):
    requests = (agent_request(CHAT, model, steps, f"Task {n}") for n in range(24))
    return [await gateway.post(request) for request in requests]


async def test_the_page_blames_a_dead_worker_and_not_the_size_of_the_caches(rig, page):
    quick = {"prefill_tokens_per_second": 1e9, "output_token_seconds": 0}
    stacks = {}
    for _ in range(2):
        stack = await rig.enter_async_context(AsyncExitStack())
        worker = SimulatedWorker(await rig.tokenizer(), model="large", root=model_folder(), **quick)
        (url,) = await stack.enter_async_context(serving([worker]))
        stacks[url] = stack
    small = await rig.simulated(1, "small", window=1024)
    gateway = await rig.gateway(*stacks, *small, models={"large": {"fallback": ["small"]}})
    workers = [reply.headers["x-warmgate-worker"] for reply in await turn(gateway, "large", 4)]
    await stacks.pop(max(workers, key=workers.count)).aclose()
    await turn(gateway, "large", 5)
    await page.goto(gateway.admin_url)
    await expect(page.locator(".causes")).to_contain_text("A worker went away")
    await expect(page.locator("main")).not_to_contain_text("Eviction")
    await expect(page.locator("main")).not_to_contain_text("too small")
    await expect(page.locator(".workers tr", has_text="down")).to_contain_text("large")

    await stacks.popitem()[1].aclose()
    reply, *_ = await turn(gateway, "large", 6)
    await expect(page.locator("#health")).to_contain_text("Its requests go to small.")
    await check_layouts(page, "outage")
    await find(page, reply.headers["x-request-id"])
    await expect(page.locator("#request")).to_contain_text("large, which had no live worker")
    await check_layouts(page, "fallback")


async def test_the_page_compares_the_sides_of_an_alias_and_names_an_odd_worker(rig, page):
    old, new = await rig.simulated(1, "old"), await rig.simulated(2, SCRIPT, window=2048)
    (odd,) = await rig.simulated(1, SCRIPT, window=1024)
    aliases, prices = {"chat": {"old": 70, SCRIPT: 30}}, {"input": 1, "output": 4}
    gateway = await rig.gateway(*old, *new, odd, aliases=aliases, prices=prices)
    replies = await turn(gateway, "chat", 3) + await turn(gateway, "chat", 4)
    on_old = sum(reply.headers["x-warmgate-model"] == "old" for reply in replies)
    await page.goto(gateway.admin_url)

    def cells(label):
        return page.locator(".sides tbody tr", has_text=label).locator("td")

    await expect(page.locator(".sides thead th")).to_contain_text(["70.0%", SCRIPT])
    await expect(cells("Requests")).to_have_text([str(on_old), str(48 - on_old)])
    await expect(cells("were cut")).to_have_text(["0.0%", "100.0%"])
    await expect(cells("hit their limit")).to_have_text(["100.0%", "100.0%"])
    await expect(page.locator("#health")).to_contain_text(f"{odd} differs")
    await expect(page.locator(".workers tr", has_text=odd)).to_contain_text("window of 1,024")
    await check_layouts(page, "sides")
