"""`replay` and `plan` count the edits whose text was in the forwarded prompt."""

import json

import pytest

from tests.gateway.apis.forms import FORMS
from tests.gateway.diagnostics.traffic import tool, write_lines

LINES = [f"    total_{number} = price({number}) * quantity" for number in range(120)]
OLD = "\n".join(LINES[60:63])
HUNK = f" {LINES[60]}\n-{LINES[61]}\n+    pass\n {LINES[62]}\n"
BLOCK = f"a.py\n<<<<<<< SEARCH\n{OLD}\n=======\n    pass\n>>>>>>> REPLACE\n"
REPLACE = {"path": "a.py", "old_string": OLD, "new_string": "pass"}
# The file is read and then cleared, since no prompt has room for it beside what follows.
TIGHT = {"context_budget": {"window": 3400, "reserve_output": 400, "recall": False}}


def exchange(number, arguments, result):
    function = {"name": "do", "arguments": json.dumps(arguments)}
    call = {"id": f"c{number}", "type": "function", "function": function}
    return [
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": f"c{number}", "content": result},
    ]


def conversation(edit, read=None, said=""):
    messages = [{"role": "system", "content": "Code."}, {"role": "user", "content": "Mend it."}]
    messages += exchange(0, {"path": "a.py"}, read or "\n".join(LINES))
    messages += exchange(1, {"run": "tests"}, "word " * 2400)
    messages += exchange(2, edit, "Done.")
    messages[-2]["content"] = said
    return {"messages": [*messages, {"role": "assistant", "content": "Ok."}], "tools": [tool("do")]}


@pytest.fixture
def run(warmgate, tmp_path):
    def command(name, traffic, *flags):
        (tmp_path / "roomy").write_text("{}")
        (tmp_path / "tight").write_text(json.dumps(TIGHT))
        configs = ("--config", tmp_path / "roomy") if name == "replay" else ()
        configs += ("--config", tmp_path / "tight")
        result = warmgate(name, write_lines(tmp_path / "in.jsonl", [traffic]), *configs, *flags)
        assert result.code == 0, result.err
        return result

    return command


def edits(run, traffic):
    roomy, tight = (each["edits"] for each in run("replay", traffic, "--json").json["runs"])
    assert roomy["made"] == roomy["seen"] == tight["made"]
    return tight["made"], tight["seen"]


@pytest.mark.parametrize(
    ("arguments", "made"),
    [
        (REPLACE, 1),
        ({"edits": [{"oldText": OLD, "newText": ""}, {"oldText": LINES[70], "newText": ""}]}, 2),
        ({"search": OLD[10:-5], "replace": "pass"}, 1),
        ({"input": f"*** Begin Patch\n*** Update File: a.py\n@@\n{HUNK}*** End Patch"}, 1),
        ({"cmd": ["git", f"--- a/a.py\n+++ b/a.py\n@@ -61,3 +61,3 @@\n{HUNK}"]}, 1),
        ({"diff": BLOCK}, 1),
        ({**REPLACE, "old_string": f"{OLD}\nnever_read = True"}, 1),
        ({**REPLACE, "old_string": "never_read = True"}, 0),
        ({"search": OLD}, 0),
        ({"path": "b.py", "content": OLD}, 0),
        ({"old": 1, "new": None}, 0),
    ],
)
def test_an_edit_is_known_by_its_form(run, arguments, made):
    assert edits(run, conversation(arguments)) == (made, 0)


def test_an_edit_may_stand_in_the_reply_itself(run):
    assert edits(run, conversation({}, said=BLOCK)) == (1, 0)


@pytest.mark.parametrize("margin", ["{:6}\t", "{}→", "{} | ", "L{}: ", "src/a.py:{}:", "+"])
def test_lines_are_neighbours_whatever_their_margin(run, margin):
    lines = [f"x={number}" for number in range(100, 220)]  # each too short to count alone
    read = "\r\n".join(margin.format(number) + line for number, line in enumerate(lines))
    traffic = conversation({**REPLACE, "old_string": "\n".join(lines[60:63])}, read)
    assert edits(run, traffic) == (1, 0)
    traffic["messages"][3]["content"] = json.dumps({"output": read})
    assert edits(run, traffic) == (1, 0)


@pytest.mark.parametrize("api", FORMS)
def test_every_api_counts_alike(run, api):
    traffic = {"model": "any", **conversation(REPLACE)}
    traffic["tools"][0]["function"]["description"] = "Does it."
    assert edits(run, FORMS[api](traffic)) == (1, 0)


def test_an_edit_is_seen_only_if_all_its_text_is_there(run):
    for shown, seen in ((OLD, 1), ("\n".join(LINES[60:62]), 0)):
        traffic = conversation(REPLACE)
        traffic["messages"][5]["content"] += f"\n{shown}"
        assert edits(run, traffic) == (1, seen)


@pytest.mark.parametrize("command", [["replay"], ["plan", "--concurrency", 1, "--requests", 20]])
def test_the_reports_show_edits_where_there_are_any(run, tmp_path, command):
    (name, *flags), page = command, tmp_path / "report.html"
    out = run(name, conversation(REPLACE), *flags, "--html", page).out
    for report in (" ".join(out.split()), page.read_text()):
        assert "Edits seen, of 1" in report
        assert "loses the text" in report
    assert "Edits seen" not in run(name, conversation({}), *flags).out
