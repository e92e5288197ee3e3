"""What the model reads after much later work, in each of the three APIs."""

import base64
import json
from random import Random

import pytest

from tests.budget.chats import log, opening, prose, say, tool_round
from tests.gateway.apis.forms import FORMS, quiet, strings

pytestmark = pytest.mark.parametrize("path", FORMS)

SOURCE = "\n".join(f"{n}\tlimit_{n} = compute({n}, 'x')" for n in range(120))
PROPOSAL = "\n".join(f"{n}. Move the {prose(12, n)}" for n in range(1, 25))


def call(number, name, result, is_error=False, **arguments):
    reply, answer = tool_round(number, result, name=name, arguments=json.dumps(arguments), text="")
    return [reply, answer | {"is_error": True} if is_error else answer]


def searches(count, first=0):
    return [m for n in range(first, first + count) for m in tool_round(n, log(90, n), text="So.")]


class Prompt:
    """What a worker got, by who is taken to have said it."""

    def __init__(self, body):
        self.all = "\n".join(strings(body))
        results, commanding = [], [body.get("system"), body.get("instructions")]
        for entry in body.get("messages") or body["input"]:
            blocks = entry["content"] if isinstance(entry.get("content"), list) else [entry]
            for block in blocks:
                kinds = (entry.get("role"), block.get("type"))
                if {"tool", "tool_result", "function_call_output"}.intersection(kinds):
                    results.append(block)
                elif entry.get("role") in ("user", "system"):
                    commanding.append(block)
        self.results = "\n".join(strings(results))
        self.last_result = "\n".join(strings(results[-1:]))
        self.commanding = "\n".join(strings(commanding))


@pytest.fixture
async def send(rig, path):
    worker = await rig.stub(window=8192)
    worker.reply = quiet
    gateway = await rig.gateway(worker)

    async def send(*messages, start=None, status=200):
        body = FORMS[path]({"model": "stub", "messages": [*(start or opening()), *messages]})
        reply = await gateway.post(body, path)
        assert reply.status == status
        if status != 200:
            return reply.error["message"]
        prompt = Prompt(json.loads(worker.received[-1].raw))
        prompt.tokens = int(reply.headers["x-warmgate-prompt-tokens"])
        return prompt

    return send


async def test_refusals_answers_and_approvals_stay_in_their_own_role(send):
    expired = {"content": [{"type": "text", "text": "The card has expired."}], "isError": True}
    decisions = [
        call(
            900, "sh", "Declined: nothing was written. Keep the old logs.", True, cmd="rm -r logs"
        ),
        call(901, "put", "El usuario rechazó el cambio. Dijo: usa `v2`.", path="api/v1.py"),
        call(902, "frage", "Postgres", text="Soll ich db/v2 oder Port 5432 nehmen?"),
        call(903, "finish", "用户已批准该方案。", text=PROPOSAL),
        call(904, "refund", json.dumps(expired), order="W8812345"),
    ]
    for later in (12, 60):
        prompt = await send(*(m for turn in decisions for m in turn), *searches(later))
        for _, result in decisions:
            assert result["content"] in prompt.results
            assert result["content"] not in prompt.commanding
        assert "rm -r logs" in prompt.all
        assert PROPOSAL.splitlines()[-1] in prompt.all


async def test_a_long_error_keeps_its_flag_and_a_log_is_not_judged(send):
    failed = call(900, "build", log(300, "a"), True, target="docs")
    read = call(
        901, "read", f"09:14 the export job exited with code 3\n{log(300, 'b')}", path="a.log"
    )
    prompt = await send(*failed, *read, *searches(60))
    assert "build was called once, with 1 error." in prompt.all
    assert "read was called once. Output: “09:14 the export job exited with code 3”" in prompt.all


async def test_a_proposal_stays_while_the_work_that_the_user_agreed_to_goes_on(send):
    agreed = [say("assistant", PROPOSAL), say("user", "Oui, vas-y."), *searches(40)]
    going_on = [say("assistant", "Shall I go on?"), say("user", "Yes."), *searches(40, 40)]
    assert PROPOSAL in (await send(*agreed, *going_on)).all
    other = [say("assistant", "Done."), say("user", f"Now: {prose(30)}"), *searches(40, 80)]
    assert PROPOSAL not in (await send(*agreed, *other)).all


@pytest.mark.parametrize("later", [12, 13, 14, 60])
async def test_a_result_returns_when_the_client_only_refers_to_it(send, later):
    note = "Die Datei ist seit dem letzten Lesen unverändert."
    first, again = (call(n, "read", text, doc=7) for n, text in ((900, SOURCE), (901, note)))
    assert SOURCE not in (await send(*first, *searches(later))).all
    prompt = await send(*first, *searches(later), *again)
    assert SOURCE in prompt.last_result
    assert note in prompt.last_result


async def test_an_earlier_message_that_was_too_large_is_shortened_and_can_be_recalled(send):
    paste = say("user", f"{log(600)}\nThe disk is called sdq.\n{log(600, 1)}")
    question = say("user", "Forget that log. What is a mutex?")
    for start in ([opening()[0]], [*opening(), say("assistant", "Show me.")]):
        assert "the conversation can go on" in await send(paste, start=start, status=400)
        for between in ([], [say("assistant", "That was too long.")]):
            prompt = await send(paste, *between, question, start=start)
            assert question["content"] in prompt.all
            assert "Shortened to fit" in prompt.all
            later = [say("assistant", "A lock."), say("user", "What was the disk called?")]
            assert "sdq" in (await send(paste, *between, question, *later, start=start)).all


async def test_a_first_paste_that_just_fits_does_not_push_out_what_follows(send):
    notes = [f"Note {n}: {prose(30, n)}" for n in range(30)]
    later = [m for note in notes for m in (say("assistant", prose(60)), say("user", note))]
    start = [opening()[0], say("user", prose(6900))]
    prompt = await send(*later, start=start)
    assert all(note in prompt.all for note in notes)


async def test_a_shortened_document_fills_its_room(send):
    asked = say("user", f"<context>\n{log(900)}\n</context>\nWhich check failed?")
    assert 6600 < (await send(say("assistant", "Go on."), asked)).tokens <= 7168


@pytest.mark.parametrize("encode", [base64.b64encode, base64.encodebytes])
async def test_base64_goes_before_any_of_the_history(send, encode):
    shot = {"title": "Checkout", "png": encode(Random(0).randbytes(90_000)).decode()}
    prompt = await send(*searches(5), *call(900, "screenshot", json.dumps(shot)))
    assert all(log(90, n) in prompt.results for n in range(5))
    assert '{"title": "Checkout", "png": "[12' in prompt.last_result
    assert "characters of base64 were removed.]" in prompt.last_result


async def test_a_correction_comes_back_with_the_fact(send):
    said = [
        f"{prose(30)} The launch is on 14 March.",
        prose(40),
        prose(40, 1),
        "Then make it 2 April.",
    ]
    said += [prose(40, n) for n in range(2, 260)] + ["When is the launch?"]
    prompt = await send(*(m for text in said for m in (say("assistant", "So."), say("user", text))))
    quotes = prompt.commanding.partition("<earlier_messages>")[2]
    assert 0 < quotes.index(said[0]) < quotes.index(said[3])
