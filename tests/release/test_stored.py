"""The summary stores and the recordings that the releases wrote still open, and are used."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from tests.release import surface
from tests.release.conversations import CASES, WINDOW
from tests.release.traffic import asks_for_summary
from tests.support.models import model_folder
from tests.support.rig import until
from tests.support.stub_worker import answer, refuse

STORED = Path(__file__).with_name("stored")
STORE, RECORDING = "summaries.sqlite", "recording.jsonl"


async def without_summaries(request):
    """A worker that writes no summary, so that none can take the stored one's place."""
    return await (refuse(400) if asks_for_summary(await request.json()) else answer)(request)


async def start(rig, folder, release, case):
    worker = await rig.stub(window=WINDOW)
    worker.reply = without_summaries
    store = shutil.copyfile(STORED / release / STORE, folder / STORE)
    return await rig.gateway(worker, **case.settings(folder, store)), worker


@pytest.mark.parametrize(
    ("release", "case"), [(release, case) for release in CASES for case in CASES[release]], ids=str
)
async def test_a_stored_summary_reaches_the_worker(rig, tmp_path, release, case):
    gateway, worker = await start(rig, tmp_path, release, case)
    await case.continue_until_used(gateway, worker)


@pytest.mark.parametrize("kind", ["history", "constraints"])
@pytest.mark.parametrize("release", CASES)
async def test_the_next_summary_builds_on_the_stored_one(rig, tmp_path, release, kind):
    case = next(case for case in CASES[release] if case.kind == kind)
    gateway, worker = await start(rig, tmp_path, release, case)
    for turns in range(case.summarised_at, case.summarised_at + 13):
        await case.send(gateway, turns)
    await until(lambda: any(asks_for_summary(sent.body) for sent in worker.received))
    asked = next(sent for sent in worker.received if asks_for_summary(sent.body))
    assert case.text in asked.raw.decode()


@pytest.mark.parametrize("release", CASES)
async def test_another_salt_does_not_get_a_stored_summary(rig, tmp_path, release):
    case = next(case for case in CASES[release] if "cache_salt" in case.fields)
    gateway, worker = await start(rig, tmp_path, release, case)
    with pytest.raises(AssertionError, match="No prompt held"):
        await replace(case, fields={"cache_salt": "another"}).continue_until_used(gateway, worker)


@pytest.mark.parametrize(
    ("release", "requests", "tokens", "most_cached"),
    [("3dcb65a", 7, 815, 256), ("fa94251", 11, 1403, 320)],
)
def test_a_recording_replays(release, requests, tokens, most_cached):
    file = STORED / release / RECORDING
    report = json.loads(surface.warmgate("replay", file, "--model", model_folder(), "--json"))
    (run,) = report["runs"]
    assert (run["requests"], run["refusals"], run["original_tokens"]) == (requests, {}, tokens)
    # The salted request would hit whole, but for the scope that its record has.
    assert 0 < run["cached_tokens"] <= most_cached
    assert "worse" in run
