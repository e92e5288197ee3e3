"""Quotas, the trigger, and the order in which things give way."""

import pytest
from pydantic import ValidationError

from budget.config import BudgetConfig
from budget.errors import ContextOverflowError
from gateway.metrics.warnings import problems
from tests.budget.chats import (
    TOOLS,
    counter,
    fit,
    fitter,
    log,
    opening,
    prose,
    requests,
    say,
    tool_round,
)
from tests.budget.checks import all_text, assert_sound, calls, steps_among
from tests.budget.support_desk import CONSTRAINT, REFUND_ID, desk_fitter, desk_request


def loop(rounds, lines=20, words=0):
    text = [prose(words, n) if words else None for n in range(rounds)]
    return [m for n in range(rounds) for m in tool_round(n, log(lines, n), text=text[n])]


def chat(turns, words=100):
    replies = (say("assistant", prose(words, n)) for n in range(turns))
    return [m for reply in replies for m in (reply, say("user", "Go on."))]


def steps(fitted):
    return [cut.step for cut in fitted.cuts]


def test_a_support_conversation_ends_inside_every_quota_with_its_facts():
    request = desk_request()
    fitted = desk_fitter().fit(request, counter())
    pools = fitted.pools()
    sizes = {"system_schema": 2400, "retrieval": 3000, "history": 8000, "tool_results": 14_500}
    assert {pool: pools[pool].original_tokens for pool in sizes} == pytest.approx(sizes, rel=0.05)
    assert 27_500 < fitted.original_tokens <= 28_768
    assert all(use.tokens <= use.quota for use in pools.values())
    assert_sound(request, fitted, 28_768, counter())
    for fact in (CONSTRAINT, "refund was called", REFUND_ID):
        assert fact in all_text(fitted.request)


def test_a_pool_may_borrow_until_the_total_is_over_and_then_the_order_decides():
    assert not desk_fitter(borrow=True).fit(desk_request(), counter()).cuts
    longer = desk_request(turns=9)
    for order, expected in (
        ("compress_history_then_shrink_retrieval", ["compress_history"]),
        (["shrink_retrieval", "compress_history"], ["shrink_retrieval", "compress_history"]),
        ("clear_tool_results", ["clear_tool_results", "shrink_retrieval", "compress_history"]),
        ([], ["shrink_retrieval", "clear_tool_results", "compress_history"]),
    ):
        assert steps(desk_fitter(borrow=True, on_overflow=order).fit(longer, counter())) == expected


def test_the_two_newest_read_results_stay_whole():
    messages = opening() + loop(8)
    quota = {"pools": {"tool_results": 1750}}
    results = fit(messages, 9000, config=quota).messages[3::2]
    assert [m["content"].startswith("[The result from") for m in results] == [True] * 5 + [
        False
    ] * 3


def test_an_unread_result_over_its_quota_stays_whole_and_is_reported():
    messages = opening() + loop(5, lines=1) + tool_round(9, log(200))
    fitted = fit(messages, 9000, config={"pools": {"tool_results": 500}})
    assert fitted.messages[-1] == messages[-1]
    assert list(problems(fitted, fitted.pools())) == ["tool_results"]


def test_the_records_of_a_long_loop_stay_within_the_quota():
    fitted = fit(opening() + loop(300, lines=8), 100_000, config={"pools": {"tool_results": 1000}})
    assert fitted.pools()["tool_results"].tokens <= 1000


def test_history_over_its_quota_keeps_the_last_three_turns():
    messages = opening() + chat(10)
    got = fit(messages, 9000, config={"pools": {"history": 1050}}).request
    assert [n for n in range(10) if prose(100, n) in all_text(got)] == [7, 8, 9]
    assert all_text(got).count("Go on.") == 10


def test_the_system_prompt_and_the_users_words_only_bring_warnings():
    messages = [say("system", prose(300)), say("user", prose(300, 1)), *chat(6)]
    pools = {"system_schema": 100, "user_constraints": 100}
    fitted = fit(messages, 9000, config={"pools": pools}, tools=TOOLS * 3)
    assert fitted.request["messages"] is messages
    assert set(problems(fitted, fitted.pools())) == {*pools, "tools"}
    assert not problems(fit(messages, 9000, tools=TOOLS * 2), {})


@pytest.mark.parametrize(
    ("rounds", "lines", "tools", "is_exempt"),
    [
        (3, 80, 4, True),
        (4, 80, 4, False),
        (12, 20, 3, True),
        (12, 20, 4, False),
        (12, 80, 3, False),
    ],
)
def test_short_and_simple_conversations_are_exempt(rounds, lines, tools, is_exempt):
    config = {"pools": {"tool_results": 1000}, "trigger": "10%"}
    fitted = fit(opening() + loop(rounds, lines), 20_000, config=config, tools=TOOLS[:tools])
    assert (not fitted.cuts) == is_exempt


def test_a_quota_that_cannot_be_met_does_not_move_the_prefix_on_every_turn():
    served = fitter(20_000, pools={"history": 50, "tool_results": 50})
    fits = [served.fit(r, counter()) for r in requests(opening() + loop(30, words=40))]
    assert 0 < steps_among(fits) <= 10


def test_a_trigger_starts_the_cut_early_and_refuses_nothing():
    served = fitter(5000, trigger=0.7)
    fits = [served.fit(request, counter()) for request in requests(opening() + loop(30))]
    assert 3200 < max(fitted.prompt_tokens for fitted in fits) <= 3500
    assert not served.fit({"messages": [say("user", prose(4500)), *chat(5, 5)]}, counter()).cuts


def test_step_turns_and_message_costs_describe_the_cut():
    served, sent = fitter(2000), requests(opening() + loop(30))
    fits = [served.fit(request, counter()) for request in sent]
    moved = [n for n in range(1, 31) if steps_among(fits[n - 1 : n + 1])]
    assert list(fits[-1].step_turns) == moved
    costs = fits[-1].message_costs()
    assert [cost.turn for cost in costs] == [0, 0, *(n // 2 + 1 for n in range(60))]
    assert costs[3].tokens < costs[3].original_tokens / 4
    assert costs[-1].tokens == costs[-1].original_tokens
    assert costs[-1].pool == "tool_results"


def test_no_step_after_the_refusal_runs_but_quotas_still_do():
    messages = opening() + loop(20, words=100)
    with pytest.raises(ContextOverflowError):
        fit(messages, 2500, config={"on_overflow": "clear_tool_results_then_refuse"})
    for borrow in (False, True):
        config = {"on_overflow": "refuse", "pools": {"history": 900}, "borrow": borrow}
        assert steps(fit(messages, 2500, config=config)) == ["compress_history"]


def test_tiers_give_up_older_history_before_any_recent_result():
    messages = opening() + loop(20, words=20)
    fitted = fit(messages, 4000, config={"on_overflow": "tiers"})
    assert steps(fitted) == ["compress_history"]
    assert fitted.messages[-10:] == messages[-10:]


def test_tiers_leave_recent_turns_their_share_beside_a_huge_result():
    messages = opening() + loop(10, words=20) + tool_round(99, log(600))
    fitted = fit(messages, 4000, config={"on_overflow": "tiers"})
    assert len(calls(fitted.request)) == 5
    assert fitted.messages[-3] == messages[-3]
    assert counter().count(fitted.messages[-1]["content"]) > 0.3 * 4000


def test_doubtful_settings_bring_a_warning():
    assert not desk_fitter().warnings
    assert not fitter(4096, reserve_output=None).warnings
    (reserve,) = fitter(8000, reserve_output=1999).warnings
    (quotas,) = desk_fitter(window=20_000).warnings
    assert "reserve_output" in reserve
    assert "26000" in quotas


@pytest.mark.parametrize(
    "settings",
    [
        {"on_overflow": "shrink_then_refuse"},
        {"on_overflow": ["refuse", "refuse"]},
        {"on_overflow": ["tiers", "ask_user"]},
        {"pools": {"histroy": 5}},
        {"pools": {"history": 0}},
        {"trigger": 70},
        {"retrieval_tags": ["two words"]},
        {"summaries": {"every_turns": 1}},
    ],
)
def test_a_wrong_setting_is_refused_by_name(settings):
    with pytest.raises(ValidationError, match=next(iter(settings))):
        BudgetConfig(**settings)


def test_a_config_survives_being_dumped():
    config = desk_fitter(summaries=True, trigger="70%", retrieval_tags=["<context>"]).config
    assert BudgetConfig.model_validate(config.model_dump(exclude_unset=True)) == config
