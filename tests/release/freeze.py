"""Writes `surface.yaml` and `stored/`. Run it only on the release's code: see README.md."""

import asyncio
import json
import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import yaml

from tests.release import surface
from tests.release.conversations import CASES
from tests.release.served import served_surface
from tests.release.test_stored import RECORDING, STORE, replay
from tests.release.traffic import chat, summarising
from tests.support.rig import Rig, until

ROUTES = {
    "public": [
        *(f"POST /v1/{path}" for path in ("chat/completions", "completions", "budget")),
        *(f"POST /v1/{path}" for path in ("messages", "messages/count_tokens", "responses")),
        *("GET /v1/responses/{id}", "POST /v1/responses/{id}/cancel", "GET /v1/models"),
        *(f"POST /{path}" for path in ("rerank", "v1/rerank", "v2/rerank", "score", "v1/score")),
        *(f"POST /{path}" for path in ("v1/embeddings", "tokenize", "detokenize")),
    ],
    "admin": [
        *(f"GET /{path}" for path in ("", "healthz", "readyz", "metrics", "status", "status/view")),
        *("POST /workers/cordon", "POST /workers/uncordon"),
    ],
}


async def start(rig, worker, folder, settings):
    (folder / "config.yaml").write_text(json.dumps(settings))
    return (await rig.process("--worker", worker.url, "--config", folder / "config.yaml"))[1]


async def write_store(folder):
    store = folder / STORE.name
    for group in sorted({(case.kind, case.sender) for case in CASES}):
        cases = [case for case in CASES if (case.kind, case.sender) == group]
        async with Rig(None) as rig:
            worker = await rig.stub()
            gateway = await start(rig, worker, folder, cases[0].settings(folder, store))
            for written, case in enumerate(cases, 1):
                worker.reply = summarising(case.text)
                await case.send(gateway, at_step=False)
                await gateway.until_metric("summaries_total", written, result="written")
    with closing(sqlite3.connect(store)) as database:
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    shutil.copyfile(store, STORE)


async def write_recording(folder):
    path = folder / RECORDING.name
    bodies = [chat(turn, topic, 4) for turn in range(3) for topic in ("parcel", "letter")]
    bodies.append(bodies[-1] | {"cache_salt": "salt"})
    async with Rig(None) as rig:
        settings = {"recording": {"path": str(path), "sample": 1}}
        gateway = await start(rig, await rig.stub(), folder, settings)
        for body in bodies:
            await gateway.post(body)
            await asyncio.sleep(1)
        await until(lambda: path.read_text().count("\n") == len(bodies))
    shutil.copyfile(path, RECORDING)


async def read_served(folder):
    async with Rig(None) as rig:
        return await served_surface(rig, folder, ROUTES)


def main():
    for write in (write_store, write_recording):
        with tempfile.TemporaryDirectory() as folder:
            asyncio.run(write(Path(folder)))
    with tempfile.TemporaryDirectory() as folder:
        served = asyncio.run(read_served(Path(folder)))
    assert served["routes"] == ROUTES, served["routes"]
    frozen = {
        "commands": surface.commands(),
        "config": surface.config(),
        "library": surface.library(),
        "served": served,
        "replay": surface.keys(replay()),
    }
    text = yaml.safe_dump(frozen, default_flow_style=None, sort_keys=False, width=1000)
    surface.FROZEN.write_text(f"# What release 3dcb65a offers. Do not edit: see README.md.\n{text}")


if __name__ == "__main__":
    main()
