"""The counter's token ids against those of vLLM's own renderer."""

import json
from itertools import islice
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest

from budget.counting import ChatTokenizer
from budget.errors import InvalidRequestError
from gateway.simulator import conversations
from tests.budget.counting.shapes import SHAPES, chat, say
from tests.real.vllm import OLDER_RENDERER, RENDERER, renderers
from tests.support.models import GRANITE, SMOLLM2, SMOLLM3, template_path

MODELS = (SMOLLM2, SMOLLM3, GRANITE)
TEMPLATES = (
    *("qwen2_5", "qwen3", "qwen3_coder", "qwen3_5_think", "llama3_1", "llama3_2"),
    *("gemma3", "gemma4", "glm4moe", "glm5", "deepseekv3", "mistral_medium_3_5"),
)
CASES = [(RENDERER, model, None) for model in MODELS] + [
    (build, SMOLLM2, template) for build in (RENDERER, OLDER_RENDERER) for template in TEMPLATES
]
REFUSED = "refused"


@pytest.fixture(scope="module")
def urls():
    flags = ("--trust-request-chat-template", "--max-model-len", "8192")
    with (
        renderers(MODELS, *flags) as servers,
        renderers([SMOLLM2], *flags, build=OLDER_RENDERER) as (older,),
    ):
        newer = {(RENDERER, m): server.url for m, server in zip(MODELS, servers, strict=True)}
        yield newer | {(OLDER_RENDERER, SMOLLM2): older.url}


@pytest.fixture(scope="module", params=CASES, ids=lambda c: f"{c[0][1]}-{c[2] or c[1]}")
def both(request, urls):
    """Gives our ids and vLLM's for a request. One renderer can try many templates."""
    build, model, name = request.param
    template = template_path(name).read_text() if name else None
    tokenizer = ChatTokenizer.load(model, chat_template=template)
    fields = {"max_tokens": 1} | ({"chat_template": template} if template else {})
    return lambda chat: (_ours(tokenizer, chat), _theirs(urls[build, model], chat | fields))


def _ours(tokenizer, chat):
    try:
        return tokenizer.prompt(chat).ids.tolist()
    except InvalidRequestError:
        return REFUSED


def _theirs(url, chat):
    headers = {"Content-Type": "application/json"}
    request = Request(f"{url}/v1/chat/completions/render", json.dumps(chat).encode(), headers)
    try:
        with urlopen(request, timeout=120) as reply:
            return json.load(reply)["token_ids"]
    except HTTPError as error:
        error.close()
        return REFUSED


def test_every_request_shape(both):
    results = {name: both(request) for name, request in SHAPES.items()}
    assert {name: pair for name, pair in results.items() if pair[0] != pair[1]} == {}
    assert sum(theirs != REFUSED for _, theirs in results.values()) > len(SHAPES) // 2


def test_a_growing_tool_loop(both):
    requests = list(next(conversations(seed=3, turns=6)).requests())
    results = [both(request) for request in requests]
    assert [ours for ours, _ in results] == [theirs for _, theirs in results]
    assert results[0][1] != REFUSED


def test_a_growing_chat(both):
    messages = next(conversations(seed=4, turns=8)).messages
    outputs = (message["content"] for message in messages if message["role"] == "tool")
    history = [messages[0]]
    for output in islice(outputs, 5):
        history.append(say("user", output))
        ours, theirs = both(chat(*history))
        assert ours == theirs != REFUSED
        history.append(say("assistant", f"<think>\nLook.\n</think>\n\n {output[:80]}\n"))
