"""The `openai` client, through `warmgate serve`, in front of two real engines."""

import openai
import pytest

from tests.support.models import SMOLLM2
from tests.support.process import served, worker_flags

WINDOW = 4096
TASK = "Find out why order 77120 was charged twice. Never refund anything yourself."


@pytest.fixture(scope="module")
def gateway(engine_pair):
    with served(*worker_flags(engine_pair)) as started:
        yield started


@pytest.fixture
def client(gateway):
    with openai.OpenAI(base_url=f"{gateway.url}/v1", api_key="none", max_retries=0) as opened:
        yield opened


def command_output(turn):
    lines = (f"payment P{turn}{line} for order {turn * 131 + line} settled" for line in range(20))
    return "<output>\n" + "\n".join(lines) + "\n</output>"


def reply_to(client, messages, stream):
    """The headers, the text and the usage of one turn."""
    options = {"stream": True, "stream_options": {"include_usage": True}} if stream else {}
    raw = client.chat.completions.with_raw_response.create(
        model=SMOLLM2, messages=messages, max_tokens=4, temperature=0, **options
    )
    if not stream:
        whole = raw.parse()
        return raw.headers, whole.choices[0].message.content, whole.usage
    *chunks, last = raw.parse()
    return raw.headers, "".join(c.choices[0].delta.content or "" for c in chunks), last.usage


def test_a_conversation_past_the_window_stays_on_one_warm_worker(gateway, client):
    messages = [
        {"role": "system", "content": "You look into billing faults."},
        {"role": "user", "content": TASK},
    ]
    workers, prompt_tokens, cached_tokens = set(), 0, 0
    for turn in range(22):
        headers, text, usage = reply_to(client, messages, stream=turn % 2)
        assert int(headers["x-warmgate-prompt-tokens"]) == usage.prompt_tokens
        workers.add(headers["x-warmgate-worker"])
        prompt_tokens += usage.prompt_tokens
        cached_tokens += usage.prompt_tokens_details.cached_tokens
        messages += [
            {"role": "assistant", "content": text},
            {"role": "user", "content": command_output(turn)},
        ]

    print(f"confirmed cached: {cached_tokens} of {prompt_tokens}")
    assert int(headers["x-warmgate-original-tokens"]) > 1.25 * WINDOW
    assert len(workers) == 1
    assert cached_tokens > 0.6 * prompt_tokens
    forwarded = client.post("/budget", body={"messages": messages}, cast_to=object)["messages"]
    assert forwarded[:2] == messages[:2]
    model = gateway.status()["models"][SMOLLM2]
    assert model["mean_drift_tokens"] == 0
    assert model["cached_tokens"] == cached_tokens


def test_a_forced_tool_call_comes_back_whole(client):
    parameters = {
        "type": "object",
        "properties": {"city": {"enum": ["Oslo"]}},
        "required": ["city"],
        "additionalProperties": False,
    }
    tool = {"name": "weather", "parameters": parameters, "strict": True}
    reply = client.chat.completions.create(
        model=SMOLLM2,
        messages=[{"role": "user", "content": "Is it cold in Oslo?"}],
        tools=[{"type": "function", "function": tool}],
        tool_choice={"type": "function", "function": {"name": "weather"}},
        max_tokens=80,
        temperature=0,
    )
    (call,) = reply.choices[0].message.tool_calls
    assert call.function.name == "weather"
    assert "Oslo" in call.function.arguments


@pytest.mark.filterwarnings("ignore:deprecated")
def test_a_text_completion_is_counted_exactly(client):
    raw = client.completions.with_raw_response.create(
        model=SMOLLM2, prompt="Naïve 你好 <|im_end|> gateway", max_tokens=2
    )
    assert int(raw.headers["x-warmgate-prompt-tokens"]) == raw.parse().usage.prompt_tokens


def test_a_task_larger_than_the_window_is_refused_with_true_counts(client):
    with pytest.raises(openai.BadRequestError) as refusal:
        reply_to(client, [{"role": "user", "content": " word" * 5000}], stream=False)
    assert refusal.value.code == "context_length_exceeded"
    assert 5000 < refusal.value.body["original_tokens"] < 5050
