"""The package by itself, through its public names."""

import pytest

import budget
from budget import ContextOverflowError, TokenBudgetManager
from tests.budget.chats import TOOLS, counter, fit, log, opening, prose, say, tool_round
from tests.support.models import model_folder

DOCUMENTS = [f"Document {n}.\n\n{prose(300, n)}" for n in range(12)]


@pytest.fixture(scope="module")
def manager():
    return TokenBudgetManager(model_folder(), 4000)


def test_it_cuts_as_the_gateway_does(manager):
    messages = opening() + [m for n in range(20) for m in tool_round(n, log(20, n))]
    fitted = manager.fit(messages, tools=TOOLS)
    assert fitted == fit(messages, 2000, tools=TOOLS)
    assert fitted.prompt_tokens <= manager.budget == 2000 < fitted.original_tokens
    assert manager.fit(opening()).messages == opening()


def test_stable_content_comes_first_and_the_best_documents_stay_whole(manager):
    history = [say("user", "Hello."), say("assistant", "Hi.")]
    messages = manager.prepare_context("Be brief.", "Which one?", history, DOCUMENTS)
    query = say("user", "\n\n".join([*DOCUMENTS[:4], "Which one?"]))
    assert messages == [say("system", "Be brief."), *history, query]
    assert counter().prompt({"messages": messages}).tokens <= 2000
    assert manager.prepare_context("", "Hello.", [], []) == history[:1]


def test_a_query_that_cannot_fit_is_refused(manager):
    with pytest.raises(ContextOverflowError):
        manager.prepare_context("Be brief.", prose(2500), [], DOCUMENTS)


def test_settings_are_checked_before_anything_is_loaded():
    with pytest.raises(ValueError, match="leaves no room"):
        TokenBudgetManager("./nowhere", 1000)
    with pytest.raises(ValueError, match="need the gateway"):
        TokenBudgetManager("./nowhere", 8000, summaries=True)
    with pytest.raises(budget.TokenizerError, match="no such folder"):
        TokenBudgetManager("./nowhere", 8000)


def test_a_query_without_documents_is_cut_like_one_with(manager):
    history = [m for n in range(40) for m in (say("user", "So."), say("assistant", prose(90, n)))]
    bare, informed = (manager.prepare_context("", "Why?", history, d) for d in ([], ["A page."]))
    assert bare[:-1] == informed[:-1] != history
