"""The budget, the modes and the refusal."""

import pytest

from budget.config import BudgetConfig, Mode
from budget.errors import ContextOverflowError
from budget.fit import Fitter
from tests.budget.chats import counter, fit, fitter, log, opening, prose, say, tool_round

LONG = {"messages": opening() + [m for n in range(20) for m in tool_round(n, log(20, n))]}


class Tally:
    """A counter that tells how many prompts it rendered."""

    def __init__(self):
        self.renders = 0
        self.count, self.media_tokens = counter().count, counter().media_tokens

    def prompt(self, request):
        self.renders += 1
        return counter().prompt(request)


@pytest.mark.parametrize(
    ("window", "config", "budget"),
    [
        (32_768, {}, 28_672),
        (1_000_000, {}, 983_616),
        (32_768, {"window": 8192, "reserve_output": 192}, 8000),
        (4096, {"window": 8192}, 3584),
    ],
)
def test_the_reserve_comes_off_the_window(window, config, budget):
    assert Fitter(BudgetConfig(**config), window).budget == budget


def test_a_reserve_that_fills_the_window_is_an_error():
    with pytest.raises(ValueError, match="reserve_output"):
        Fitter(BudgetConfig(reserve_output=4096), 4096)


def test_a_request_at_the_budget_is_untouched_and_one_token_more_is_cut():
    tokens, tally = counter().prompt(LONG).tokens, Tally()
    assert fitter(tokens).fit(LONG, tally).request is LONG
    assert tally.renders == 1
    assert fitter(tokens - 1).fit(LONG, counter()).prompt.tokens < 0.75 * tokens


def test_a_cut_takes_few_renders():
    served, tally = fitter(2000), Tally()
    served.fit(LONG, tally)
    tally.renders = 0
    served.fit(LONG, tally)
    assert tally.renders <= 3


def test_observe_reports_what_trim_would_save_and_off_only_counts():
    trim, observe, off = (
        fitter(2000).fit(LONG, counter(), mode) for mode in (Mode.TRIM, Mode.OBSERVE, Mode.OFF)
    )
    assert observe.request is off.request is LONG
    assert observe.prompt.tokens == off.prompt.tokens == trim.original_tokens
    assert observe.cuts == trim.cuts != off.cuts == ()


def test_reject_refuses_with_the_true_count():
    with pytest.raises(ContextOverflowError) as refusal:
        fitter(2000, mode="reject").fit(LONG, counter())
    assert refusal.value.prompt_tokens == counter().prompt(LONG).tokens


def test_pinned_text_that_cannot_fit_is_refused_after_a_bounded_effort():
    request = {"messages": [*LONG["messages"], say("user", prose(3000))]}
    served, tally = fitter(2000), Tally()
    served.fit(LONG, tally)
    tally.renders = 0
    with pytest.raises(ContextOverflowError, match="maximum context length is 2000") as refusal:
        served.fit(request, tally)
    error = refusal.value
    assert error.original_tokens == counter().prompt(request).tokens
    assert 3000 < error.prompt_tokens < 3500
    assert f"{error.original_tokens} tokens, {error.prompt_tokens} after cuts" in str(error)
    assert tally.renders <= 6


def test_a_large_output_limit_does_not_cost_a_prompt_its_place():
    messages = [say("user", prose(17_000))]
    fitted = fit(messages, 32_768, config={"reserve_output": None}, max_tokens=32_000)
    assert fitted.request["messages"] is messages


@pytest.mark.parametrize("field", ["max_tokens", "max_completion_tokens"])
def test_a_prompt_over_the_budget_passes_if_its_own_reply_fits_the_window(field):
    messages, config = [say("user", prose(1500))], {"reserve_output": 1000}
    assert fit(messages, 2000, config=config, **{field: 100}).prompt.tokens > 1000
    for fields in ({}, {field: 900}):
        with pytest.raises(ContextOverflowError):
            fit(messages, 2000, config=config, **fields)


@pytest.mark.parametrize(
    ("prompt", "output", "admitted"),
    [(800, None, True), (801, None, False), (900, 100, True), (900, 101, False), (900, 0, False)],
)
def test_a_prompt_over_the_budget_is_admitted_only_with_room_for_its_reply(
    prompt, output, admitted
):
    assert fitter(1000, reserve_output=200).admits(prompt, output) is admitted
