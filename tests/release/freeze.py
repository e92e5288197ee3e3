"""Writes `surface.yaml` and a folder of `stored/`. Run it on a release's code: see README.md."""

import asyncio
import json
import re
import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import yaml

from tests.release import shapes, surface
from tests.release.conversations import CASES, MESSAGES, RESPONSES, WINDOW
from tests.release.served import served_surface
from tests.release.test_stored import RECORDING, STORE, STORED
from tests.release.traffic import chat, summarising
from tests.support.rig import CHAT, Rig, until


async def start(rig, worker, folder, settings):
    (folder / "config.yaml").write_text(json.dumps(settings))
    return (await rig.process("--worker", worker.url, "--config", folder / "config.yaml"))[1]


async def write_store(folder, release):
    store = folder / STORE
    for group in sorted({(case.kind, case.sender) for case in CASES[release]}):
        cases = [case for case in CASES[release] if (case.kind, case.sender) == group]
        async with Rig(None) as rig:
            worker = await rig.stub(window=WINDOW)
            gateway = await start(rig, worker, folder, cases[0].settings(folder, store))
            for written, case in enumerate(cases, 1):
                worker.reply = summarising(case.text)
                await case.send(gateway, case.summarised_at)
                await gateway.until_metric("summaries_total", written, result="written")
                if case.was_used:
                    await case.continue_until_used(gateway, worker)
    with closing(sqlite3.connect(store)) as database:
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return store


async def write_recording(folder, release):
    path = folder / RECORDING
    requests = [(chat(turn, topic, 4), CHAT) for turn in range(3) for topic in ("parcel", "letter")]
    tools = [{"type": "function", "function": {"name": "run", "parameters": {"type": "object"}}}]
    requests += [
        (requests[-1][0] | {"cache_salt": "salt"}, CHAT),
        ({"messages": shapes.SHAPES["pinned result"], "tools": tools, "stream": True}, CHAT),
        ({"messages": shapes.SHAPES["crlf and chinese"], "max_tokens": 9}, CHAT),
        ({"messages": shapes.SHAPES["failed tool use"], "max_tokens": 9}, MESSAGES),
        ({"input": shapes.SHAPES["function call"]}, RESPONSES),
    ]
    async with Rig(None) as rig:
        settings = {"recording": {"path": str(path), "sample": 1}}
        gateway, tokens = await start(rig, await rig.stub(), folder, settings), 0
        for body, route in requests:
            reply = await gateway.post({"model": "stub", **body}, route)
            tokens += int(reply.headers["x-warmgate-original-tokens"])
            await asyncio.sleep(1)
        await until(lambda: path.read_text().count("\n") == len(requests))
    print(f"{release} recorded {len(requests)} requests of {tokens} tokens.")
    return path


async def documented_metrics(folder):
    """The types and labels of exactly those metrics that the manual's tables name."""
    page = (surface.ROOT / "docs/reference/metrics.md").read_text()
    cells = re.findall(r"^\| (`.*?) \|", page, re.MULTILINE)
    names = [f"warmgate_{name}" for cell in cells for name in re.findall(r"\w+", cell)]
    async with Rig(None) as rig:
        found = (await served_surface(rig, folder))["metrics"]
    return {name: found[name] for name in names}


def main(release):
    for name, write in ((STORE, write_store), (RECORDING, write_recording)):
        if not (kept := STORED / release / name).exists():
            kept.parent.mkdir(exist_ok=True)
            with tempfile.TemporaryDirectory() as folder:
                shutil.copyfile(asyncio.run(write(Path(folder), release)), kept)
    with tempfile.TemporaryDirectory() as folder:
        metrics = asyncio.run(documented_metrics(Path(folder)))
    frozen = {name: read() for name, read in surface.PARTS.items()} | {"metrics": metrics}
    text = yaml.safe_dump(frozen, default_flow_style=None, sort_keys=False, width=1000)
    surface.FROZEN.write_text(f"# Read from release {release}. Do not edit: see README.md.\n{text}")


if __name__ == "__main__":
    main(sys.argv[1])
