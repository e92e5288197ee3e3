"""One chat request, as clients of the other two APIs would write it."""

import json

from aiohttp import web

from tests.support.rig import CHAT

MESSAGES, RESPONSES = "/v1/messages", "/v1/responses"
EPHEMERAL = {"cache_control": {"type": "ephemeral"}}


def as_chat(chat):
    return {**chat, "max_tokens": 4}


def as_messages(chat):
    system, *rest = chat["messages"]
    messages = []
    for before, message in zip(chat["messages"], rest, strict=False):
        if message["role"] == "tool":
            if before["role"] != "tool":
                messages.append({"role": "user", "content": []})
            result = {"type": "tool_result", "tool_use_id": message["tool_call_id"]}
            result |= {"is_error": True} if message.get("is_error") else {}
            messages[-1]["content"].append({**result, "content": message["content"], **EPHEMERAL})
            continue
        blocks = [{"type": "text", "text": message["content"], **EPHEMERAL}]
        if thought := message.get("reasoning"):
            blocks.insert(0, {"type": "thinking", "thinking": thought, "signature": "s"})
        for call in message.get("tool_calls", ()):
            name, arguments = call["function"]["name"], json.loads(call["function"]["arguments"])
            blocks.append({"type": "tool_use", "id": call["id"], "name": name, "input": arguments})
        messages.append({"role": message["role"], "content": blocks})
    tools = [
        {"name": f["name"], "description": f["description"], "input_schema": f["parameters"]}
        for f in _functions(chat)
    ]
    request = {"system": system["content"], "messages": messages, "max_tokens": 4}
    return {"model": chat["model"], **request} | ({"tools": tools} if tools else {})


def as_responses(chat):
    system, *rest = chat["messages"]
    items = []
    for number, message in enumerate(rest):
        role, text = message["role"], message["content"]
        if role == "tool":
            result = {"type": "function_call_output", "call_id": message["tool_call_id"]}
            status = "incomplete" if message.get("is_error") else "completed"
            items.append({**result, "output": text, "status": status})
        elif role == "user":
            items.append({"role": role, "content": [{"type": "input_text", "text": text}]})
        else:
            if thought := message.get("reasoning"):
                content = [{"type": "reasoning_text", "text": thought}]
                items.append({"type": "reasoning", "id": "rs", "summary": [], "content": content})
            said = [{"type": "output_text", "text": text, "annotations": []}]
            items.append({"type": "message", "id": f"msg_{number}", "role": role, "content": said})
            for call in message.get("tool_calls", ()):
                items.append({"type": "function_call", "call_id": call["id"], **call["function"]})
    tools = [{"type": "function", **function} for function in _functions(chat)]
    request = {"instructions": system["content"], "input": items, "max_output_tokens": 4}
    return {"model": chat["model"], **request, "tools": tools}


FORMS = {CHAT: as_chat, MESSAGES: as_messages, RESPONSES: as_responses}


def _functions(chat):
    return [tool["function"] for tool in chat.get("tools", ())]


def thinking(chat, model="stub"):
    """The same conversation with reasoning, and with arguments spaced as vLLM writes them."""
    messages = json.loads(json.dumps(chat["messages"]))
    for number, message in enumerate(messages):
        for call in message.get("tool_calls", ()):
            call["function"]["arguments"] = json.dumps(json.loads(call["function"]["arguments"]))
            message["reasoning"] = f"Step {number}: " + "one more thing to check, " * 12
    return {**chat, "model": model, "messages": messages}


def chatty(chat):
    """The same conversation after so many short exchanges that the oldest have to fold."""
    exchanges = [
        message
        for number in range(40)
        for message in (
            {"role": "assistant", "content": f"Idea {number} is this: " + "and so on, " * 60},
            {"role": "user", "content": f"No, it is not idea {number}, go on."},
        )
    ]
    return {**chat, "messages": chat["messages"][:2] + exchanges + chat["messages"][2:]}


def strings(value):
    if isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from strings(child)
    elif isinstance(value, str):
        yield value


async def quiet(request):
    """A reply without usage, from which the gateway learns nothing about its count."""
    return web.json_response({})
