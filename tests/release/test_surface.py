"""All that the release's manual shows is still there, under the same names."""

import pytest
import yaml

import budget
from tests.release import surface
from tests.release.served import SERVED, served_surface
from tests.release.surface import missing
from tests.release.traffic import chat, filler, say
from tests.support.models import model_folder

FROZEN = yaml.safe_load(surface.FROZEN.read_text())


@pytest.mark.parametrize("part", surface.PARTS)
def test_each_part_keeps_its_names_types_and_defaults(part):
    assert missing(FROZEN[part], surface.PARTS[part]()) == []


async def test_the_server_keeps_its_routes_metrics_status_and_log(rig, tmp_path):
    found = await served_surface(rig, tmp_path)
    assert missing(SERVED | {"metrics": FROZEN["metrics"]}, found) == []


def test_the_librarys_results_and_errors_keep_their_attributes():
    manager = budget.TokenBudgetManager(model_folder(), 1000, 200, ask_user=True)
    assert manager.budget == 800

    tools = [{"type": "function", "function": {"name": "search"}}]
    fitted = manager.fit(chat(12)["messages"], tools)
    assert isinstance(fitted, budget.Fitted)
    assert (fitted.messages, fitted.tools) == (fitted.request["messages"], tools)
    assert fitted.step_turns
    assert "compress_history" in [cut.step for cut in fitted.cuts]
    saved_tokens = sum(cut.saved_tokens for cut in fitted.cuts)
    assert saved_tokens == fitted.original_tokens - fitted.prompt_tokens
    assert (fitted.recalled_passages > 0) == (fitted.recalled_tokens > 0)
    history = fitted.pools()[budget.Pool.HISTORY]
    assert (history.tokens < history.original_tokens, history.quota) == (True, None)

    with pytest.raises(budget.InvalidRequestError) as invalid:
        manager.fit([{"content": "Who says this?"}])
    assert invalid.value.param.startswith("messages")

    wishes = [[say("assistant", "Noted."), say("user", filler(f"wish {n}", 15))] for n in range(8)]
    with pytest.raises(budget.QuestionForUser) as overflow:
        manager.fit([say("user", "Plan my trip."), *(m for pair in wishes for m in pair)])
    question = overflow.value
    assert question.text
    assert question.original_tokens >= question.prompt_tokens > question.budget == 800
    assert question.window == 1000


@pytest.mark.parametrize(
    ("found", "expected"),
    [
        ({"a": {"b": [2, 1, 3], "c": "x", "d": 0}, "e": 0}, []),
        ({"a": {"b": [1], "c": "x"}}, ["/a/b: 2"]),
        ({"a": {"b": [1, 2], "c": "y"}}, ["/a/c: 'x' became 'y'"]),
        ({"a": None}, ["/a/b", "/a/c"]),
        ({"z": {"b": [1, 2], "c": "x"}}, ["/a"]),
    ],
)
def test_an_addition_passes_and_a_removal_or_a_rename_does_not(found, expected):
    assert missing({"a": {"b": [1, 2], "c": "x"}}, found) == expected
