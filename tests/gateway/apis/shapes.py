"""Requests that exercise each rule by which vLLM converts the Messages and Responses APIs."""

SCHEMA = {"properties": {"z": {"type": "string"}, "a": {"type": "integer"}}}
LOG = "\n".join(f"line {number}: naïve worker {number * 37} is up" for number in range(40))


def text(words, **keys):
    return {"type": "text", "text": words, **keys}


def says(role, *content):
    plain = len(content) == 1 and isinstance(content[0], str)
    return {"role": role, "content": content[0] if plain else list(content)}


def use(number):
    return {"type": "tool_use", "id": f"call{number}", "name": "read", "input": {"z": "é", "a": 1}}


def result(number, content):
    return {"type": "tool_result", "tool_use_id": f"call{number}", "content": content}


TASK = says("user", "Find the fault.")
READ = {"name": "read", "input_schema": SCHEMA}
GREP = {"name": "grep", "description": "It's a search", "input_schema": SCHEMA, "strict": True}
BILLING = text("x-anthropic-billing-header: cch=1\nsecond line")
THOUGHT = {"type": "thinking", "thinking": "Let me see.", "signature": "s"}
REDACTED = {"type": "redacted_thinking", "data": "opaque"}
DOCUMENT = {
    "type": "document",
    "title": "Lease",
    "source": {"type": "text", "data": "Rent is due."},
}
FOUND = {"type": "search_result", "title": "Wiki", "source": "kb/7", "content": [text("Monthly.")]}
PDF = {"type": "document", "source": {"type": "base64", "data": "JVBERi0="}}
MESSAGES_ROUND = [
    says("assistant", THOUGHT, REDACTED, THOUGHT, text("First"), use(1), text("then"), use(2)),
    says("user", text("Go on."), result(1, LOG), result(2, [text(LOG), text(""), text("end")])),
]


def change(kind, **tool):
    return says("system", {"type": f"tool_{kind}", "tool": tool})


MESSAGES = {
    "plain": {"messages": [TASK]},
    "system blocks": {"system": [BILLING, text("One."), text("Two.")], "messages": [TASK]},
    "system text": {"system": BILLING["text"], "messages": [TASK]},
    "text blocks": {"messages": [says("user", text("a"), text(""), text("b", cache_control={}))]},
    "empty user": {"messages": [TASK, says("assistant", "Hm"), says("user"), says("user", "On")]},
    "later system": {
        "system": "Be brief.",
        "messages": [TASK, says("assistant", "Hm"), TASK, says("system", BILLING, text("Now!"))],
    },
    "tools": {"messages": [TASK], "tools": [READ, GREP], "tool_choice": {"type": "none"}},
    "parallel round": {"messages": [TASK, *MESSAGES_ROUND], "tools": [READ]},
    "documents in a result": {
        "messages": [TASK, says("assistant", use(1)), says("user", result(1, [DOCUMENT, FOUND]))]
    },
    "no result": {"messages": [TASK, says("assistant", use(1)), says("user", result(1, None))]},
    "result in a reply": {"messages": [TASK, says("assistant", result(1, [text("x")])), TASK]},
    "prefill": {"messages": [TASK, says("assistant", "The fault is")]},
    "no thinking": {"messages": [TASK], "thinking": {"type": "disabled"}},
    "effort": {"messages": [TASK], "output_config": {"effort": "high"}},
    "template kwargs": {"messages": [TASK], "chat_template_kwargs": {"enable_thinking": False}},
    "chat's own fields": {
        "messages": [TASK],
        "add_generation_prompt": False,
        "truncate_prompt_tokens": 2,
    },
    "tool changes": {
        "tools": [{**READ, "defer_loading": True}, GREP],
        "messages": [
            TASK,
            change("addition", type="tool_reference", name="read"),
            change("removal", type="tool_reference", name="grep"),
            change("addition", type="tool_definition", definition={**GREP, "name": "find"}),
        ],
    },
    "long": {"messages": [TASK, *MESSAGES_ROUND * 12], "tools": [READ]},
}


def part(kind, words):
    return {"type": kind, "text": words}


def reply(*words, **keys):
    return {
        "type": "message",
        **says("assistant", *(part("output_text", w) for w in words)),
        **keys,
    }


def call(number, **keys):
    named = {"call_id": f"call{number}", "name": "read", "arguments": '{"z": "é", "a": 1}'}
    return {"type": "function_call", **named, **keys}


def output(number, content, kind="function_call_output"):
    return {"type": kind, "call_id": f"call{number}", "output": content}


FUNCTION = {"type": "function", "name": "read", "parameters": SCHEMA, "strict": False}
NAMESPACE = {"type": "namespace", "name": "fs", "description": "Files", "tools": [FUNCTION]}
REASONING = {"type": "reasoning", "summary": [], "content": [part("reasoning_text", "Let me see.")]}
SUMMARY = {"type": "reasoning", "summary": [part("summary_text", "In short.")]}
PATCH = {"type": "custom_tool_call", "call_id": "call3", "name": "patch", "input": "+ é"}
RESPONSES_ROUND = [
    *(REASONING, call(1), reply("First", "unseen"), call(2, namespace="fs"), PATCH),
    output(1, LOG),
    output(2, [part("input_text", LOG), part("input_text", "end")]),
    output(3, "done", "custom_tool_call_output"),
    says("user", part("input_text", "Go"), part("input_text", "on.")),
]
CUSTOM = {"type": "custom", "name": "patch"}
TOOLS = [FUNCTION, NAMESPACE, CUSTOM, {"type": "web_search"}]

RESPONSES = {
    "plain": {"input": "Find the fault."},
    "instructions": {"instructions": BILLING["text"], "input": [TASK]},
    "developer": {"instructions": "One.", "input": [says("developer", "Two."), TASK]},
    "system part": {"input": [says("system", part("input_text", BILLING["text"])), TASK]},
    "two replies": {"input": [TASK, reply("a"), says("assistant", "b"), SUMMARY, SUMMARY, TASK]},
    "tools": {"input": [TASK], "tools": TOOLS},
    "one tool twice": {"input": [TASK], "tools": [FUNCTION, FUNCTION]},
    "tool search": {"input": [TASK], "tools": [{"type": "tool_search", "execution": "client"}]},
    "more tools": {
        "tools": [FUNCTION],
        "input": [{"type": "additional_tools", "role": "developer", "tools": TOOLS}, TASK],
    },
    "parallel round": {"input": [TASK, *RESPONSES_ROUND[:-1]], "tools": TOOLS},
    "unfinished": {"input": [TASK, reply("The fault is", status="incomplete")]},
    "no thinking": {"input": [TASK], "reasoning": {"effort": "none"}},
    "template kwargs": {"input": [TASK], "chat_template_kwargs": {"enable_thinking": False}},
    "chat's own fields": {
        "input": [TASK],
        "add_generation_prompt": False,
        "truncate_prompt_tokens": 2,
    },
    "custom tools in a namespace": {
        "input": [TASK, {**PATCH, "namespace": "fs"}, output(3, "ok", "custom_tool_call_output")],
        "tools": [{**NAMESPACE, "tools": [FUNCTION, {**CUSTOM, "description": LOG}]}],
    },
    "deferred custom tool": {"input": [TASK], "tools": [{**CUSTOM, "defer_loading": True}]},
    "loose types": {"input": [TASK], "tools": [{**FUNCTION, "strict": "true"}], "stream": "false"},
    "long": {"input": [TASK, *RESPONSES_ROUND * 12], "tools": TOOLS},
}

GRAMMAR = {"type": "grammar", "syntax": "lark", "definition": 'start: "+ " /.+/ LF\nLF: "\\n"'}
WITH_GRAMMAR = {**CUSTOM, "description": "Edits a file.", "format": GRAMMAR}
SEALED = {"type": "encrypted_content", "encrypted_content": LOG}
AGENT = {
    "type": "agent_message",
    "author": "/root/scout",
    "recipient": "/root",
    "content": [part("input_text", "Found:"), SEALED],
}
RESPONSES_SINCE_036 = {
    "grammar": {
        "input": [TASK],
        "tools": [WITH_GRAMMAR, {**CUSTOM, "name": "b", "format": GRAMMAR}],
    },
    "grammar in a namespace": {"input": [TASK], "tools": [{**NAMESPACE, "tools": [WITH_GRAMMAR]}]},
    "agent message": {"input": [TASK, reply("Asking."), AGENT]},
    "no call id": {"input": [TASK, call(1), {"type": "function_call_output", "output": "ok"}]},
    "long, with agents": {"input": [TASK, *[reply("Asking."), AGENT] * 30]},
}
"""An older vLLM refuses these."""

CODEX = {
    "instructions": "You are a coding agent.",
    "input": [
        {"type": "message", **says("developer", part("input_text", "Ask before you delete."))},
        {
            "type": "message",
            **says("user", part("input_text", "<cwd>/app</cwd>"), part("input_text", "Hi")),
        },
        reply("I will look."),
        call(1, call_id="call_Zx81kQm0Lw7TbV2e"),
        output(1, [part("input_text", "disk full")]) | {"call_id": "call_Zx81kQm0Lw7TbV2e"},
    ],
    "tools": [FUNCTION],
    "tool_choice": "auto",
    "parallel_tool_calls": False,
    "store": False,
}
"""A second turn in the form that Codex sends: every text is a part, and call ids are long."""
