"""What only a worker can judge is forwarded, and a count that may be wrong says so."""

import json

import pytest
from transformers import AutoTokenizer

from tests.gateway.apis import shapes
from tests.gateway.apis.forms import MESSAGES, RESPONSES, quiet
from tests.gateway.apis.shapes import AGENT, LOG, TASK, reply, result, says, text, use
from tests.support.models import model_folder
from tests.support.rig import CHAT, ask

COMPLETIONS = "/v1/completions"
ESTIMATED, WARNING = "x-warmgate-estimated", "x-warmgate-warning"
WINDOW = 4096
NOVEL = {"type": "novel_call", "id": "n1", "action": {"notes": LOG}}


@pytest.fixture
def start(rig):
    async def start(*versions, **options):
        workers = [await rig.stub(window=WINDOW, **options) for _ in versions]
        for worker, version in zip(workers, versions, strict=True):
            worker.reply, worker.version = quiet, version
        return await rig.gateway(*workers), workers[0]

    return start


def tokens(reply):
    assert reply.status == 200, reply.raw
    return int(reply.headers["x-warmgate-prompt-tokens"])


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (RESPONSES, {"input": [TASK, NOVEL]}),
        (RESPONSES, {"input": [NOVEL]}),
        (RESPONSES, {"input": [says("user", NOVEL)]}),
        (CHAT, {"messages": [says("user", NOVEL)]}),
        (MESSAGES, {"messages": [says("user", NOVEL)]}),
        (MESSAGES, {"messages": [TASK, says("assistant", NOVEL), TASK]}),
        (MESSAGES, {"messages": [TASK], "system": [NOVEL]}),
        (
            MESSAGES,
            {"messages": [TASK, says("assistant", use(1)), says("user", result(1, [NOVEL]))]},
        ),
    ],
)
async def test_an_unknown_type_is_forwarded_with_an_estimate(start, path, body):
    gateway, worker = await start("0.36.0")
    answer = await gateway.post(body, path)
    assert (answer.status, answer.headers.get(ESTIMATED)) == (200, "true")
    assert worker.received[0].body == body


async def test_unknown_items_count_by_their_size_and_are_cut_whole(start):
    gateway, worker = await start("0.36.0")
    items = [TASK]
    for number in range(20):
        items += {**NOVEL, "id": f"n{number}"}, reply("Done."), says("user", f"Step {number}")
    answer = await gateway.post({"input": items}, RESPONSES)
    assert int(answer.headers["x-warmgate-original-tokens"]) > 2 * WINDOW > 2 * tokens(answer)
    sent = [item for item in worker.received[0].body["input"] if item.get("type") == NOVEL["type"]]
    assert sent == items[1::3][-len(sent) :]
    assert 0 < len(sent) < 20


async def test_an_agents_message_counts_as_a_users_and_a_result_needs_no_id(start):
    gateway, worker = await start("0.36.0")
    nameless = {"type": "function_call_output", "output": "ok"}
    newer = {"input": [TASK, shapes.call(1), nameless, AGENT]}
    older = {"input": [TASK, shapes.call(1), shapes.output(1, "ok"), says("user", f"Found:{LOG}")]}
    answer = await gateway.post(newer, RESPONSES)
    assert tokens(answer) == tokens(await gateway.post(older, RESPONSES))
    assert ESTIMATED not in answer.headers
    assert worker.received[0].body == newer

    cut = await gateway.post({"input": [TASK, *newer["input"][1:] * 20]}, RESPONSES)
    again = await gateway.post(worker.received[-1].raw, RESPONSES)
    assert int(again.headers["x-warmgate-original-tokens"]) == tokens(cut) < WINDOW
    assert worker.received[-1].body["input"][-1] == AGENT


@pytest.mark.parametrize("limit", [256.0, "256"])
@pytest.mark.parametrize(
    ("path", "body", "name"),
    [
        (CHAT, ask(), "max_tokens"),
        (CHAT, ask(add_generation_prompt="true"), "max_completion_tokens"),
        (MESSAGES, ask(), "max_tokens"),
        (RESPONSES, {"input": "Hi"}, "max_output_tokens"),
        (COMPLETIONS, {"prompt": "Hi", "add_special_tokens": 0}, "max_tokens"),
    ],
)
async def test_numbers_and_booleans_are_read_as_vllm_reads_them(start, path, body, name, limit):
    gateway, worker = await start("0.36.0")
    raw = json.dumps({**body, name: limit, "stream": "false"}).encode()
    assert (await gateway.post(raw, path)).status == 200
    assert worker.received[0].raw == raw
    answer = await gateway.post({**body, name: type(limit)(9999)}, path)
    assert worker.received[1].body[name] == WINDOW - tokens(answer)
    assert (await gateway.post({**body, name: 256.5}, path)).status == 400


async def test_a_loosely_written_stream_option_gets_the_usage_that_it_asks_for(rig):
    gateway = await rig.gateway(await rig.stub())
    for wanted, has_usage in [("true", True), ("false", False)]:
        answer = await gateway.post(ask(stream="true", stream_options={"include_usage": wanted}))
        assert (b"prompt_tokens" in answer.raw) == has_usage
    await gateway.until_metric("requests_total", 2)


async def test_custom_tools_are_counted_as_the_workers_release_shows_them(start):
    grammar = {**shapes.GRAMMAR, "definition": LOG}
    namespace = {**shapes.NAMESPACE, "tools": [{**shapes.CUSTOM, "format": grammar}]}
    body = {"input": [TASK], "tools": [namespace]}
    answers = []
    for versions in (["0.35.0"], ["0.36.0"], ["0.35.0", "0.36.0"], [None]):
        gateway, _ = await start(*versions)
        answers.append(await gateway.post(body, RESPONSES))
        plain = await gateway.post({"input": [TASK], "tools": [shapes.FUNCTION]}, RESPONSES)
        assert ESTIMATED not in plain.headers
    older, *newer = map(tokens, answers)
    assert newer[0] == newer[1] == newer[2] > older + len(LOG.split())
    assert [ESTIMATED in answer.headers for answer in answers] == [False, False, True, True]


async def test_a_completions_suffix_counts_against_the_window(start):
    gateway, worker = await start("0.36.0")
    whole = await gateway.post({"prompt": f"def f():{LOG}"}, COMPLETIONS)
    answer = await gateway.post({"prompt": "def f():", "suffix": LOG}, COMPLETIONS)
    assert tokens(answer) == pytest.approx(tokens(whole), abs=5)
    assert answer.headers[ESTIMATED] == "true"
    refused = await gateway.post({"prompt": "def f():", "suffix": LOG * 20}, COMPLETIONS)
    assert refused.error["code"] == "context_length_exceeded"
    assert len(worker.received) == 2


async def test_a_harmony_model_is_estimated_where_vllm_has_rules_of_its_own(start, tmp_path):
    vocabulary = AutoTokenizer.from_pretrained(model_folder())
    vocabulary.add_tokens(["<|constrain|>"], special_tokens=True)
    vocabulary.save_pretrained(tmp_path)
    for version, chat_is_estimated in [("0.36.0", False), ("0.32.0", True)]:
        gateway, _ = await start(version, root=str(tmp_path))
        assert (await gateway.post({"input": "Hi"}, RESPONSES)).headers[ESTIMATED] == "true"
        for path in (CHAT, MESSAGES):
            assert (ESTIMATED in (await gateway.post(ask(), path)).headers) == chat_is_estimated


def read(*content):
    return {"messages": [TASK, says("assistant", use(1)), says("user", result(1, list(content)))]}


async def test_the_model_gets_the_text_of_a_document_in_a_result(start):
    gateway, worker = await start("0.36.0")
    chapters = {"type": "document", "source": {"type": "content", "content": [text("One.")]}}
    body = read(text("Two files:"), shapes.DOCUMENT, shapes.FOUND, chapters)
    texts = ("Two files:", "Lease", "Rent is due.", "Wiki", "kb/7", "Monthly.", "One.")
    answer = await gateway.post(body, MESSAGES)
    assert worker.received[0].body == read(*map(text, texts))
    assert not {ESTIMATED, WARNING} & set(answer.headers)
    counted = await gateway.post(body, f"{MESSAGES}/count_tokens")
    report = (await gateway.post(body, "/v1/budget")).json
    assert counted.json["input_tokens"] == report["prompt_tokens"] == tokens(answer)
    assert report["warnings"] == []


@pytest.mark.parametrize(
    ("path", "body", "words"),
    [
        (MESSAGES, read(shapes.PDF, shapes.PDF), "PDF"),
        (RESPONSES, {"input": [TASK, reply("One.", "Two."), TASK]}, "but the first"),
    ],
)
async def test_the_reply_says_what_vllm_drops(start, path, body, words):
    gateway, worker = await start("0.36.0")
    assert (await gateway.post(body, path)).headers[WARNING].count(words) == 1
    assert worker.received[0].body == body
