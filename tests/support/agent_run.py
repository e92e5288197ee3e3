"""One agent's run, as a request in each of the three APIs."""

import json

from tests.support.rig import CHAT

MESSAGES, RESPONSES = "/v1/messages", "/v1/responses"
APIS = (CHAT, MESSAGES, RESPONSES)
_SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
_OPTIONS = {
    CHAT: {
        "max_tokens": 4,
        "tools": [{"type": "function", "function": {"name": "read", "parameters": _SCHEMA}}],
    },
    MESSAGES: {"max_tokens": 4, "tools": [{"name": "read", "input_schema": _SCHEMA}]},
    RESPONSES: {
        "max_output_tokens": 4,
        "tools": [{"type": "function", "name": "read", "parameters": _SCHEMA}],
    },
}


def agent_request(path, model, steps, task="Find the bug.", question_after=None, lines=30):
    """The request after `steps` tool calls. The user may ask again after one of them."""
    items = [{"role": "user", "content": task}]
    for step in range(1, steps + 1):
        result = "\n".join(f"line {n} of file {step} is fine" for n in range(lines))
        items += _exchange(path, f"call_{step}", {"path": f"{step}.py"}, result)
        if step == question_after:
            items += [
                {"role": "assistant", "content": "Done."},
                {"role": "user", "content": "Now add a test."},
            ]
    return {"model": model, "input" if path == RESPONSES else "messages": items, **_OPTIONS[path]}


def _exchange(path, call_id, arguments, result):
    function = {"name": "read", "arguments": json.dumps(arguments)}
    if path == CHAT:
        call = {"id": call_id, "type": "function", "function": function}
        return [
            {"role": "assistant", "content": "", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call_id, "content": result},
        ]
    if path == RESPONSES:
        return [
            {"type": "function_call", "call_id": call_id, **function},
            {"type": "function_call_output", "call_id": call_id, "output": result},
        ]
    use = {"type": "tool_use", "id": call_id, "name": "read", "input": arguments}
    told = {"type": "tool_result", "tool_use_id": call_id, "content": result}
    return [{"role": "assistant", "content": [use]}, {"role": "user", "content": [told]}]
