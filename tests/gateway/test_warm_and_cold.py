"""What a replica remembers is only a cache: one that remembers nothing prepares requests alike."""

import json
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import count
from random import Random

import pytest

from budget import BudgetError
from budget.counting import ChatTokenizer
from budget.counting.checkpoints import Interrupted, on_checkpoint
from budget.counting.loading import load_tokenizer
from budget.serving import POOL_MARK, BudgetConfig, Fitter, Memo, Mode
from gateway.protocols.fields import with_salted_media
from gateway.request.body import parse_body
from gateway.request.context import RequestContext
from gateway.request.entries import parse_conversation
from gateway.server.public import PROTOCOLS
from gateway.tenants.tenant import Tenant
from tests.budget.chats import LONG_SHAPES, generated, prose, say
from tests.budget.counting.shapes import TOOL
from tests.gateway.apis.forms import EPHEMERAL, FORMS, MESSAGES
from tests.support.models import model_folder

SHAPES = ("chat", "tools", "commands", "pastes", *LONG_SHAPES)
BUDGETS = (
    {"window": 2500},
    {"window": 4000, "retrieval_tools": ["search"]},
    {"window": 4000, "pools": {"tool_results": 900, "history": 900}},
    {"window": 100_000},
)
CLEAR_TOOL_USES = "clear_tool_uses_20250919"
SPELLINGS = ({}, {"ensure_ascii": False}, {"indent": 1}, {"sort_keys": True})


@cache
def loaded(template):
    """A cold replica encodes every text anew, so the encoder itself has a cache here."""
    model = load_tokenizer(model_folder(template), None, None)
    encode = cache(lambda text: model.encoder.batch([text])[0])
    return model._replace(encoder=replace(model.encoder, batch=lambda ts: list(map(encode, ts))))


class Replica:
    def __init__(self, template, memo):
        self._tokenizer, self._memo = ChatTokenizer(loaded(template), {}, 50, memo), memo

    def reload(self, budget):
        self._fitter = Fitter(BudgetConfig(reserve_output=0, **budget), 1 << 20, self._memo)

    def prepare(self, path, raw, salt, is_parsed_whole=False):
        """Returns a function, since the reports are read only once the reply has ended."""
        protocol = next(protocol for protocol in PROTOCOLS if protocol.path == path)
        context = RequestContext(self._tokenizer.scoped(salt), self._fitter, Mode.TRIM, salt=salt)
        if is_parsed_whole:  # as a small body is
            body = parse_body(raw)
        else:
            body = parse_conversation(raw, protocol.entries_field, self._memo, salt)
        try:
            prepared = protocol.prepare(with_salted_media(body, Tenant(salt)), context)
        except BudgetError as error:
            return str(error).split
        sent, fitted = (prepared.encode(), prepared.count, prepared.prefix), prepared.chat.fitted
        return lambda: (*sent, prepared.pools(), fitted.message_costs(), fitted.step_turns)


def interrupt(prepare, checkpoints):
    passed = count()

    def check(_):
        if next(passed) == checkpoints:
            raise Interrupted

    token = on_checkpoint.set(check)
    with suppress(Interrupted):
        prepare()
    on_checkpoint.reset(token)


def histories(dice):
    """Mostly the next turn. Else a retry, several turns, an edit, a branch or another order."""
    script = [
        {**message, "content": message["content"] or ""}
        for message in generated(dice.random(), 32, SHAPES)
    ]
    ends = [end for end, message in enumerate(script) if message["role"] == "assistant"]
    turns = [script[start:end] for start, end in zip([0, *ends], [*ends, None], strict=True)]
    sent = turns[:1]
    for number, turn in enumerate(turns[1:], 1):
        sent.append(turn)
        change, place = dice.randrange(30), dice.randrange(1, len(sent))
        if change == 0:
            *others, last = sent[place]
            sent[place] = [*others, {**last, "content": prose(20, number)}]
        elif change == 1:
            sent[place], sent[-1] = sent[-1], sent[place]
        elif change == 2:
            yield sent[:place]
        elif change == 3:
            yield sent
        elif change == 4:
            yield [*sent, [say("user", f"And what of topic{place}?")]]
        elif change == 5:
            sent.append([say("assistant", "Go on."), say("user", prose(6000, number))])
        elif change < 9:
            continue
        yield sent


def with_edited_parts(request, path):
    """Adds what the gateway edits, and a cache mark that moves on each turn."""
    request = json.loads(json.dumps(request))
    entries = request.get("messages") or request["input"]
    for number, entry in enumerate(entries):
        parts = entry.get("content") if isinstance(entry.get("content"), list) else []
        for part in parts:
            part.pop("cache_control", None)
            part |= EPHEMERAL if number == len(entries) - 1 else {}
            if part["type"] == "tool_result" and number % 3 == 0:
                source = {"type": "text", "data": part["content"]}
                part["content"] = [{"type": "document", "source": source}]
        if number % 7 == 2 and entry.get("role") == "user":
            (parts[0] if parts else entry).update({POOL_MARK: "retrieval", "uuid": f"id{number}"})
    if path == MESSAGES:
        clearing = {"trigger": {"type": "tool_uses", "value": 4}, "clear_tool_inputs": True}
        request["context_management"] = {"edits": [{"type": CLEAR_TOOL_USES, **clearing}]}
    return request


@pytest.mark.parametrize("seed", range(18))
def test_a_warm_replica_prepares_what_a_cold_one_does(seed):
    dice, template = Random(seed), ("qwen2_5", "qwen3")[seed % 2]
    path, budget = list(FORMS)[seed % 3], BUDGETS[seed // 3 % len(BUDGETS)]
    warm = Replica(template, Memo(300_000) if seed == 4 else Memo())
    warm.reload(budget)
    late_reports = []
    for turns in histories(dice):
        chat = {"model": "m", "messages": [m for turn in turns for m in turn], "tools": [TOOL]}
        spelling = dice.choice(SPELLINGS) if dice.random() < 0.2 else {}
        request = FORMS[path](chat) if seed < 12 else with_edited_parts(FORMS[path](chat), path)
        raw = json.dumps(request, **spelling).encode()
        salt = dice.choice("aaaaaab")
        if dice.random() < 0.03:
            warm.reload(budget := dice.choice(BUDGETS))
        if dice.random() < 0.2:
            interrupt(lambda r=raw, s=salt: warm.prepare(path, r, s), dice.randrange(60))
        cold = Replica(template, Memo())
        cold.reload(budget)
        expected = cold.prepare(path, raw, salt, is_parsed_whole=True)()
        late_reports.append((warm.prepare(path, raw, salt, dice.random() < 0.2), expected))
        if dice.random() < 0.8:
            assert late_reports[-1][0]() == late_reports.pop()[1]
    for report, expected in late_reports:
        assert report() == expected
