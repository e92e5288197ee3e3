"""The room that a request's output limit gets, and what it may cost the prompt."""

import pytest

from budget.config import BudgetConfig, Mode
from budget.errors import ContextOverflowError
from budget.fit import Fitter
from tests.budget.chats import counter, opening, prose, requests, say, tool_round
from tests.budget.checks import all_text
from tests.budget.store import MemoryStore

WINDOW, DEFAULT, QUARTER = 8192, 1024, 2048
READ = [*opening(), *tool_round(0, prose(6400)), *tool_round(1, "Nothing else.")]


def fit(messages, window=WINDOW, config=None, **fields):
    fitter = Fitter(BudgetConfig(**config or {}), window)
    return fitter.fit({"messages": messages, **fields}, counter())


@pytest.mark.parametrize(
    ("window", "limit", "reserve"),
    [
        (32_768, None, 4096),
        (32_768, 4096, 4096),
        (32_768, 4097, 8192),
        (32_768, 10**9, 8192),
        (32_775, 10**9, 8193),
        (1_000_000, 32_000, 32_768),
        (1_000_000, 64_000, 65_536),
        (1_000_000, 10**9, 250_000),
    ],
)
def test_the_reserve_doubles_until_it_holds_the_limit_or_is_a_quarter(window, limit, reserve):
    default = Fitter(BudgetConfig(), window).reserve_tokens
    assert default + fit(opening(), window, max_tokens=limit).extra_reserve_tokens == reserve


@pytest.mark.parametrize("field", ["max_tokens", "max_completion_tokens", "min_tokens"])
def test_an_old_result_makes_room_for_a_long_reply(field):
    assert fit(READ, **{field: DEFAULT}).messages == READ
    assert fit(READ, **{field: 2000}).prompt.tokens <= WINDOW - QUARTER


def test_a_reserve_that_is_set_stays():
    assert fit(READ, config={"reserve_output": DEFAULT}, max_tokens=2000).messages == READ


def test_every_higher_limit_gives_the_same_cut():
    messages = opening() + [m for n in range(30) for m in tool_round(n, prose(400, n))]
    assert len({all_text(fit(messages, max_tokens=n).request) for n in (1025, 1900, 10**6)}) == 1


def test_reject_refuses_no_more_for_a_high_limit_and_observe_reports_its_cut():
    assert fit(READ, config={"mode": Mode.REJECT}, max_tokens=10**6).messages == READ
    observed = fit(READ, config={"mode": Mode.OBSERVE}, max_tokens=2000)
    assert observed.messages == READ
    assert observed.cuts == fit(READ, max_tokens=2000).cuts != ()


@pytest.mark.parametrize("config", [{}, {"ask_user": True}])
def test_a_question_that_fits_only_the_default_budget_keeps_its_history(config):
    messages = [*opening(), say("assistant", prose(200)), say("user", prose(6500))]
    fitted = fit(messages, config=config, max_tokens=10**6)
    assert (fitted.messages, fitted.extra_reserve_tokens) == (messages, 0)
    with pytest.raises(ContextOverflowError, match=f"budget is {WINDOW - DEFAULT}"):
        fit([say("user", prose(7500))], config=config, max_tokens=10**6)


def test_a_huge_limit_leaves_the_turns_their_room_beside_a_large_system_prompt():
    messages = [say("system", prose(5800)), say("user", "Go."), *tool_round(0, prose(1000))]
    assert fit(messages, max_tokens=10**6).messages == messages


def test_what_is_stored_under_the_default_reserve_serves_a_larger_one():
    pairs = ((say("assistant", prose(100, n)), say("user", prose(60, -n))) for n in range(24))
    messages = opening() + [message for pair in pairs for message in pair]
    config = BudgetConfig(summaries={"max_tokens": 2000}, pools={"user_constraints": 600})
    fitter, store = Fitter(config, WINDOW), MemoryStore()
    for request in requests(messages):
        default = fitter.fit(request, counter(), store=store)
        store.write_all()
    larger = fitter.fit({**request, "max_tokens": 2000}, counter(), store=store)
    assert larger.extra_reserve_tokens == QUARTER - DEFAULT
    assert larger.messages == default.messages
    assert "history " in all_text(larger.request)
    assert "constraints " in all_text(larger.request)
