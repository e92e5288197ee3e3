"""The reports of `replay` and `plan`, in Chromium."""

import asyncio
import json
import os
import subprocess
import sys
from itertools import chain
from pathlib import Path

import yaml
from playwright.async_api import expect

from tests.gateway.diagnostics.traffic import (
    HOSTILE,
    one_call,
    scripts,
    whole,
    with_clock,
    write_lines,
)
from tests.real.browser import check_layouts
from tests.support.models import model_folder

SCRIPT = "<script>window.hacked=1</script>"
# The figures that stick out of their cell or card, which a reader would see clipped.
CLIPPED = """() => [...document.querySelectorAll(".comparison td > span")].filter((figure) => {
  const box = figure.getBoundingClientRect();
  const edges = ["td", ".card"].map((name) => figure.closest(name).getBoundingClientRect().right);
  return box.right > Math.min(...edges) + 0.5;
}).map((figure) => figure.textContent)"""
BAR_COLOURS = "bars => bars.map((bar) => getComputedStyle(bar).fill)"


async def open_report(page, folder, command, requests, *flags, **configs):
    """Run a command, show its report, and return its JSON."""
    write_lines(folder / "<script>.jsonl", requests)
    arguments = [sys.executable, "-m", "gateway", command, "<script>.jsonl", "--json"]
    arguments += ["--model", model_folder(), "--html", "report.html", *map(str, flags)]
    for name, config in configs.items():
        (folder / name).write_text(config)
        arguments += ["--config", name]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    output = await asyncio.to_thread(
        subprocess.check_output, arguments, cwd=folder, env=environment
    )
    await page.goto((folder / "report.html").as_uri())
    await expect(page.locator("script")).to_have_count(0)
    return json.loads(output)


def cells(page, label):
    return page.locator(".comparison").get_by_role("row", name=label).locator("td")


async def check_figures_are_whole(page):
    for width in (1200, 700, 360):
        await page.set_viewport_size({"width": width, "height": 700})
        assert await page.evaluate(CLIPPED) == []


async def test_the_report_says_how_configs_differ_and_which_way_is_better(page, tmp_path):
    requests = [*with_clock(chain(*scripts(8, turns=16))), one_call(HOSTILE, "row " * 900)]
    requests.append({**requests[3], "tools": [*requests[3]["tools"], *requests[-1]["tools"]]})
    repairs = f"repairs: {{move_system_lines: ['^Current time|{SCRIPT}']}}"
    configs = {"<script>.yaml": "", "repaired.yaml": repairs}
    found = await open_report(page, tmp_path, "replay", requests, "--workers", 2, **configs)
    before, after = (run["hit_rate"] for run in found["runs"])
    await expect(cells(page, "Hit rate higher is better")).to_have_text(
        [f"{before:.1%}", f"{after:.1%}+{100 * (after - before):.1f} points, better than A"]
    )
    cards = page.locator(".verdict")
    await expect(cards.locator("h2")).to_have_text(["A: <script>.yaml", "B: repaired.yaml Better"])
    await expect(cards.last).to_contain_text("% smaller and its mean wait for a first token is")
    await expect(cards.locator("li")).to_have_text(
        [f'repairs.move_system_lines: ["^Current time|{SCRIPT}"] (A has none)']
    )
    await expect(page.locator("header")).to_contain_text("2 simulated workers")
    await expect(page.get_by_role("img", name="Hit rate").locator("path")).to_have_count(3)
    await expect(page.locator(".changes").first).to_contain_text(SCRIPT + r"\x1b[2J\u202e")
    await page.emulate_media(color_scheme="dark")
    colours = await page.locator(".bar rect").evaluate_all(BAR_COLOURS)
    assert len(colours) == 2 * len(found["runs"][0]["miss_causes"])
    assert "rgb(0, 0, 0)" not in colours
    await check_layouts(page, "report")


async def test_refusals_and_losses_come_first_and_long_names_clip_nothing(page, tmp_path):
    name = "a_config_that_was_saved_with_a_very_long_name_and_no_place_to_break_it" * 2
    configs = {
        f"{name}_strict.yaml": "context_budget: {window: 2500, mode: reject}",
        f"{name}_now.yaml": "",
        f"{name}_small.yaml": "context_budget: {window: 2500}",
    }
    names = " ".join(f"item_{number}" for number in range(400))
    rounds = [
        *one_call("read", names)["messages"],
        *one_call("read", "word " * 1500)["messages"][1:],
    ]
    traffic = [
        *whole(6, turns=12),
        {"messages": [*rounds, {"role": "assistant", "content": names}]},
    ]
    strict, now, small = (await open_report(page, tmp_path, "replay", traffic, **configs))["runs"]
    assert strict["mean_prefill_tokens"] < small["mean_prefill_tokens"]
    refused, lost = (
        strict["refusals"]["over_budget"],
        small["facts"]["used"] - small["facts"]["kept"],
    )
    assert now["refusals"] == small["refusals"] == {}

    cards = page.locator(".verdict")
    await expect(cards.locator(".mark")).to_have_text(["Worse", "Better", "Worse"])
    await expect(cards.first).to_contain_text(
        f"It refuses {refused} of 75 requests, where B refuses 0"
    )
    await expect(cards.last).to_contain_text(f"It loses {lost} of the")
    labels = await page.locator(".comparison th[scope=row]").all_inner_texts()
    assert [label.split(",")[0] for label in labels[:2]] == [
        "Requests refused",
        "Names and ids lost",
    ]
    await expect(cells(page, "Requests refused")).to_have_text(
        [f"{refused}", *[f"0-{refused}, better than A"] * 2]
    )
    for cost in ("Prefill tokens", "Mean time to first token", "Hit rate"):
        await expect(cells(page, cost).locator("small")).to_have_text(["not comparable"] * 2)
    await expect(page.get_by_text("Nothing to change")).to_have_count(0)
    await check_figures_are_whole(page)
    await check_layouts(page, "report-refusals")


async def test_the_plan_has_its_table_its_plot_and_yaml_to_paste(page, tmp_path):
    flags = ("--concurrency", 24, "--ttft", 0.7, "--window", 16_000, "--requests", 200)
    flags += ("--cache-tokens", 16_000, "--prefill-speed", 8000)
    budgets = (await open_report(page, tmp_path, "plan", whole(6, turns=16), *flags))["budgets"]
    await expect(page.locator("header")).to_contain_text("Simulated from 96 requests")
    await expect(page.locator("h2").first).to_contain_text(f"takes {budgets[0]['workers']} workers")
    await expect(cells(page, "Workers needed")).to_have_text([str(b["workers"]) for b in budgets])
    pasted = await page.locator("pre").all_inner_texts()
    assert list(map(yaml.safe_load, pasted)) == [yaml.safe_load(b["yaml"]) for b in budgets[1:]]

    plot = page.get_by_role("img", name="Simulated p95 time to first token")
    target = await plot.locator(".target").evaluate("line => line.y1.baseVal.value")
    for curve, budget in zip(await plot.locator("g").all(), budgets, strict=True):
        heights = await curve.locator("circle").evaluate_all(
            "all => all.map(c => c.cy.baseVal.value)"
        )
        is_met = [trial["first_token_seconds"] <= 0.7 for trial in budget["trials"]]
        assert [height >= target for height in heights] == is_met
    await check_figures_are_whole(page)
    await check_layouts(page, "plan")
