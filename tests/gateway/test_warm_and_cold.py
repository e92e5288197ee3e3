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
from budget.serving import BudgetConfig, Fitter, Memo, Mode
from gateway.request.body import parse_body
from gateway.request.context import RequestContext
from gateway.server.public import PROTOCOLS
from tests.budget.chats import LONG_SHAPES, generated, prose, say
from tests.budget.counting.shapes import TOOL
from tests.gateway.apis.forms import FORMS
from tests.support.models import model_folder

SHAPES = ("chat", "tools", "commands", "pastes", *LONG_SHAPES)
BUDGETS = (
    {"window": 2500},
    {"window": 4000, "retrieval_tools": ["search"]},
    {"window": 4000, "pools": {"tool_results": 900, "history": 900}},
    {"window": 100_000},
)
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

    def prepare(self, path, raw, salt):
        """Returns a function, since the reports are read only once the reply has ended."""
        protocol = next(protocol for protocol in PROTOCOLS if protocol.path == path)
        context = RequestContext(self._tokenizer.scoped(salt), self._fitter, Mode.TRIM, salt=salt)
        try:
            prepared = protocol.prepare(parse_body(raw), context)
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


@pytest.mark.parametrize("seed", range(12))
def test_a_warm_replica_prepares_what_a_cold_one_does(seed):
    dice, template = Random(seed), ("qwen2_5", "qwen3")[seed % 2]
    path, budget = list(FORMS)[seed % 3], BUDGETS[seed // 3]
    warm = Replica(template, Memo(300_000) if seed == 4 else Memo())
    warm.reload(budget)
    late_reports = []
    for turns in histories(dice):
        chat = {"model": "m", "messages": [m for turn in turns for m in turn], "tools": [TOOL]}
        spelling = dice.choice(SPELLINGS) if dice.random() < 0.2 else {}
        raw = json.dumps(FORMS[path](chat), **spelling).encode()
        salt = dice.choice("aaaaaab")
        if dice.random() < 0.03:
            warm.reload(budget := dice.choice(BUDGETS))
        if dice.random() < 0.2:
            interrupt(lambda r=raw, s=salt: warm.prepare(path, r, s), dice.randrange(60))
        cold = Replica(template, Memo())
        cold.reload(budget)
        late_reports.append((warm.prepare(path, raw, salt), cold.prepare(path, raw, salt)()))
        if dice.random() < 0.8:
            assert late_reports[-1][0]() == late_reports.pop()[1]
    for report, expected in late_reports:
        assert report() == expected
