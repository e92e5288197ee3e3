"""One conversation gives the same counts in every form of file, and nothing is lost silently."""

import json
from pathlib import Path

import pytest

from tests.gateway.diagnostics.traffic import one_call, write_lines
from tests.support.models import model_folder
from tests.support.rig import ask

SYSTEM, TASK, THANKS = "You track parcels.", "Where is parcel 7731?", "Thanks. Was it signed for?"
RESULT, ANSWER, LAST = "It reached depot_12 today. " * 40, "It is at depot_12.", "Not yet."
ARGUMENTS = {"parcel": "7731"}
SCHEMA = {"type": "object", "properties": {"parcel": {"type": "string"}}}
ABOUT = {"name": "track", "description": "Finds a parcel."}
FUNCTION = {**ABOUT, "parameters": SCHEMA}
CALL = {"name": "track", "arguments": json.dumps(ARGUMENTS)}


def say(role, content, **more):
    return {"role": role, "content": content, **more}


def around(*round_of_calls):
    ending = [say("assistant", ANSWER), say("user", THANKS), say("assistant", LAST)]
    return [say("user", TASK), *round_of_calls, *ending]


CHAT = {
    "messages": [
        say("system", SYSTEM),
        *around(
            say("assistant", None, tool_calls=[{"id": "c", "type": "function", "function": CALL}]),
            say("tool", RESULT, tool_call_id="c"),
        ),
    ],
    "tools": [{"type": "function", "function": FUNCTION}],
}
MESSAGES = {
    "system": SYSTEM,
    "messages": around(
        say("assistant", [{"type": "tool_use", "id": "c", "name": "track", "input": ARGUMENTS}]),
        say("user", [{"type": "tool_result", "tool_use_id": "c", "content": RESULT}]),
    ),
    "tools": [{**ABOUT, "input_schema": SCHEMA}],
}
RESPONSES = {
    "instructions": SYSTEM,
    "input": around(
        {"type": "function_call", "call_id": "c", **CALL},
        {"type": "function_call_output", "call_id": "c", "output": RESULT},
    ),
    "tools": [{"type": "function", **FUNCTION}],
}
FUNCTIONS = {
    "messages": [
        say("system", SYSTEM),
        *around(say("assistant", None, function_call=CALL), say("function", RESULT, name="track")),
    ],
    "functions": [FUNCTION],
}
TURNS = [
    ("human", TASK),
    ("function_call", json.dumps({"name": "track", "arguments": ARGUMENTS})),
    ("observation", RESULT),
    *(("gpt", ANSWER), ("human", THANKS), ("gpt", LAST)),
]
SHAREGPT = {
    "id": "one",
    "system": SYSTEM,
    "conversations": [{"from": who, "value": value} for who, value in TURNS],
    "tools": json.dumps([FUNCTION]),
}
BORROWED = {"user": "human", "assistant": "gpt"}
FORMS = {
    "messages": MESSAGES,
    "responses": RESPONSES,
    "functions": FUNCTIONS,
    "sharegpt": SHAREGPT,
    "roles": CHAT
    | {"messages": [m | {"role": BORROWED.get(m["role"], m["role"])} for m in CHAT["messages"]]},
    "batch": {"custom_id": "1", "method": "POST", "url": "/v1/chat/completions", "body": CHAT},
    "responses batch": {"custom_id": "1", "url": "/v1/responses", "body": RESPONSES},
    "anthropic batch": {"custom_id": "1", "params": MESSAGES},
}
LAYOUTS = {
    "array": lambda values: json.dumps(values),
    "indented array": lambda values: "\ufeff\r\n" + json.dumps(values, indent=2),
    "indented objects": lambda values: "\r\n".join(json.dumps(v, indent=2) for v in values),
}


def requests_of(conversation):
    key = "input" if "input" in conversation else "messages"
    return [conversation | {key: conversation[key][:end]} for end in (-5, -3, -1)]


def counts(report):
    return [report[key] for key in ("original_tokens", "prompt_tokens", "pools")]


@pytest.fixture
def run(warmgate, tmp_path):
    def run(command, values, *flags, layout=None):
        path = write_lines(tmp_path / "in.json", values)
        if layout:
            path.write_text(LAYOUTS[layout](values), "utf-8")
        return warmgate(command, path, *flags)

    return run


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_counts(run, form):
    explained = run("explain", [FORMS[form]], "--json")
    assert counts(explained.json) == counts(run("explain", [CHAT], "--json").json)
    replayed = run("replay", [FORMS[form]], "--json")
    assert replayed.json == run("replay", [CHAT], "--json").json
    assert replayed.json["runs"][0]["requests"] == 3
    assert explained.err + replayed.err == ""


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_counts(run, layout):
    for command, values in (("explain", [CHAT]), ("replay", [CHAT, SHAREGPT, ask()])):
        lines = run(command, values, "--json").json
        assert run(command, values, "--json", layout=layout).json == lines


def test_a_bare_list_of_messages_is_a_conversation(run):
    bare = run("explain", CHAT["messages"], "--json", layout="array").json
    assert bare == run("explain", [{"messages": CHAT["messages"]}], "--json").json


@pytest.mark.parametrize("body", [MESSAGES, RESPONSES])
def test_a_log_of_requests_in_another_api_is_one_conversation(run, body):
    result = run("replay", requests_of(body))
    assert "3 requests in 1 conversation" in result.out
    assert result.out == run("replay", requests_of(CHAT)).out


@pytest.mark.parametrize(("body", "place"), [(MESSAGES, "messages[2]"), (RESPONSES, "input[2]")])
def test_explain_names_places_as_the_body_has_them(run, body, place):
    assert f"{place}, result of track" in run("explain", [body]).out


@pytest.mark.parametrize(("body", "api"), [(MESSAGES, "messages"), (RESPONSES, "responses")])
async def test_the_gateway_reports_on_every_api(rig, body, api):
    client = await rig.gateway(*await rig.simulated(1))
    request = requests_of(body)[-1]
    report = (await client.post(request, "/v1/budget")).json
    assert counts(report) == counts((await client.post(requests_of(CHAT)[-1], "/v1/budget")).json)
    assert (report["api"], report["warnings"]) == (f"/v1/{api}", [])
    assert {key: report[key] for key in request} == request


async def test_the_gateway_warns_of_what_a_worker_would_ignore(rig):
    client = await rig.gateway(*await rig.simulated(1))
    report = (await client.post(requests_of(FUNCTIONS)[-1], "/v1/budget")).json
    places = [warning.partition(" is not counted")[0] for warning in report["warnings"]]
    assert places == ["functions", "messages[2].function_call", "The role of messages[3]"]


def with_result(*content):
    result = {"type": "tool_result", "tool_use_id": "c", "content": list(content)}
    return MESSAGES | {"messages": [*MESSAGES["messages"][:2], say("user", [result])]}


PARTS = [{"type": "output_text", "text": text} for text in ("One.", "Two.")]
DOCUMENT = {"type": "document", "source": {"type": "text", "data": "A long contract."}}
PDF = {"type": "document", "source": {"type": "base64", "data": "JVBERi0="}}


@pytest.mark.parametrize("command", ["explain", "replay"])
@pytest.mark.parametrize(
    ("body", "place"),
    [
        (one_call("read", "x") | {"system": "Terse."}, "system"),
        (ask() | {"background": "The shop opens at nine."}, "background"),
        ({"messages": [{"role": "user", "text": "Hi"}]}, "messages[0].text"),
        ({"messages": [say("user", [{"type": "text", "value": "Hi"}])]}, "content[0].value"),
        ({"messages": [say("user", "Hi"), say("narrator", "Later.")]}, "The role of messages[1]"),
        (ask() | {"documents": [{"text": "Open at nine."}]}, "documents"),
        (with_result(PDF), "messages[2].content[0].content[0]"),
        ({"messages": [say("user", [DOCUMENT])]}, "messages[0].content[0]"),
        ({"input": "Hi", "tools": [{"type": "web_search"}]}, "tools[0]"),
        ({"input": "Hi", "previous_response_id": "resp_1"}, "previous_response_id"),
        ({"input": [say("user", "Hi"), say("assistant", PARTS), say("user", "So")]}, "content[1]"),
    ],
)
def test_text_that_is_not_counted_is_named(run, command, body, place):
    result = run(command, [body])
    assert result.code == 0
    assert "in.json, line 1: " in result.err
    assert f"{place} is not counted" in result.err


@pytest.mark.parametrize("batched", [False, True])
def test_numbers_and_booleans_are_read_as_vllm_reads_them(run, batched):
    body = ask(max_tokens="256", truncate_prompt_tokens=9.0, stream="false")
    result = run("replay", [{"custom_id": "1", "body": body} if batched else body])
    assert (result.code, result.err) == (0, "")


def test_a_template_that_shows_no_tools_is_named(run):
    result = run("replay", [CHAT], "--model", Path(model_folder("phi3")), "--json")
    left_out = {warning.rpartition("leaves out ")[2] for warning in result.json["warnings"]}
    assert left_out == {"tools.", "tool calls.", "tool messages."}


def test_a_warning_is_given_once_with_its_count(run):
    unanswered = SHAREGPT | {"conversations": SHAREGPT["conversations"][:-1]}
    (warning,) = run("replay", [CHAT, *[unanswered] * 3], "--json").json["warnings"]
    assert warning.startswith("line 2: What follows the last reply is not counted")
    assert warning.endswith("The same holds for 2 more.")


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ({"conversations": [{"from": "narrator", "value": "Hi"}]}, "conversations[0].from must"),
        ({"conversations": [{"from": "function_call", "value": "f("}]}, "conversations[0].value"),
        (SHAREGPT | {"tools": "track"}, "tools is a string that does not hold JSON"),
        ({"url": "/v1/embeddings", "body": {"input": "Hi"}}, "`url` must be one of"),
        ({"system": "Hi", "messages": [say("user", [7])]}, "messages[0].content[0]"),
        ({"input": [{"type": 7}]}, "input[0].type"),
        (7, "must be a JSON object"),
    ],
)
def test_a_broken_item_is_named(run, value, cause):
    result = run("replay", [CHAT, value], layout="indented array")
    assert (result.code, result.out) == (2, "")
    assert "in.json, item 2: " in result.err
    assert cause in result.err


def test_a_broken_document_is_named_by_its_cause(warmgate, tmp_path):
    path = tmp_path / "in.json"
    path.write_text('\n[\n {"messages": []},\n {"messages" []}\n]')
    assert "(line 4)" in warmgate("replay", path).err
    path.write_text(json.dumps(CHAT), "utf-16")
    assert "Save it as UTF-8" in warmgate("replay", path).err
