"""The Messages and Responses APIs against vLLM's own renderer, and on real engines."""

import secrets

import anthropic
import openai
import pytest

from gateway.simulator.conversations import conversations
from tests.gateway.apis import shapes
from tests.gateway.apis.forms import FORMS, MESSAGES, RESPONSES, chatty, quiet, thinking
from tests.real.vllm import OLDER_RENDERER, RENDERER, engine, renderers
from tests.support.models import SMOLLM2, model_folder
from tests.support.rig import CHAT
from tests.support.stub_worker import refuse

# The first takes content as text. The second takes parts, and only a leading system message.
TEMPLATES = ("qwen3", "qwen3_5_think")
CASES = [*((RENDERER, name) for name in TEMPLATES), (OLDER_RENDERER, TEMPLATES[0])]
WINDOW = 8192
JSON = {"content-type": "application/json"}


@pytest.fixture(scope="module")
def renderer_urls():
    flags = ("--served-model-name", "stub", "--max-model-len", str(WINDOW))
    folders = [model_folder(name) for name in TEMPLATES]
    with (
        renderers(folders, *flags) as newer,
        renderers(folders[:1], *flags, build=OLDER_RENDERER) as older,
    ):
        yield {case: server.url for case, server in zip(CASES, newer + older, strict=True)}


@pytest.fixture(params=CASES, ids=lambda case: f"{case[0][1]}-{case[1]}")
def case(request):
    return request.param


@pytest.fixture
async def rendered(case, rig, renderer_urls):
    """Gives the gateway's reply to a request, and vLLM's ids for what was forwarded."""
    (_, version), template = case
    worker = await rig.stub(window=WINDOW, root=model_folder(template))
    worker.reply, worker.version = quiet, version
    gateway = await rig.gateway(worker)
    renderer = await rig.client(renderer_urls[case], None)

    async def both(path, body):
        reply = await gateway.post(body, path)
        assert reply.status == 200, reply.raw
        theirs = await renderer.post(worker.received[-1].raw, f"{path}/render", JSON)
        assert theirs.status == 200, theirs.raw
        return reply, theirs.json["token_ids"]

    return both


@pytest.mark.parametrize(
    ("path", "bodies"), [(MESSAGES, shapes.MESSAGES), (RESPONSES, shapes.RESPONSES)]
)
async def test_every_shape_is_counted_as_vllm_renders_it(rendered, case, path, bodies):
    if path == RESPONSES and case[0] == RENDERER:
        bodies = shapes.RESPONSES_SINCE_036 | bodies
    ours, theirs = {}, {}
    for name, body in bodies.items():
        reply, ids = await rendered(path, {"model": "stub", "max_tokens": 1, **body})
        ours[name], theirs[name] = int(reply.headers["x-warmgate-prompt-tokens"]), len(ids)
    assert ours == theirs
    assert int(reply.headers["x-warmgate-original-tokens"]) > WINDOW


async def test_one_conversation_in_three_apis_reaches_the_model_as_the_same_tokens(rendered):
    chats = list(next(conversations(turns=60)).requests())
    for chat in [*chats[2::12], chatty(chats[-1])]:
        prompts = []
        for path, form in FORMS.items():
            reply, ids = await rendered(path, form(thinking(chat)))
            assert int(reply.headers["x-warmgate-prompt-tokens"]) == len(ids)
            prompts.append(ids)
        assert prompts[0] == prompts[1] == prompts[2]
    assert int(reply.headers["x-warmgate-original-tokens"]) > 3 * WINDOW


async def chat_turn(client, body, stream):
    options = {"stream": True, "stream_options": {"include_usage": True}} if stream else {}
    raw = await client.chat.completions.with_raw_response.create(**body, **options)
    last = [chunk async for chunk in raw.parse()][-1] if stream else raw.parse()
    return raw.headers, last.usage.prompt_tokens, last.usage.prompt_tokens_details.cached_tokens


async def messages_turn(client, body, stream):
    if stream:
        async with client.messages.stream(**body) as events:
            headers, message = events.response.headers, await events.get_final_message()
    else:
        raw = await client.messages.with_raw_response.create(**body)
        headers, message = raw.headers, await raw.parse()
    usage, cached = message.usage, message.usage.cache_read_input_tokens
    return headers, usage.input_tokens + cached + (usage.cache_creation_input_tokens or 0), cached


async def responses_turn(client, body, stream):
    raw = await client.responses.with_raw_response.create(**body, stream=stream)
    last = [event async for event in raw.parse()][-1].response if stream else raw.parse()
    return raw.headers, last.usage.input_tokens, last.usage.input_tokens_details.cached_tokens


TURNS = {CHAT: chat_turn, MESSAGES: messages_turn, RESPONSES: responses_turn}


async def sdk(rig, gateway, path=CHAT, key="none"):
    options = {"api_key": key, "max_retries": 0}
    if path == MESSAGES:
        client = anthropic.AsyncAnthropic(base_url=gateway.url, **options)
    else:
        client = openai.AsyncOpenAI(base_url=f"{gateway.url}/v1", **options)
    return await rig.enter_async_context(client)


def two_turns():
    first = [
        {"role": "system", "content": f"Case {secrets.token_hex(8)}. " + "Look closely. " * 50},
        {"role": "user", "content": "Why is the log so long?"},
    ]
    call = {"id": "call1", "type": "function", "function": {"name": "read", "arguments": "{}"}}
    second = [
        {"role": "assistant", "content": "I will read it.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "call1", "content": "naïve 你好: disk full"},
    ]
    return [{"model": SMOLLM2, "messages": messages} for messages in (first, first + second)]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("path", FORMS)
async def test_the_count_is_the_engines_and_the_second_turn_is_cached(
    rig, engine_pair, path, stream
):
    gateway = await rig.gateway(*engine_pair, health_check_seconds=1)
    client, turns = await sdk(rig, gateway, path), []
    for chat in two_turns():
        headers, tokens, cached = await TURNS[path](client, FORMS[path](chat), stream)
        assert int(headers["x-warmgate-prompt-tokens"]) == tokens
        turns.append((tokens, cached))
    print(path, stream, turns)
    (first_tokens, first_cached), (_, cached) = turns
    assert first_cached == 0
    assert cached > first_tokens - 32
    await gateway.until_metric("cached_tokens_total", cached)


async def test_counting_routes_agree_with_the_engine(rig, engine_pair):
    gateway = await rig.gateway(*engine_pair, health_check_seconds=1)
    worker, chat = await rig.client(engine_pair[0].url, None), two_turns()[1]
    for path, body in [("/v1/messages/count_tokens", FORMS[MESSAGES](chat)), ("/tokenize", chat)]:
        ours, theirs = await gateway.post(body, path), await worker.post(body, path, JSON)
        assert (ours.status, ours.json) == (200, theirs.json)


async def test_a_stored_response_is_its_tenants_through_any_replica(rig, monkeypatch):
    for name in ("ann", "bob", "salt"):
        monkeypatch.setenv(name, f"{name}-secret")
    monkeypatch.setenv("VLLM_ENABLE_RESPONSES_API_STORE", "1")
    tenants = {name: {"keys": [{"env": name}]} for name in ("ann", "bob")}
    settings = {"tenants": tenants, "salt_secret": {"env": "salt"}, "health_check_seconds": 1}
    other = await rig.stub(model=SMOLLM2, root=SMOLLM2, window=4096)
    other.reply = refuse(404)
    with engine() as storing:
        ann = await sdk(rig, await rig.gateway(storing, **settings), key="ann-secret")
        replica = await rig.gateway(other, storing, **settings)
        ann_again, bob = [await sdk(rig, replica, key=f"{name}-secret") for name in tenants]
        body = FORMS[RESPONSES](two_turns()[0])
        first = await ann.responses.create(**body)

        more = {**body, "input": "Go on.", "previous_response_id": first.id}
        headers, tokens, cached = await responses_turn(ann_again, more, stream=True)
        print(headers["x-warmgate-prompt-tokens"], tokens, cached)
        assert headers["x-warmgate-worker"] == storing.url
        assert int(headers["x-warmgate-prompt-tokens"]) == pytest.approx(tokens, abs=4)
        assert cached > first.usage.input_tokens - 32
        assert (await ann_again.responses.retrieve(first.id)).output_text == first.output_text
        with pytest.raises(openai.NotFoundError):
            await bob.responses.create(**more)

        queued = await ann.responses.create(
            **{**body, "max_output_tokens": 2000}, background=True, extra_body={"ignore_eos": True}
        )
        assert (await ann_again.responses.cancel(queued.id)).status == "cancelled"

        for path, form in FORMS.items():
            chat = two_turns()[0]
            alone = await rig.gateway(storing, **settings)
            clients = [await sdk(rig, alone, path, f"{n}-secret") for n in ("ann", "bob", "ann")]
            hits = [(await TURNS[path](client, form(chat), False))[2] > 0 for client in clients]
            assert hits == [False, False, True]
