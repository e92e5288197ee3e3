"""A model that makes a fixed series of tool calls, with vLLM's replies and true token counts."""

import json
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import yaml
from aiohttp import web

from budget.serving import text_of, tool_name
from gateway.protocols.protocol import encode_event
from gateway.protocols.responses.read import read_responses
from tests.real.clients.recipes import recipe
from tests.support.stub_worker import DONE, open_stream, refuse

ASIDE = "Some logs were read."
"""This answers a request that is not the next of the script, as for a title or a summary."""


@dataclass(frozen=True)
class Prompt:
    ids: np.ndarray
    text: str
    """The text is all that the template got, with the calls' arguments."""
    repeated_tokens: int
    """An earlier prompt began with this many of the tokens."""


class ScriptedModel:
    def __init__(self, tokenizer, window, calls=(), answer="The work is finished."):
        self.prompts, self.asides, self.refused = [], [], 0
        self._tokenizer, self._window = tokenizer, window
        self._calls, self._answer = calls, answer

    def __str__(self):
        new_tokens = sum(len(p.ids) - p.repeated_tokens for p in self.prompts + self.asides)
        counts = f"{self.steps} steps, {len(self.asides)} other requests"
        return f"{counts}, {self.hit_rate:.1%} hits, {new_tokens:,} tokens to compute"

    @property
    def hit_rate(self):
        prompts = self.prompts + self.asides
        return sum(p.repeated_tokens for p in prompts) / sum(len(p.ids) for p in prompts)

    @property
    def steps(self):
        """The number of turns whose prompt was shorter than the one before."""
        sizes = [len(prompt.ids) for prompt in self.prompts]
        return sum(now < before for before, now in pairwise(sizes))

    async def behind_gateway(self, rig, **settings):
        """The URL of a gateway with the manual's config, whose one worker is this model."""
        config = yaml.safe_load(recipe("Agents and chat UIs")[0]["warmgate.yaml"])
        worker = await rig.stub(model=config["aliases"]["default"], window=self._window)
        worker.reply = self.reply
        return (await rig.gateway(worker, **config, **settings)).url

    async def reply(self, request):
        body = await request.json()
        chat = read_responses(body).request if "input" in body else body
        prompt = self._read(chat)
        if len(prompt.ids) >= self._window:
            self.refused += 1
            return await refuse(400, "This model's maximum context length is exceeded.")(request)
        turn, call, text = len(self.prompts), None, ASIDE
        if self._calls and not chat.get("tools"):
            self.asides.append(prompt)
        else:
            self.prompts.append(prompt)
            call = self._calls[turn] if turn < len(self._calls) else None
            text = "" if call else self._answer
        if call and call[0] not in map(tool_name, chat["tools"]):
            return await refuse(400, f"The script needs the tool {call[0]}.")(request)
        function = call and {"name": call[0], "arguments": json.dumps(call[1])}
        write = _response_events if "input" in body else _chat_events
        whole, events = write(f"call_{turn}", function, text, prompt)
        if not body.get("stream"):
            return web.json_response(whole)
        stream = await open_stream(request)
        await stream.write(events)
        return stream

    def _read(self, chat):
        ids, texts = np.array(self._tokenizer.prompt(chat).ids), []
        for message in chat["messages"]:
            calls = message.get("tool_calls") or ()
            texts += [text_of(message), *(call["function"]["arguments"] for call in calls)]
        shared = [_shared_tokens(ids, p.ids) for p in self.prompts + self.asides]
        return Prompt(ids, "\n".join(texts), max(shared, default=0))


def _shared_tokens(ids, earlier):
    length = min(len(ids), len(earlier))
    return int(np.cumprod(ids[:length] == earlier[:length]).sum())


def _chat_events(call_id, function, text, prompt):
    message = {"role": "assistant", "content": text}
    if function:
        message["tool_calls"] = [
            {"index": 0, "id": call_id, "type": "function", "function": function}
        ]
    choice = {"index": 0, "finish_reason": "tool_calls" if function else "stop"}
    tokens = len(prompt.ids)
    usage = {"prompt_tokens": tokens, "completion_tokens": 20, "total_tokens": tokens + 20}
    about = {"id": f"chatcmpl-{call_id}", "created": 1, "model": "default"}
    chunks = [{"choices": [{**choice, "delta": message}]}, {"choices": [], "usage": usage}]
    events = [encode_event({**about, "object": "chat.completion.chunk", **c}) for c in chunks]
    whole = {"object": "chat.completion", "choices": [{**choice, "message": message}]}
    return about | whole | {"usage": usage}, b"".join([*events, DONE])


def _response_events(call_id, function, text, prompt):
    if function:
        item = {"type": "function_call", "call_id": call_id, **function}
    else:
        content = [{"type": "output_text", "text": text, "annotations": []}]
        item = {"type": "message", "role": "assistant", "content": content}
    item |= {"id": f"item_{call_id}", "status": "completed"}
    tokens = len(prompt.ids)
    usage = {"input_tokens": tokens, "output_tokens": 20, "total_tokens": tokens + 20}
    whole = {"id": f"resp_{call_id}", "status": "completed", "output": [item], "usage": usage}
    events = [
        {"type": "response.created", "response": {"id": whole["id"], "status": "in_progress"}},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": whole},
    ]
    return whole, b"".join(map(encode_event, events))
