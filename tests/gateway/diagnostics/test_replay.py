import asyncio
import gzip
import json
from itertools import chain

import pytest

from tests.gateway.diagnostics.traffic import (
    HOSTILE,
    one_call,
    scripts,
    send,
    whole,
    with_clock,
    with_shuffled_tools,
    write_lines,
)
from tests.support.rig import ask


@pytest.fixture
def replay(warmgate, tmp_path):
    def runs(values, *flags, **configs):
        for name, config in configs.items():
            (tmp_path / name).write_text(json.dumps(config))
            flags += ("--config", tmp_path / name)
        result = warmgate("replay", write_lines(tmp_path / "in.jsonl", values), "--json", *flags)
        assert result.code == 0, result.err
        return result.json["runs"]

    return runs


async def test_it_agrees_with_a_live_run(rig, replay):
    client = await rig.gateway(*await rig.simulated(2, window=6000))
    await asyncio.gather(*(send(client, script) for script in scripts(6, turns=14)))
    live = await send(client, [])
    (run,) = replay(whole(6, turns=14), "--workers", 2, "--window", 6000)
    assert (run["requests"], run["prompt_tokens"]) == (84, live["prompt_tokens"])
    assert (run["cuts"], run["pool_utilization"]) == (live["cuts"], live["pool_utilization"])
    assert run["hit_rate"] == pytest.approx(live["hit_rate"]["tokens"]["confirmed"], abs=0.03)
    assert sum(run["miss_causes"].values()) == run["prompt_tokens"] - run["cached_tokens"]


def test_requests_in_any_interleaving_play_like_their_conversations(replay):
    flags = ("--workers", 1, "--window", 4096)
    (requests,) = replay(chain(*zip(*scripts(3), strict=True)), *flags)
    (conversations,) = replay(whole(3), *flags)
    for figure in ("requests", "prompt_tokens", "cached_tokens", "cuts"):
        assert requests[figure] == conversations[figure]


def test_a_request_log_may_have_ids(replay):
    plain = list(chain(*scripts(2)))
    assert replay([{"id": f"req-{n}", **line} for n, line in enumerate(plain)]) == replay(plain)


def test_a_conversation_with_an_id_need_not_end_with_a_reply(replay):
    (run,) = replay([{"id": "one", **scripts(1, turns=5)[0][-1]}])
    assert run["requests"] == 4


def test_configs_stand_side_by_side(replay):
    spoiled = with_shuffled_tools(with_clock(chain(*scripts(3))))
    repairs = {"repairs": {"sort_tools": True, "move_system_lines": ["^Current time"]}}
    reject = {"context_budget": {"window": 3000, "mode": "reject"}}
    plain, repaired, strict = replay(spoiled, plain={}, repaired=repairs, strict=reject)
    assert {change["part"] for change in plain["prefix_changes"]} == {"system", "tool_order"}
    assert plain["hit_rate"] < 0.1 < 0.6 < repaired["hit_rate"]
    assert plain["refusals"] == {}
    assert 0 < strict["refusals"]["over_budget"] < strict["requests"] == 24


def test_a_name_that_the_cut_lost_is_counted(replay):
    def round_of(result):
        return one_call("read", result)["messages"][1:]

    names = " ".join(f"item_{number}" for number in range(400))
    messages = [*ask()["messages"], *round_of(names), *round_of("word " * 1200), *round_of("Fine.")]
    reply = " ".join(names.split()[:200]) + " and never_seen"
    conversation = {"messages": [*messages, {"role": "assistant", "content": reply}]}
    small = ({"context_budget": {"window": 3400, "mode": mode}} for mode in ("trim", "reject"))
    roomy, tight, strict = replay([conversation], a={}, b=next(small), c=next(small))
    assert (roomy["cut_requests"], roomy["facts"]) == (0, {"used": 200, "kept": 200})
    assert strict["facts"] == {"used": 200, "kept": 0}
    assert 0 < tight["facts"]["kept"] < tight["facts"]["used"] == 200


def test_a_name_is_judged_by_its_use_and_must_stand_whole(replay):
    found = one_call("find", '{"name": "Mary", "note": "ask\\nSzczepanski about order_123"}')
    call = {"function": {"name": "greet", "arguments": '{"who": ["Mary"]}'}}
    said = "I will ask Szczepanski about order_12."
    reply = {"role": "assistant", "content": said, "tool_calls": [call]}
    (run,) = replay(
        [{"messages": [*found["messages"], *one_call("wait", "")["messages"][1:], reply]}]
    )
    assert run["facts"] == {"used": 2, "kept": 2}


def test_a_recording_keeps_its_times(replay):
    def recorded(gap):
        requests = (ask(f"{number} " * 2000) for number in range(8))
        return [{"version": 1, "time": 1e9 + n * gap, "request": r} for n, r in enumerate(requests)]

    (burst,), (calm,) = (replay(recorded(gap), "--workers", 1) for gap in (0, 3600))
    assert burst["mean_first_token_seconds"] > 3 * calm["mean_first_token_seconds"]


@pytest.mark.parametrize(
    "change",
    [
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: b"\xef\xbb\xbf" + data,
        lambda data: b"\xef\xbb\xbf\n" + data.replace(b"\n", b"\n \r\n"),
        lambda data: data.rstrip(),
        gzip.compress,
    ],
)
def test_other_forms_of_a_file_give_the_same_result(warmgate, tmp_path, change):
    path = write_lines(tmp_path / "in.jsonl", whole(3, turns=3))
    clean = warmgate("replay", path, "--json").json
    path.write_bytes(change(path.read_bytes()))
    assert warmgate("replay", path, "--json").json == clean


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"messages": [', "not valid JSON"),
        (b'{"messages": "\xff"}', "UTF-8"),
        (b"[]", "must be a JSON object"),
        (b'{"prompt": "x"}', "needs `messages`"),
        (b'{"messages": [7]}', "messages[0]"),
        (b'{"messages": [{"role": "user", "content": 7}]}', "content"),
        (b'{"messages": [{"role": "assistant", "tool_calls": 7}, {"role": "user"}]}', "tool_calls"),
        (b'{"version": 2, "request": {}}', "version 1 only"),
        (b'{"version": 1, "request": {}, "time": "noon"}', "time"),
        (b'{"messages":' + b"[" * 5000, "nested deeper"),
    ],
)
def test_a_broken_line_is_named(warmgate, tmp_path, line, cause):
    path = tmp_path / "in.jsonl"
    path.write_bytes(json.dumps(ask()).encode() + b"\n\n" + line + b"\n")
    result = warmgate("replay", path)
    assert (result.code, result.out) == (2, "")
    assert "in.jsonl, line 3: " in result.err
    assert cause in result.err


def test_bad_files_are_named_and_no_input_is_overwritten(warmgate, tmp_path):
    path = tmp_path / "in.jsonl"
    assert "No such file" in warmgate("replay", path).err
    path.write_bytes(gzip.compress(json.dumps(ask()).encode())[:-9])
    assert "ended before" in warmgate("replay", path).err
    path.write_text("\n")
    assert "holds no requests" in warmgate("replay", path).err
    assert "overwrite an input" in warmgate("replay", path, "--html", path).err


@pytest.mark.parametrize("flags", [(), ("--json",)])
@pytest.mark.parametrize("command", ["replay", "explain"])
def test_control_characters_never_reach_the_terminal(warmgate, tmp_path, command, flags):
    request = one_call(HOSTILE + "\x9b", "row " * 2000, task=HOSTILE)
    result = warmgate(command, write_lines(tmp_path / "in\x1b.jsonl", [request]), *flags)
    assert result.code == 0
    assert "<script>window.hacked=1</script>" in result.out
    assert "[red]" in result.out
    assert (result.out + result.err).replace("\n", "").isprintable()


def compared(warmgate, tmp_path, *flags, **configs):
    for name, config in configs.items():
        (tmp_path / name).write_text(json.dumps(config))
        flags += ("--config", tmp_path / name)
    return warmgate("replay", write_lines(tmp_path / "in.jsonl", whole(3)), *flags)


@pytest.mark.parametrize("order", [("strict", "plain"), ("plain", "strict")])
def test_a_config_that_refuses_is_worse_however_cheap(warmgate, tmp_path, order):
    configs = {"plain": {}, "strict": {"context_budget": {"window": 2000, "mode": "reject"}}}
    configs = {name: configs[name] for name in order}
    runs = dict(
        zip(order, compared(warmgate, tmp_path, "--json", **configs).json["runs"], strict=True)
    )
    assert runs["strict"]["prompt_tokens"] < runs["plain"]["prompt_tokens"]
    assert (runs["strict"]["worse"], runs["plain"]["worse"]) == (True, False)
    out = compared(warmgate, tmp_path, **configs).out
    assert "strict WORSE" in out
    assert f"It refuses {runs['strict']['refusals']['over_budget']} of 24 requests" in out
    assert out.index("Requests refused") < out.index("Names and ids lost") < out.index("Prefill")
    costs = out[out.index("Prefill") : out.index("Uncached")]
    assert costs.count("not comparable") == 3
    assert "better" not in costs


@pytest.mark.parametrize("order", [("roomy", "tight"), ("tight", "roomy")])
def test_losing_names_is_a_trade_if_it_costs_less_and_else_worse(replay, order):
    names = " ".join(f"item_{number}" for number in range(400))
    messages = [
        *one_call("read", names)["messages"],
        *one_call("read", "a " * 1200)["messages"][1:],
    ]
    traffic = [{"messages": [*messages, {"role": "assistant", "content": names}]}]
    configs = {"roomy": {}, "tight": {"context_budget": {"window": 3400}}}
    configs = {name: configs[name] for name in order}
    uncached = dict(zip(order, replay(traffic, "--cache-tokens", 16, **configs), strict=True))
    assert uncached["tight"]["facts"]["kept"] < uncached["roomy"]["facts"]["kept"]
    assert uncached["tight"]["mean_prefill_tokens"] < uncached["roomy"]["mean_prefill_tokens"]
    assert (uncached["tight"]["mark"], uncached["tight"]["worse"]) == ("trade", False)
    assert uncached["roomy"]["mark"] == ("" if order[0] == "roomy" else "trade")
    cached = dict(zip(order, replay(traffic, **configs), strict=True))
    assert cached["tight"]["mean_prefill_tokens"] > cached["roomy"]["mean_prefill_tokens"]
    assert (cached["tight"]["mark"], cached["tight"]["worse"]) == ("worse", True)


def test_the_settings_that_differ_are_listed(warmgate, tmp_path):
    other = {"routing": {"policy": "round_robin"}, "context_budget": {"summaries": True}}
    out = compared(warmgate, tmp_path, a={}, b=other, c={"context_budget": {"mode": "trim"}}).out
    assert "routing.policy: round_robin (A has warm)" in out
    assert "summaries.every_turns: 10 (A has none), which a replay ignores" in out
    assert "The simulation leaves out summaries." in " ".join(out.split())
    assert "b WORSE" in out
    assert "c SAME" in out
    assert "The same settings as A" in out
    assert "context_budget.mode" not in out


def test_a_narrow_terminal_keeps_every_figure_whole(warmgate, tmp_path, monkeypatch):
    configs = {f"{'long-name-' * 9}{number}": {} for number in range(6)}
    runs = compared(warmgate, tmp_path, "--json", **configs).json["runs"]
    monkeypatch.setenv("COLUMNS", "40")
    words = compared(warmgate, tmp_path, **configs).out.split()
    assert words.count(f"{runs[0]['miss_causes']['new_text']:,}") == 6
    assert words.count(f"{runs[0]['hit_rate']:.1%}") >= 6


def test_the_speeds_come_from_flags(replay):
    (run,) = replay([ask("word " * 999)], "--prefill-speed", 500, "--decode-speed", 4)
    assert run["mean_first_token_seconds"] == pytest.approx(run["prompt_tokens"] / 500 + 1 / 4)
