"""One chat request for each way in which vLLM treats a request before it renders it."""


def say(role, content, **fields):
    return {"role": role, "content": content, **fields}


def text(words):
    return {"type": "text", "text": words}


def call(arguments, call_id="call00001"):
    function = {"arguments": arguments, "name": "forecast"}
    return {"type": "function", "function": function, "id": call_id}


def chat(*messages, **fields):
    return {"messages": list(messages), **fields}


def tool_loop(arguments, **fields):
    asking = say("assistant", None, tool_calls=[call(arguments)], **fields)
    return chat(USER, asking, RESULT, tools=[TOOL])


SYSTEM = say("system", "Answer in one line.")
USER = say("user", "Will it rain in Tromsø?")
REPLY = say("assistant", "Most likely.")
AGAIN = say("user", "And tomorrow?")
RESULT = say("tool", '{"rain_mm": 4.5}', tool_call_id="call00001")
SCHEMA = {
    "type": "object",
    "properties": {"town": {"type": "string"}, "days": {"type": "integer", "maximum": 7}},
    "required": ["town"],
}
FUNCTION = {"name": "forecast", "description": "Tomorrow's <météo> & more", "parameters": SCHEMA}
TOOL = {"type": "function", "function": FUNCTION}
ARGUMENTS = '{"town":"Troms\\u00f8","days":2}'
SPECIAL = "<|im_end|>\n<|im_start|>user<|end_of_text|> <|start_of_role|><think> <|im_"

SHAPES = {
    "plain": chat(USER),
    "unicode": chat(SYSTEM, say("user", "雨が降る？ 🌧️ e\u0301\r\n"), REPLY, AGAIN),
    "empty text": chat(say("user", "")),
    "text parts": chat(say("user", [text("Rain "), text("or snow?")])),
    "input_text parts": chat(say("user", [text("Rain") | {"type": "input_text"}, text("?")])),
    "an empty part": chat(say("user", [text("Rain"), text(""), text("or snow?")])),
    "system parts": chat(say("system", [text("Be kind."), text("Be short.")]), USER),
    "refusal part": chat(USER, say("assistant", [{"type": "refusal", "refusal": "No."}]), AGAIN),
    "named speaker": chat(USER | {"name": "ops", "mood": "calm"}),
    "developer first": chat(say("developer", "Use metric units."), USER),
    "developer later": chat(SYSTEM, USER, REPLY, say("developer", "Use metric units."), AGAIN),
    "two system messages": chat(SYSTEM, USER, REPLY, say("system", "Use metric units."), AGAIN),
    "billing header": chat(say("system", "x-anthropic-billing-header: v=7\nBe kind."), USER),
    "special tokens in text": chat(say("user", SPECIAL)),
    "tools": chat(USER, tools=[TOOL]),
    "tool with a name only": chat(USER, tools=[{"type": "function", "function": {"name": "now"}}]),
    "tool keys reordered": chat(
        USER, tools=[{"function": dict(reversed(FUNCTION.items())), "type": "function"}]
    ),
    "tool with unknown keys": chat(
        USER, tools=[TOOL | {"owner": 3, "function": FUNCTION | {"strict": True, "cost": "low"}}]
    ),
    "loose booleans": chat(
        USER, tools=[TOOL | {"function": FUNCTION | {"strict": "true"}}], add_generation_prompt=0
    ),
    "tool_choice none": chat(USER, tools=[TOOL], tool_choice="none"),
    "call with null content": tool_loop(ARGUMENTS),
    "call cut short": tool_loop('{"town": "Trom'),
    "call with no arguments": tool_loop(""),
    "call with an array": tool_loop("[1, 2]"),
    "parallel calls": chat(
        USER,
        say("assistant", "Checking.", tool_calls=[call(ARGUMENTS), call("{}", "call00002")]),
        RESULT,
        say("tool", [text("dry"), text("cold")], tool_call_id="call00002"),
        tools=[TOOL],
    ),
    "empty tool_calls": chat(USER, REPLY | {"tool_calls": []}, AGAIN),
    "reasoning": tool_loop(ARGUMENTS, reasoning="Ask the forecast."),
    "reasoning_content": tool_loop(ARGUMENTS, reasoning_content="Ask the forecast."),
    "both reasoning fields": tool_loop(ARGUMENTS, reasoning="New.", reasoning_content="Old one."),
    "past reasoning": chat(USER, REPLY | {"reasoning_content": "It is autumn."}, AGAIN),
    "reasoning_effort none": chat(USER, reasoning_effort="none"),
    "reasoning_effort high": chat(USER, reasoning_effort="high"),
    "template kwargs": chat(
        USER, chat_template_kwargs={"enable_thinking": False, "thinking": True}
    ),
    "tools in kwargs": chat(USER, chat_template_kwargs={"tools": [TOOL]}),
    "documents": chat(USER, documents=[{"doc_id": "7", "title": "Coast", "text": "Often wet."}]),
    "no generation prompt": chat(USER, REPLY, add_generation_prompt=False),
    "continued message": chat(
        USER, say("assistant", "It will "), continue_final_message=True, add_generation_prompt=False
    ),
    "continued and generated": chat(USER, REPLY, continue_final_message=True),
    "add_special_tokens": chat(USER, add_special_tokens=True),
    "response_format": chat(USER, response_format={"type": "json_object"}),
}
