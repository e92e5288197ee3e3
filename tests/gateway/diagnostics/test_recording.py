import json
import os
from collections import Counter
from itertools import chain

import pytest

from gateway.base.errors import UsageError
from tests.gateway.diagnostics.traffic import scripts, send, with_clock
from tests.support.rig import ask, until


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines(True) if line[-1] == "\n"]


async def test_a_recording_holds_what_clients_sent_and_replays(rig, tmp_path, warmgate):
    path = tmp_path / "traffic.jsonl"
    settings = {
        "recording": {"path": path, "sample": 1},
        "repairs": {"drop_system_lines": ["time"]},
    }
    client = await rig.gateway(*await rig.simulated(1), **settings)
    requests = list(with_clock(scripts(turns=4)[0]))
    await send(client, [*requests, {**requests[0], "cache_salt": "a-secret-salt"}])
    await until(lambda: len(lines(path)) == 5)
    records = lines(path)
    assert [record["request"] for record in records] == [*requests, requests[0]]
    assert {(record["version"], record["output_tokens"]) for record in records} == {(1, 8)}
    assert records[0]["scope"] == records[1]["scope"] != records[4]["scope"]
    assert path.stat().st_mode & 0o077 == 0
    (run,) = warmgate("replay", path, "--json").json["runs"]
    assert run["requests"] == 5
    assert run["prefix_changes"][0]["where"] == "line 2 of the system prompt"


async def test_a_conversation_is_sampled_whole_or_not_at_all(rig, tmp_path):
    path = tmp_path / "traffic.jsonl"
    client = await rig.gateway(await rig.stub(), recording={"path": path, "sample": 0.5})
    requests = list(with_clock(chain(*scripts(12, turns=2))))
    await send(client, requests)
    await until(lambda: lines(path) and len(lines(path)) % 2 == 0)
    turns = Counter(record["request"]["messages"][1]["content"] for record in lines(path))
    assert set(turns.values()) == {2}
    assert len(turns) < 12


async def test_recording_stops_at_its_bound_and_serving_goes_on(rig, tmp_path, caplog):
    path = tmp_path / "traffic.jsonl"
    recording = {"path": path, "sample": 1, "max_bytes": 1000}
    await send(await rig.gateway(await rig.stub(), recording=recording), [ask("x" * 200)] * 6)
    await until(lambda: "recording.max_bytes" in caplog.text)
    assert len(lines(path)) == 2
    assert path.stat().st_size <= 1000


async def test_lines_that_a_slow_disk_loses_are_logged_once_a_minute(rig, tmp_path, caplog):
    os.mkfifo(path := tmp_path / "traffic.jsonl")
    unread = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        client = await rig.gateway(await rig.stub(), recording={"path": path, "sample": 1})
        await send(client, [ask("word " * 800)] * 100)
        (warning,) = (line for line in caplog.records if line.msg == "recording_dropped")
        assert (warning.levelname, warning.fields["lines"]) == ("WARNING", 1)
    finally:
        os.close(unread)


async def test_a_path_that_cannot_be_written_stops_the_start(rig, tmp_path):
    with pytest.raises(UsageError, match=r"recording\.path: .*No such file"):
        await rig.gateway(await rig.stub(), recording={"path": tmp_path / "absent" / "a.jsonl"})
