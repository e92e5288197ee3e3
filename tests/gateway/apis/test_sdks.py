"""SDKs and agent frameworks, unchanged but for the base URL, in a tool loop past the window."""

import json

import agents
import anthropic
import openai
import pytest
from aiohttp import web
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langsmith import tracing_context

from tests.gateway.apis.forms import MESSAGES, RESPONSES, strings
from tests.support.rig import CHAT

WINDOW, ROUNDS = 2048, 12
TASK = "Read the log, page by page. Never restart anything."
SCHEMA = {"type": "object", "properties": {"page": {"type": "integer"}}, "required": ["page"]}
DONE = "The disk is full."


def read_log(page: int) -> str:
    """Read one page of the log."""
    return "\n".join(f"page {page} line {line}: all is well so far" for line in range(40))


class Model:
    """Asks for the page after the one that it sees last, and refuses a prompt past its window."""

    def __init__(self, tokenizer):
        self.tokenizer, self.pages = tokenizer, 0

    async def reply(self, request):
        body = await request.json()
        seen = list(strings(body.get("messages") or body["input"]))
        assert sum(map(self.tokenizer.count, seen)) < WINDOW
        assert TASK in seen
        assert not self.pages or read_log(self.pages) in seen
        self.pages += 1
        call = (f"call_{self.pages}", {"page": self.pages}) if self.pages <= ROUNDS else None
        about = {"id": f"reply_{self.pages}", "model": "stub"}
        return web.json_response(about | WORDINGS[request.path](*call or (None, None)))


def chat_reply(call_id, arguments):
    function = {"name": "read_log", "arguments": json.dumps(arguments)}
    calls = {"tool_calls": [{"id": call_id, "type": "function", "function": function}]}
    message = {"role": "assistant", **(calls if call_id else {"content": DONE})}
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if call_id else "stop"}
    return {"object": "chat.completion", "created": 0, "choices": [choice]}


def messages_reply(call_id, arguments):
    call = {"type": "tool_use", "id": call_id, "name": "read_log", "input": arguments}
    content = [call if call_id else {"type": "text", "text": DONE}]
    end = {"stop_reason": "tool_use" if call_id else "end_turn", "usage": {"output_tokens": 1}}
    return {"type": "message", "role": "assistant", "content": content, **end}


def responses_reply(call_id, arguments):
    item = {"type": "function_call", "call_id": call_id, "name": "read_log"}
    item["arguments"] = json.dumps(arguments)
    if not call_id:
        said = [{"type": "output_text", "text": DONE, "annotations": []}]
        item = {"type": "message", "role": "assistant", "content": said}
    output = [{**item, "id": f"item_{call_id}", "status": "completed"}]
    return {"object": "response", "created_at": 0, "status": "completed", "output": output}


WORDINGS = {CHAT: chat_reply, MESSAGES: messages_reply, RESPONSES: responses_reply}


def openai_client(url):
    return openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0)


async def openai_chat(url):
    tools = [{"type": "function", "function": {"name": "read_log", "parameters": SCHEMA}}]
    messages = [{"role": "user", "content": TASK}]
    async with openai_client(url) as client:
        while True:
            reply = await client.chat.completions.create(
                model="stub", messages=messages, tools=tools
            )
            messages.append(message := reply.choices[0].message)
            if not message.tool_calls:
                return message.content
            for call in message.tool_calls:
                page = read_log(**json.loads(call.function.arguments))
                messages.append({"role": "tool", "tool_call_id": call.id, "content": page})


async def openai_responses(url):
    tools = [{"type": "function", "name": "read_log", "parameters": SCHEMA}]
    items = [{"role": "user", "content": TASK}]
    async with openai_client(url) as client:
        while True:
            reply = await client.responses.create(model="stub", input=items, tools=tools)
            if reply.output_text:
                return reply.output_text
            (call,) = reply.output
            page = read_log(**json.loads(call.arguments))
            items += call, {"type": "function_call_output", "call_id": call.call_id, "output": page}


async def anthropic_tool_runner(url):
    @anthropic.beta_async_tool(name="read_log")
    async def tool(page: int) -> str:
        """Read one page of the log."""
        return read_log(page)

    async with anthropic.AsyncAnthropic(base_url=url, api_key="none", max_retries=0) as client:
        runner = client.beta.messages.tool_runner(
            model="stub",
            max_tokens=8192,
            tools=[tool],
            messages=[{"role": "user", "content": TASK}],
        )
        return (await runner.until_done()).content[0].text


async def langchain_agent(url):
    model = ChatOpenAI(model="stub", base_url=f"{url}/v1", api_key="none", max_retries=0)
    with model.root_client, tracing_context(enabled=False):
        async with model.root_async_client:
            state = await create_agent(model, [read_log]).ainvoke({"messages": [("user", TASK)]})
    return state["messages"][-1].text


async def openai_agents(url):
    agents.set_tracing_disabled(True)
    async with openai_client(url) as client:
        model = agents.OpenAIResponsesModel("stub", client)
        agent = agents.Agent("reader", model=model, tools=[agents.function_tool(read_log)])
        return (await agents.Runner.run(agent, TASK, max_turns=ROUNDS + 1)).final_output


@pytest.mark.parametrize(
    "loop", [openai_chat, openai_responses, anthropic_tool_runner, langchain_agent, openai_agents]
)
async def test_a_tool_loop_runs_past_the_window(rig, loop):
    model, worker = Model(await rig.tokenizer()), await rig.stub(window=WINDOW)
    worker.reply = model.reply
    gateway = await rig.gateway(worker)
    assert await loop(gateway.url) == DONE
    assert len(worker.received) == ROUNDS + 1
    assert ROUNDS * model.tokenizer.count(read_log(1)) > 2 * WINDOW
