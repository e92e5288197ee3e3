import json
import re

import pytest

from tests.gateway.diagnostics.traffic import one_call, scripts, write_lines
from tests.support.rig import ask

LONG = scripts(turns=20)[0]


@pytest.fixture
def explain(warmgate, tmp_path):
    def run(request, *flags, config=None):
        (tmp_path / "in.json").write_text(
            json.dumps(request, indent=2), "utf-8-sig", newline="\r\n"
        )
        if config:
            (tmp_path / "c.yaml").write_text(json.dumps(config))
            flags += ("--config", tmp_path / "c.yaml")
        return warmgate("explain", tmp_path / "in.json", *flags)

    return run


@pytest.mark.parametrize(("body", "code"), [(LONG[-1], 0), (ask("word " * 7000), 1)])
async def test_json_is_what_the_gateway_returns(rig, explain, body, code):
    config = {"context_budget": {"window": 6000}, "repairs": {"sort_tools": True}}
    client = await rig.gateway(*await rig.simulated(1), **config)
    result = explain({**body, "model": "another"}, "--json", config=config)
    assert (result.code, result.json) == (code, (await client.post(body, "/v1/budget")).json)


def test_it_shows_pools_and_cuts_with_their_figures(explain):
    config = {"context_budget": {"window": 6000, "pools": {"history": 1500}}}
    shown, report = explain(LONG[-1], config=config).out, explain(LONG[-1], "--json", config=config)
    use = report.json["pools"]["history"]
    assert re.search(rf"history +{use['original_tokens']:,} +{use['tokens']:,} +1,500 +█+·*", shown)
    assert report.json["cuts"]
    for cut in report.json["cuts"]:
        assert re.search(rf"{cut['step']} +{cut['saved_tokens']:,}", shown)


def test_steps_fall_where_the_forwarded_prefix_changes(explain):
    forwarded = [explain(body, "--json", "--window", 6000).json["messages"] for body in LONG]
    broken = [t for t in range(1, 20) if forwarded[t][: len(forwarded[t - 1])] != forwarded[t - 1]]
    assert len(broken) > 1
    assert f"turns: {', '.join(map(str, broken))}." in explain(LONG[-1], "--window", 6000).out


def test_the_largest_message_and_tool_come_first(explain):
    shown = explain(one_call("orders", "row " * 900)).out
    assert re.search(r"Largest messages.*\n.*\n *messages\[2\], result of orders +1 +9\d\d", shown)
    assert re.search(r"Largest tools.*\n.*\n *orders +\d\d +9\d\d", shown)


def test_the_window_comes_from_the_flag_the_config_or_the_model(explain):
    config = {"context_budget": {"window": 20_000}}
    assert explain(ask(), "--json").json["window"] == 8192
    assert explain(ask(), "--json", config=config).json["window"] == 20_000
    assert explain(ask(), "--json", "--window", 10_000, config=config).json["window"] == 10_000


def test_a_request_that_would_be_refused_is_still_explained(explain):
    result = explain(ask("word " * 9000))
    assert result.code == 1
    assert re.search(r"user_constraints +9,0\d\d", result.out)
    assert "Refused: This model's maximum context length is 8192" in result.out


def test_a_malformed_request_is_named(explain):
    result = explain({"messages": [{"role": "user", "content": 7}]})
    assert result.code == 2
    assert re.search(r"in.json: .*messages\[0\].content", result.err)


def test_a_file_of_many_requests_is_sent_to_replay(warmgate, tmp_path):
    result = warmgate("explain", write_lines(tmp_path / "in.jsonl", [ask(), ask()]))
    assert (result.code, "warmgate replay" in result.err) == (2, True)


def test_a_config_needs_none_of_its_secrets_but_is_still_checked(explain):
    config = {
        "admin_key": {"env": "A_KEY_THAT_IS_NOT_SET"},
        "tls": {"certificate": "absent.pem"},
        "context_budget": {"window": 5000},
    }
    assert explain(ask(), "--json", config=config).json["window"] == 5000
    assert "no such setting" in explain(ask(), config={"context_budgte": {}}).err


def test_a_syntax_error_is_named_by_its_line(warmgate, tmp_path):
    (tmp_path / "in.json").write_text('{\n "messages": [\n  {"role" "user"}\n ]\n}', "utf-8-sig")
    assert "line 3" in warmgate("explain", tmp_path / "in.json").err


def test_a_whole_conversation_is_explained_by_its_last_request(explain):
    messages = [*ask()["messages"], {"role": "assistant", "content": "word " * 9000}]
    assert explain({"messages": messages}, "--json").json["messages"] == messages[:1]
