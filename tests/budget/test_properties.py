"""The rules of the cut, on every turn of generated conversations."""

import json
import re
from copy import deepcopy
from itertools import pairwise
from random import Random

import pytest

from budget import ContextOverflowError, Pool
from tests.budget.chats import LONG_SHAPES, TOOLS, counter, fitter, generated, prose, requests, say
from tests.budget.checks import (
    all_text,
    assert_pinned_text_kept,
    assert_sound,
    extends,
    steps_among,
)
from tests.budget.store import MemoryStore

BUDGET = 3000
LIST = re.compile(r"as a list of constraints:\n.*")
TASK = "<task>Rename the billing module.</task>"


def fit_every_turn(messages, template, **fields):
    """Checks each turn, and returns the fits of those that were over the budget."""
    served, over = fitter(BUDGET), []
    for number, request in enumerate(requests(messages, **fields)):
        before = deepcopy(request)
        fitted = served.fit(request, counter(template))
        assert request == before
        if fitted.original_tokens <= BUDGET:
            assert fitted.request is request
            continue
        assert_sound(request, fitted, BUDGET, counter(template))
        assert_pinned_text_kept(request, fitted)
        if number % 5 == 0:
            fresh = fitter(BUDGET).fit(before, counter(template).scoped(str(number)))
            assert json.dumps(fresh.request) == json.dumps(fitted.request)
        over.append(fitted)
    return over


@pytest.mark.parametrize("seed", range(16))
def test_every_turn_fits_and_most_extend_the_one_before(seed):
    over = fit_every_turn(generated(seed, turns=50), "qwen2_5", tools=TOOLS)
    assert len(over) >= 5
    assert steps_among(over) <= len(over) * 0.4


@pytest.mark.parametrize("seed", range(11))
def test_no_conversation_is_refused_for_its_length(seed):
    shapes = (LONG_SHAPES[seed],) if seed < len(LONG_SHAPES) else (*LONG_SHAPES, "tools")
    messages, budget = generated(seed, turns=64, shapes=shapes), 5000
    messages[1:2] = [say("user", "<environment>bash</environment>"), say("user", TASK)]
    served, over = fitter(budget), []
    for number, request in enumerate(requests(messages, tools=TOOLS)):
        fitted = served.fit(request, counter())
        if fitted.original_tokens > budget:
            assert_sound(request, fitted, budget, counter())
            assert fitted.messages[:2] == messages[:2]
            assert TASK in all_text(fitted.request)
            if number % 5 == 0:
                fresh = fitter(budget).fit(request, counter().scoped(str(number)))
                assert json.dumps(fresh.request) == json.dumps(fitted.request)
            over.append(fitted)
    assert steps_among(over) < len(over) / 2


@pytest.mark.parametrize("template", ["qwen3", "glm4moe"])
@pytest.mark.parametrize("seed", range(3))
def test_templates_that_render_reasoning(template, seed):
    over = fit_every_turn(generated(seed, shapes=("tools",)), template, tools=TOOLS)
    assert steps_among(over) <= len(over) / 2 > 0


@pytest.mark.parametrize("template", ["gemma3", "mistral"])
@pytest.mark.parametrize("seed", range(3))
def test_templates_that_demand_alternating_roles(template, seed):
    messages = generated(seed, turns=70, shapes=("chat", "commands", "pastes"))
    over = fit_every_turn(messages, template)
    assert steps_among(over) <= len(over) / 2 > 0
    for fitted in over:
        roles = [message["role"] for message in fitted.request["messages"]]
        assert roles.count("system") == 1
        assert all(a != b for a, b in pairwise(roles))


def any_settings(dice):
    """Whatever the config accepts, with quotas from one token to more than the budget."""
    cuts = ["shrink_retrieval", "clear_tool_results", "compress_history", "ask_user", "refuse"]
    pools = dice.sample(list(Pool), dice.randint(0, 5))
    return {
        "on_overflow": dice.sample(cuts, dice.randint(0, 5)) if dice.random() < 0.8 else "tiers",
        "pools": {pool: dice.choice((1, 100, 1200, 2000, 5000)) for pool in pools},
        "borrow": dice.random() < 0.3,
        "trigger": dice.choice((1, 1, 0.7, 0.1)),
        "retrieval_tools": dice.choice(([], ["search"])),
        "retrieval_tags": dice.choice(([], ["output"])),
        "search_documents": dice.random() < 0.3,
        "summaries": dice.random() < 0.4,
        "ask_user": dice.random() < 0.3,
        "tool_groups": dice.choice(({}, {"money": {"tools": ["refund"], "keywords": ["owed"]}})),
        "tool_descriptions": dice.choice(({}, {"run": "Run."})),
    }


def with_passing_passage(request, dice):
    """As from a client that retrieves for its newest question alone, and not always."""
    *earlier, last = request["messages"]
    if last["role"] != "user" or not str(last["content"]).startswith("Rule") or dice.random() < 0.5:
        return request
    passage = {"type": "text", "text": f"What is owed: {prose(40)}", "x-warmgate-pool": "retrieval"}
    parts = [passage, {"type": "text", "text": last["content"]}]
    return {**request, "messages": [*earlier, say("user", parts)]}


def names(request):
    return {tool["function"]["name"] for tool in request["tools"]}


@pytest.mark.parametrize("seed", range(24))
def test_any_settings_keep_the_rules(seed):
    dice = Random(seed)
    settings, store = any_settings(dice), MemoryStore()
    served, fits = fitter(BUDGET, **settings), []
    for number, request in enumerate(requests(generated(seed, turns=36), tools=TOOLS)):
        request = with_passing_passage(request, dice) if seed % 2 else request
        options = {"store": store, "suffix": f"Now: {7**number}" if seed % 3 else ""}
        before = deepcopy(request)
        try:
            fitted = served.fit(request, counter(), **options)
        except ContextOverflowError:
            assert {"refuse", "ask_user"}.intersection(settings["on_overflow"][:4])
            break
        assert request == before
        assert_sound(request, fitted, BUDGET, counter(), options["suffix"])
        text = all_text(fitted.request)
        assert text.endswith(options["suffix"])
        assert all(rule in text for rule in re.findall(r"Rule \d+:.*", all_text(request))[-1:])
        assert not fits or names(fits[-1].request) <= names(fitted.request)
        if "list_constraints" not in [cut.step for cut in fitted.cuts] and number:
            rewrites_tools = settings["tool_groups"] or settings["tool_descriptions"]
            sent = {**request, "tools": fitted.tools} if rewrites_tools else request
            assert_pinned_text_kept(sent, fitted)
        if dice.random() < 0.7:
            store.write_all()
        if number % 5 == 0:
            fresh = fitter(BUDGET, **settings).fit(before, counter().scoped("b"), **options)
            assert json.dumps(fresh.request) == json.dumps(fitted.request)
        fits.append(fitted)
    # The last message is the one that passing text may have changed.
    steps = sum(not extends({"messages": a.messages[:-1]}, b.request) for a, b in pairwise(fits))
    # A list of constraints enters as its quota demands, whenever the cut's own steps fall.
    lists = sum(a != b for a, b in pairwise(LIST.findall(all_text(f.request)) for f in fits))
    assert max(lists, (steps if seed % 6 else steps_among(fits)) - lists) < len(fits) / 2


@pytest.mark.parametrize("seed", range(6))
def test_a_deep_cut_keeps_the_rules_and_later_turns_extend_it(seed):
    served, turn, fits = fitter(100_000), 24, []
    messages = generated(seed, turns=30, shapes=("tools", "commands", "pictures"))
    for request in requests(messages, tools=TOOLS)[turn:]:
        fits.append(fitted := served.fit(request, counter(), pick_deep_turn=lambda _: turn))
        assert_sound(request, fitted, 100_000, counter())
        assert_pinned_text_kept(request, fitted)
    fresh = fitter(100_000).fit(request, counter().scoped("b"), pick_deep_turn=lambda _: turn)
    assert fresh.request == fitted.request
    unread = sum(cost.tokens for cost in fits[0].message_costs() if cost.turn == turn)
    assert fits[0].prompt_tokens - unread < 0.6 * (fits[0].original_tokens - unread)
    assert (steps_among(fits), fitted.step_turns) == (0, (turn,))
