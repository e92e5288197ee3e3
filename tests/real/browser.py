"""Chromium, for the tests of pages. SCREENSHOTS names a folder for pictures."""

import os
from contextlib import asynccontextmanager
from pathlib import Path

from playwright.async_api import async_playwright, expect

from tests.real.programs import from_debian

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-gpu"]
expect.set_options(timeout=60_000)


@asynccontextmanager
async def chromium_page():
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
        assert [url for url in urls if not url.startswith(page.url.partition("#")[0])] == []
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
