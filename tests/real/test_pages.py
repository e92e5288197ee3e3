"""The replay report, in Chromium."""

import asyncio
import json
import os
import subprocess
import sys
from itertools import chain
from pathlib import Path

from playwright.async_api import expect

from tests.gateway.diagnostics.traffic import (
    HOSTILE,
    one_call,
    scripts,
    with_clock,
    write_lines,
)
from tests.real.browser import check_layouts
from tests.support.models import model_folder

SCRIPT = "<script>window.hacked=1</script>"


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
