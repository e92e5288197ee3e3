"""Draws docs/images/status.png, in about two minutes: python -m tests.real.status_picture"""

import asyncio
from itertools import count
from random import Random

from playwright.async_api import async_playwright

from gateway.models.tokenizers import Tokenizers
from gateway.simulator import conversations
from tests.gateway.diagnostics.traffic import with_clock
from tests.real.programs import from_debian
from tests.support.rig import Rig

AGENTS, WITH_CLOCK, SECONDS = 14, 2, 80


async def agent(client, number):
    dice, ticks = Random(number), count()
    await asyncio.sleep(dice.uniform(0, 10))
    for conversation in conversations(number, turns=dice.randrange(14, 26)):
        requests = conversation.requests()
        for request in with_clock(requests, ticks) if number < WITH_CLOCK else requests:
            await client.post({**request, "stream": True})
            await asyncio.sleep(dice.expovariate(1))


async def main():
    async with Rig(Tokenizers()) as rig, async_playwright() as playwright:
        speeds = {"prefill_tokens_per_second": 30_000, "output_token_seconds": 0.01}
        sizes = {"window": 8192, "cache_tokens": 49_152, "reply_tokens": 150}
        urls = await rig.simulated(3, model="Simulated workers", **speeds, **sizes)
        client = await rig.gateway(*urls, health_check_seconds=0.5)
        browser = await playwright.chromium.launch(
            executable_path=from_debian("chromium", "chromium"),
            args=["--disable-background-networking", "--disable-component-update"],
        )
        page = await browser.new_page(viewport={"width": 1100, "height": 400})
        agents = [asyncio.create_task(agent(client, number)) for number in range(AGENTS)]
        await asyncio.sleep(SECONDS)
        await page.goto(client.admin_url)
        await page.wait_for_selector(".workers")
        end = await page.locator("#traffic").bounding_box()
        clip = {"x": 0, "y": 0, "width": 1100, "height": end["y"] - 8}
        await page.screenshot(path="docs/images/status.png", full_page=True, clip=clip)
        for task in agents:
            task.cancel()


if __name__ == "__main__":
    asyncio.run(main())
