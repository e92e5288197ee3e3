"""The rules of the cut, on every turn of generated conversations."""

import json
from copy import deepcopy
from itertools import pairwise
from random import Random

import pytest

from budget import ContextOverflowError, Pool
from tests.budget.chats import TOOLS, counter, fitter, generated, requests
from tests.budget.checks import assert_pinned_text_kept, assert_sound, steps_among
from tests.budget.shelf import MemoryShelf

BUDGET = 3000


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
        assert_pinned_text_kept(request, fitted.request)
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
    }


@pytest.mark.parametrize("seed", range(24))
def test_any_settings_keep_the_rules(seed):
    dice = Random(seed)
    settings, shelf = any_settings(dice), MemoryShelf()
    served, fits = fitter(BUDGET, **settings), []
    for number, request in enumerate(requests(generated(seed, turns=36), tools=TOOLS)):
        before = deepcopy(request)
        try:
            fitted = served.fit(request, counter(), shelf=shelf)
        except ContextOverflowError:
            assert {"refuse", "ask_user"}.intersection(settings["on_overflow"][:4])
            break
        assert request == before
        assert_sound(request, fitted, BUDGET, counter())
        if "list_constraints" not in [cut.step for cut in fitted.cuts]:
            assert_pinned_text_kept(request, fitted.request)
        if dice.random() < 0.7:
            shelf.write_all()
        if number % 5 == 0:
            fresh = fitter(BUDGET, **settings).fit(before, counter().scoped("b"), shelf=shelf)
            assert json.dumps(fresh.request) == json.dumps(fitted.request)
        fits.append(fitted)
    assert steps_among(fits) < len(fits) / 2
