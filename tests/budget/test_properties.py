"""The rules of the cut, on every turn of generated conversations."""

import json
from copy import deepcopy
from itertools import pairwise

import pytest

from tests.budget.chats import TOOLS, counter, fitter, generated, requests
from tests.budget.checks import assert_pinned_text_kept, assert_sound, steps_among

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
