"""Anthropic's `context_management`, and the compaction that is not served."""

import json
import random
from itertools import pairwise

import anthropic
import pytest
from aiohttp import web

from tests.gateway.apis.forms import MESSAGES, RESPONSES, strings
from tests.support.models import model_folder
from tests.support.rig import ask
from tests.support.stub_worker import open_stream

TOOL_USES, THINKING = "clear_tool_uses_20250919", "clear_thinking_20251015"
RECORD = "[The result was cleared.]"


def amount(kind, value):
    return {"type": kind, "value": value}


def clear_tool_uses(trigger, keep=3, **more):
    return {"type": TOOL_USES, "trigger": trigger, "keep": amount("tool_uses", keep), **more}


def page(number, lines=12):
    return "\n".join(f"page {number} line {line}: all is well" for line in range(lines))


def tool_round(*numbers, name="read", thought=None, content=None):
    calls = [{"type": "tool_use", "id": f"c{n}", "name": name, "input": {"n": n}} for n in numbers]
    thinking = [{"type": "thinking", "thinking": thought, "signature": "s"}] if thought else []
    results = [
        {"type": "tool_result", "tool_use_id": f"c{n}", "content": content or page(n)}
        for n in numbers
    ]
    return [
        {"role": "assistant", "content": thinking + calls},
        {"role": "user", "content": results},
    ]


def request(rounds, *edits):
    messages = [*ask("Read the log.")["messages"], *(m for pair in rounds for m in pair)]
    body = {"model": "stub", "max_tokens": 4, "messages": messages}
    return body | {"context_management": {"edits": list(edits)}}


def blocks(body, kind):
    contents = [m["content"] for m in body["messages"] if isinstance(m["content"], list)]
    return [block for content in contents for block in content if block["type"] == kind]


def cleared(body):
    results = blocks(body, "tool_result")
    return [int(r["tool_use_id"][1:]) for r in results if RECORD in strings(r["content"])]


async def answer(request):
    usage = {"input_tokens": 9, "output_tokens": 1}
    message = {"id": "m", "type": "message", "role": "assistant", "content": [], "usage": usage}
    if not (await request.json()).get("stream"):
        return web.json_response(message | {"stop_reason": "end_turn"})
    stream = await open_stream(request)
    for event in (
        {"type": "message_start", "message": message},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage},
        {"type": "message_stop"},
    ):
        await stream.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())
    return stream


class Editing:
    def __init__(self, worker, gateway):
        self.worker, self.gateway = worker, gateway

    async def forwarded(self, body, **options):
        self.reply = await self.gateway.post(body, MESSAGES, **options)
        assert self.reply.status == 200, self.reply.raw
        return self.worker.received[-1].body

    def tokens(self, which):
        return int(self.reply.headers[f"x-warmgate-{which}-tokens"])

    @property
    def applied(self):
        return self.reply.json["context_management"]["applied_edits"]


@pytest.fixture
async def editing(rig):
    worker = await rig.stub(window=16384, root=model_folder("qwen3"))
    worker.reply = answer
    return Editing(worker, await rig.gateway(worker))


@pytest.mark.parametrize("stream", [False, True])
async def test_the_sdk_is_told_what_was_cleared(editing, stream):
    body = request(map(tool_round, range(6)), clear_tool_uses(amount("tool_uses", 5)))
    async with anthropic.AsyncAnthropic(base_url=editing.gateway.url, api_key="none") as client:
        if stream:
            async with client.beta.messages.stream(**body) as events:
                message = await events.get_final_message()
        else:
            message = await client.beta.messages.create(**body)
        del body["max_tokens"]
        count = await client.beta.messages.count_tokens(**body)
    sent = editing.worker.received[-1].body
    assert [r["content"] for r in blocks(sent, "tool_result")] == [RECORD] * 3 + [
        page(n) for n in (3, 4, 5)
    ]
    assert blocks(sent, "tool_use") == blocks(body, "tool_use")
    (edit,) = message.context_management.applied_edits
    saved = count.context_management.original_input_tokens - count.input_tokens
    assert (edit.type, edit.cleared_tool_uses, edit.cleared_input_tokens) == (TOOL_USES, 3, saved)
    assert saved > 300


async def test_a_request_under_its_trigger_keeps_its_bytes(editing):
    body = request(map(tool_round, range(9)), {"type": TOOL_USES})
    await editing.forwarded(body)
    assert editing.worker.received[-1].raw == json.dumps(body).encode()
    assert editing.applied == []


async def test_a_token_trigger_clears_in_steps_that_keep_the_prompt_under_it(editing):
    edit, counts = clear_tool_uses(amount("input_tokens", 2500)), []
    for turns in range(1, 25):
        sent = await editing.forwarded(request(map(tool_round, range(turns)), edit))
        counts.append(len(cleared(sent)))
        assert editing.tokens("prompt") < 2500 * 1.1
        assert bool(counts[-1]) >= (editing.tokens("original") > 2500 * 1.1)
        assert bool(counts[-1]) <= (editing.tokens("original") > 2500 * 0.9)
    steps = [(turn, now) for turn, (was, now) in enumerate(pairwise(counts), 2) if now != was]
    assert 2 <= len(steps) <= 3
    assert all(turn - count == 3 for turn, count in steps)


async def test_a_trigger_that_is_always_passed_steps_every_fourth_turn(editing):
    edit = clear_tool_uses(amount("input_tokens", 1))
    bodies = [request(map(tool_round, range(turns)), edit) for turns in range(3, 13)]
    counts = [len(cleared(await editing.forwarded(body))) for body in bodies]
    assert counts == [0, 1, 1, 1, 1, 5, 5, 5, 5, 9]


async def test_clear_at_least_sets_the_size_of_a_step(editing):
    edit = clear_tool_uses(amount("tool_uses", 1), 1, clear_at_least=amount("input_tokens", 200))
    bodies = [request(map(tool_round, range(turns)), edit) for turns in range(1, 8)]
    counts = [len(cleared(await editing.forwarded(body))) for body in bodies]
    assert counts == [0, 0, 2, 2, 4, 4, 6]


async def test_excluded_tools_and_unread_results_stay_and_named_inputs_go(editing):
    rounds = [tool_round(n, name=name) for n, name in enumerate(["memory", "write", "read"])]
    options = {"exclude_tools": ["memory"], "clear_tool_inputs": ["write", "memory"]}
    edit = clear_tool_uses(amount("tool_uses", 4), 0, **options)
    sent = await editing.forwarded(request([*rounds, tool_round(3, 4)], edit))
    assert cleared(sent) == [1, 2]
    assert [call["input"].get("n") for call in blocks(sent, "tool_use")] == [0, None, 2, 3, 4]


async def test_a_cleared_result_loses_its_images_and_keeps_its_failure(editing):
    image = {"type": "image", "source": {"type": "base64", "data": "aGk="}}
    first = tool_round(0, content=[{"type": "text", "text": page(0)}, image])
    first[1]["content"][0]["is_error"] = True
    edit = clear_tool_uses(amount("tool_uses", 1), 1)
    sent = await editing.forwarded(request([first, tool_round(1)], edit))
    assert cleared(sent) == [0]
    assert "aGk=" not in strings(sent)
    assert blocks(sent, "tool_result")[0]["is_error"]
    assert editing.applied[0]["cleared_input_tokens"] > 1024


@pytest.mark.parametrize(
    ("keep", "left"),
    [(amount("thinking_turns", 2), [5, 6]), ("all", range(7)), ({"type": "all"}, range(7))],
)
async def test_old_thinking_is_cleared(editing, keep, left):
    rounds = [tool_round(n, thought=f"Thought {n}") for n in range(7)]
    sent = await editing.forwarded(request(rounds, {"type": THINKING, "keep": keep}))
    assert [b["thinking"] for b in blocks(sent, "thinking")] == [f"Thought {n}" for n in left]
    assert sum(edit["cleared_thinking_turns"] for edit in editing.applied) == 7 - len(left)


@pytest.mark.parametrize("seed", range(4))
async def test_what_one_turn_cleared_stays_cleared(editing, seed):
    choose, rounds, before = random.Random(seed), [], (set(), set())
    edits = [
        {"type": THINKING, "keep": amount("thinking_turns", choose.randint(1, 4))},
        clear_tool_uses(amount("input_tokens", choose.randint(500, 3000)), choose.randint(0, 4)),
    ]
    for turn in range(16):
        numbers = range(3 * turn, 3 * turn + choose.randint(1, 3))
        rounds.append(tool_round(*numbers, thought=page(-turn, choose.randint(1, 20))))
        sent = await editing.forwarded(body := request(rounds, *edits))
        thoughts, left = ({b["thinking"] for b in blocks(r, "thinking")} for r in (body, sent))
        now = set(cleared(sent)), thoughts - left
        assert before[0] <= now[0] and before[1] <= now[1]
        assert now[0].isdisjoint(numbers)
        saved = sum(edit["cleared_input_tokens"] for edit in editing.applied)
        assert saved == editing.tokens("original") - editing.tokens("prompt")
        before = now
    assert all(before)


async def test_a_cleared_result_is_gone_for_good_when_the_budget_cuts_too(editing):
    secret = tool_round(0, content="The vault's passphrase is marmalade-7731.")
    rounds = [secret, *(tool_round(n, content=page(n, 400)) for n in range(1, 6))]
    body = request(rounds, clear_tool_uses(amount("tool_uses", 5), 5))
    body["messages"] += [
        {"role": "assistant", "content": "Done."},
        {"role": "user", "content": "What is the vault's passphrase?"},
    ]
    assert "marmalade" not in json.dumps(await editing.forwarded(body))
    assert editing.tokens("prompt") < 16384 < editing.tokens("original")


async def test_a_mode_that_changes_nothing_applies_no_edit(editing):
    body = request(map(tool_round, range(6)), clear_tool_uses(amount("tool_uses", 5)))
    assert await editing.forwarded(body, headers={"x-warmgate-mode": "observe"}) == body
    assert editing.applied == []


@pytest.mark.parametrize(
    "edits",
    [
        [7],
        [{"type": TOOL_USES, "keep": 3}],
        [{"type": TOOL_USES, "trigger": amount("tool_uses", -1)}],
        [{"type": TOOL_USES, "exclude_tools": "read"}],
        [{"type": THINKING, "keep": "some"}],
        [{"type": THINKING}, {"type": THINKING}],
    ],
)
async def test_a_malformed_edit_is_refused_by_its_place(editing, edits):
    reply = await editing.gateway.post(request([], *edits), MESSAGES)
    assert reply.status == 400
    assert reply.error["message"].startswith(f"context_management.edits[{len(edits) - 1}]")


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (MESSAGES, request([], {"type": "compact_20260112"})),
        (RESPONSES, {"input": "Hi", "context_management": [{"type": "compaction"}]}),
    ],
)
async def test_a_threshold_for_compaction_goes_on_with_a_warning(editing, path, body, caplog):
    reply = await editing.gateway.post(body, path)
    assert editing.worker.received[-1].body == body
    assert "Compaction is not supported" in reply.headers["x-warmgate-warning"]
    (logged,) = [record for record in caplog.records if record.msg == "budget_warning"]
    assert logged.fields["problem"] == reply.headers["x-warmgate-warning"]


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (MESSAGES, ask(max_tokens=4, compaction={"type": "summarize"})),
        (RESPONSES, {"input": [*ask()["messages"], {"type": "compaction_trigger"}]}),
        (f"{RESPONSES}/compact", {"input": "Hi"}),
    ],
)
async def test_a_demand_to_compact_is_refused(editing, path, body):
    reply = await editing.gateway.post(body, path)
    assert (reply.status, editing.worker.received) == (400, [])
    assert reply.error["message"].startswith("Compaction is not supported.")
