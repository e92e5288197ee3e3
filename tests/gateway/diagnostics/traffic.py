"""Generated conversations, and the ways in which clients spoil their prefix."""

import json
from itertools import count, islice
from random import Random

from gateway.simulator import conversations

HOSTILE = "<script>window.hacked=1</script>\x1b[2J\u202e[red]"


def scripts(number=1, turns=8, seed=0):
    return [list(agent.requests()) for agent in islice(conversations(seed, turns=turns), number)]


def whole(number=1, turns=8):
    agents = islice(conversations(turns=turns), number)
    return [{"messages": agent.messages, "tools": agent.tools} for agent in agents]


def with_clock(requests, ticks=None):
    for tick, request in zip(ticks or count(), requests, strict=False):
        system, *rest = request["messages"]
        first, _, others = system["content"].partition("\n")
        content = f"{first}\nCurrent time: 09:{tick // 60:02}:{tick % 60:02}\n{others}"
        yield {**request, "messages": [{**system, "content": content}, *rest]}


def with_shuffled_tools(requests):
    dice = Random(1)
    for request in requests:
        yield {**request, "tools": dice.sample(request["tools"], len(request["tools"]))}


def tool(name):
    return {"type": "function", "function": {"name": name, "parameters": {"type": "object"}}}


def one_call(name, result, task="Look it up."):
    call = {"id": "c1", "type": "function", "function": {"name": name, "arguments": "{}"}}
    messages = [
        {"role": "user", "content": task},
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": result},
    ]
    return {"messages": messages, "tools": [tool(name)]}


def write_lines(path, values):
    path.write_text("".join(json.dumps(value) + "\n" for value in values))
    return path


async def send(client, requests):
    """Returns the model's status once every request is accounted for."""

    async def served():
        models = (await client.status())["models"].values()
        return next(iter(models))

    for request in requests:
        reply = await client.post(request)
        assert reply.status == 200, reply.raw
    return await served()
