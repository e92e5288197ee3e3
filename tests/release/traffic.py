"""Messages and worker replies for this folder's tests."""

from aiohttp import web

from tests.support.stub_worker import USAGE, answer


def say(role, content, **fields):
    return {"role": role, "content": content, **fields}


def filler(label, sentences):
    """Text of about ten tokens a sentence."""
    return " ".join(f"Part {n} of {label} is in good order." for n in range(sentences))


def tool_round(call_id, name, result):
    call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": "{}"}}
    return [say("assistant", None, tool_calls=[call]), say("tool", result, tool_call_id=call_id)]


def chat(turns, topic="parcel", sentences=7):
    messages = [say("user", f"Find my {topic}. Never call after six.")]
    for turn in range(turns):
        reply = filler(f"{topic} {turn}", sentences)
        messages += [say("assistant", reply), say("user", f"Go on, step {turn}.")]
    return {"messages": messages}


def cache_metrics(cache_tokens):
    """The `/metrics` page of an idle vLLM worker."""
    return (
        "vllm:num_requests_running 0\nvllm:num_requests_waiting 0\nvllm:kv_cache_usage_perc 0\n"
        f'vllm:cache_config_info{{block_size="16",num_gpu_blocks="{cache_tokens // 16}"}} 1\n'
    )


def asks_for_summary(body):
    return "structured_outputs" in body


def summarising(text):
    """A stub worker's handler that answers every request for a summary with this text."""

    async def reply(request):
        if not asks_for_summary(await request.json()):
            return await answer(request)
        choice = {"message": say("assistant", text), "finish_reason": "stop"}
        return web.json_response({"choices": [choice], "usage": USAGE})

    return reply
