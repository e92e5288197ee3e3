"""The summary store and the recording that the release wrote still open, and are used."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import yaml

from tests.release import surface
from tests.release.conversations import CASES
from tests.release.traffic import asks_for_summary, summarising
from tests.support.models import model_folder
from tests.support.rig import until

STORE = Path(__file__).with_name("stored") / "summaries.sqlite"
RECORDING = STORE.with_name("recording.jsonl")


@pytest.mark.parametrize("case", CASES, ids=str)
async def test_a_stored_summary_reaches_the_worker_and_is_not_written_again(rig, tmp_path, case):
    worker = await rig.stub()
    worker.reply = summarising("- Written just now.")
    store = shutil.copyfile(STORE, tmp_path / STORE.name)
    gateway = await rig.gateway(worker, **case.settings(tmp_path, store))
    await case.send(gateway, at_step=True)
    assert case.text in worker.received[0].raw.decode()

    # Summaries are written in the background, so a later one shows that no earlier one is coming.
    unknown = replace(case, fields={"cache_salt": "another salt"})
    await unknown.send(gateway, at_step=False)
    await until(lambda: gateway.metric("summaries_total", result="written"))
    (asked,) = [sent.body for sent in worker.received if asks_for_summary(sent.body)]
    assert asked.get("cache_salt") != worker.received[0].body.get("cache_salt")


def replay():
    return json.loads(surface.warmgate("replay", RECORDING, "--model", model_folder(), "--json"))


def test_the_recording_replays():
    report = replay()
    assert (
        surface.missing(yaml.safe_load(surface.FROZEN.read_text())["replay"], surface.keys(report))
        == []
    )
    (run,) = report["runs"]
    assert (run["requests"], run["refusals"], run["original_tokens"]) == (7, {}, 815)
    # The last request would hit whole, but for the scope that its record has.
    assert 0 < run["cached_tokens"] <= 256
