"""The openings of the conversations in `stored/`. Changing one orphans its stored summaries.

A summary's key is a hash of the messages that it covers, as the release read them. So each shape
that could be read in another way has a conversation of its own.
"""

from tests.release.traffic import filler, say, tool_round

TASK = say("user", "Fix the build. Never push.")
REPLY = say("assistant", "I will run the tests.")
GO_ON = say("user", "Go on.")
OUTPUT = "$ pytest -q\nFAILED tests/test_io.py::test_read\n1 failed in 0.31s\nexit code 1"
REMINDER = "<system-reminder>The todo list is empty.</system-reminder>"
PICTURE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
LONG = filler("the contract", 22)
RULES = "<rules>\nFrom docs/AGENTS.md, for this folder:\nAlways sign the tag.\n</rules>"


def text(words, kind="text", **fields):
    return {"type": kind, "text": words, **fields}


def marked(message, pool):
    return message | {"x-warmgate-pool": pool}


def commands(command, output):
    """Three turns in a row in which the client runs a reply's command and sends back its output."""
    turns = [(command.format(n), output.format(f"{OUTPUT} {n}")) for n in range(3)]
    return [m for reply, sent in turns for m in (say("assistant", reply), say("user", sent))]


def called(name, arguments, result, call_id="c1"):
    call, answer = tool_round(call_id, name, result)
    call["tool_calls"][0]["function"]["arguments"] = arguments
    return [call, answer]


FIRST_SHAPES = {
    "plain": [TASK, REPLY, GO_ON],
    "second user message": [
        say("user", "<environment>cwd: /repo</environment>"),
        say("user", "<task>\nFix the build.\n</task>\nNever push."),
        REPLY,
        GO_ON,
    ],
    "tagged user text": [
        say("user", "<task>\nFix the build.\n</task>"),
        REPLY,
        say("user", "<feedback>\nNever push, and keep the old flags.\n</feedback>"),
    ],
    "tagged output": [TASK, REPLY, say("user", f"<output>\n{OUTPUT}\n</output>")],
    "untagged output": [TASK, REPLY, say("user", OUTPUT)],
    "pasted text": [TASK, REPLY, say("user", f"I get this:\n```\n{OUTPUT}\n```\nWhy?")],
    "later system message": [TASK, REPLY, say("system", "The todo list is empty."), GO_ON],
    "reminder in user message": [TASK, REPLY, say("user", f"{REMINDER}\nUse tabs.")],
    "tool result": [TASK, *tool_round("c1", "run", OUTPUT)],
    "skill result": [TASK, *tool_round("c1", "Skill", "# Releasing\nAlways sign the tag.")],
    "retrieved text": [TASK, *tool_round("c1", "search", "The build needs Python 3.11.")],
    "reasoning": [TASK, REPLY | {"reasoning": "The tests come first."}, GO_ON],
    "picture": [TASK, REPLY, say("user", [text("See this."), PICTURE])],
}
"""The shapes that release 3dcb65a told apart. Release fa94251 told apart those below too."""

USER_SHAPES = {
    "repeated tag": [TASK, *commands("<run>make {}</run>", "<output>\n{}\n</output>")],
    "repeated fence": [TASK, *commands("```sh\nmake {}\n```", "```\n{}\n```")],
    "repeated header": [TASK, *commands("<run>make {}</run>", "[run for 'make'] Result:\n{}")],
    "observation": [TASK, *commands("Action: make {}", "Observation: {}")],
    "words beside output": [
        TASK,
        *commands("<run>make {}</run>", "<output>\n{}\n</output>\nKeep the old flags."),
    ],
    "long prose": [TASK, REPLY, say("user", f"Read this.\n\n{LONG}\n\nWhat is missing?")],
    "long block": [TASK, REPLY, say("user", f"Read this.\n<file>\n{LONG}\n</file>\nIs it fine?")],
    "nested and unclosed tags": [
        TASK,
        REPLY,
        say("user", "<a><a>one</a> two</a>\n<b>never closed\n~~~\nmake\n~~~\n"),
    ],
    "crlf and chinese": [TASK, REPLY, say("user", "不要推送。\r\n```\r\nmake 🙂\r\n```\r\n")],
    "several parts": [TASK, REPLY, say("user", [text(REMINDER), text(""), text("Use tabs.")])],
    "pinned words": [TASK, REPLY, marked(say("user", f"{REMINDER}\nOK."), "user_constraints")],
    "marked as result": [TASK, REPLY, marked(say("user", OUTPUT), "tool_results"), GO_ON],
    "marked as history": [TASK, REPLY, marked(say("user", "We spoke before."), "history"), GO_ON],
    "passage before the task": [marked(say("user", "A FAQ."), "retrieval"), TASK, REPLY, GO_ON],
    "skill in user message": [TASK, *tool_round("c1", "Skill", "Loading."), say("user", LONG)],
    "reminder beside result": [TASK, *tool_round("c1", "run", OUTPUT), say("user", REMINDER)],
}

AGENT_SHAPES = {
    "instruction file": [TASK, *called("read", '{"path": "AGENTS.md"}', "Always sign the tag.")],
    "attached instructions": [TASK, *tool_round("c1", "read", f"{OUTPUT}\n{RULES}")],
    "plan": [TASK, *called("todo_write", '{"todos": ["build", "tag"]}', "Saved.")],
    "pinned result": [
        TASK,
        tool_round("c1", "run", OUTPUT)[0],
        marked(say("tool", OUTPUT, tool_call_id="c1"), "user_constraints"),
    ],
    "result in parts": [TASK, *tool_round("c1", "run", [text(OUTPUT), text("Done.")])],
    "result with picture": [TASK, *tool_round("c1", "look", [text("The page."), PICTURE])],
    "the user's answer as a result": [TASK, *tool_round("c1", "ask_user", "No, keep the flags.")],
    "think tags": [TASK, say("assistant", "<think>Tests first.</think>\nI will test."), GO_ON],
    "developer message": [TASK, REPLY, say("developer", "The sandbox is read-only."), GO_ON],
}

_USE = {"type": "tool_use", "id": "c1", "name": "run", "input": {"command": "make 目标"}}
_RESULT = {"type": "tool_result", "tool_use_id": "c1", "content": OUTPUT}
_THOUGHT = {"type": "thinking", "thinking": "The tests come first.", "signature": "s"}
MESSAGES_SHAPES = {
    "tool use": [
        TASK,
        say("assistant", [_THOUGHT, text("I will build."), _USE]),
        say("user", [_RESULT, text(REMINDER), text("Use tabs.")]),
    ],
    "failed tool use": [
        TASK,
        say("assistant", [_USE]),
        say("user", [_RESULT | {"is_error": True, "content": [text(OUTPUT), text("Failed.")]}]),
    ],
}

_CALL = {"call_id": "c1", "name": "run"}
RESPONSES_SHAPES = {
    "function call": [
        say("user", [text("Fix the build.", "input_text"), text("Never push.", "input_text")]),
        {"type": "reasoning", "id": "r1", "summary": [text("Tests first.", "summary_text")]},
        {"type": "function_call", **_CALL, "arguments": '{"command":"make"}'},
        {"type": "function_call_output", "call_id": "c1", "output": OUTPUT},
    ],
    "custom tool call": [
        TASK,
        {"type": "custom_tool_call", **_CALL, "input": "*** Begin Patch\n+目标\n*** End Patch"},
        {"type": "custom_tool_call_output", "call_id": "c1", "output": OUTPUT},
    ],
}

SHAPES = FIRST_SHAPES | USER_SHAPES | AGENT_SHAPES | MESSAGES_SHAPES | RESPONSES_SHAPES
