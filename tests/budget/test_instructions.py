"""What instructs the agent stays, and neither takes the user's words with it nor ends a chat."""

import json

import pytest

from tests.budget.chats import counter, fit, log, opening, prose, say, tool_round
from tests.budget.checks import all_text, assert_sound
from tests.budget.test_user_text import RULES, chat, loop

PINNED = {"x-warmgate-pool": "user_constraints"}
WISHES = ("Never touch billing.", "My port is 8123.", "Go on.")
EARLY = [m for words in WISHES for m in (say("assistant", "Yes."), say("user", words))]


def in_parallel(*rounds):
    """One reply that makes the calls of all these rounds."""
    calls = [call for reply, *_ in rounds for call in reply["tool_calls"]]
    return [say("assistant", None, tool_calls=calls), *(m for _, *rest in rounds for m in rest)]


def write(number, words):
    return tool_round(number, "ok", name="write", arguments=json.dumps({"text": prose(words)}))


def sound_text(messages, **config):
    fitted = fit(messages, 3000, config={"recall": False, **config})
    assert_sound({"messages": messages}, fitted, 3000, counter())
    return all_text(fitted.request)


def test_a_file_that_is_read_beside_instructions_is_cleared():
    rules = tool_round(900, RULES, name="read", arguments='{"path": "AGENTS.md"}')
    source = tool_round(901, log(80, "a"), name="read", arguments='{"path": "a.py"}')
    text = sound_text([*opening(), *in_parallel(rules, source), *loop(15)])
    assert RULES in text
    assert log(80, "a") not in text


def test_a_listing_that_names_an_instruction_file_is_cleared():
    listing = f"<entries>\nAGENTS.md\n{log(40, 'a')}\n</entries>"
    assert log(40, "a") not in sound_text([*opening(), *tool_round(900, listing), *loop(15)])


def test_a_skill_that_follows_its_result_as_a_user_message_stays():
    skill = f"{RULES}\n\n{prose(400)}"
    loading = [*tool_round(900, "Launching release.", name="skill"), say("user", skill)]
    assert skill in sound_text([*opening(), *loading, *loop(3), *chat(60)])


def test_large_calls_beside_skills_do_not_end_the_conversation():
    skills = (tool_round(900 + n, prose(60, n), name="skill") for n in range(6))
    turns = (in_parallel(skill, write(800 + n, 600)) for n, skill in enumerate(skills))
    assert prose(60, 0) in sound_text([*opening(), *(m for t in turns for m in t), *loop(3)])


def test_a_large_call_beside_the_plan_does_not_end_the_conversation():
    planning = in_parallel(tool_round(900, "ok", name="todo_write"), write(901, 2000))
    text = sound_text([*opening(), *planning, *loop(2), *write(902, 1200)])
    assert "todo_write was called once" in text


@pytest.mark.parametrize(
    "large",
    [
        tool_round(900, prose(2500), name="skill"),
        tool_round(900, prose(2600), name="read", arguments='{"path": "AGENTS.md"}'),
        [*tool_round(900, "ok"), say("system", prose(2600))],
    ],
)
def test_instructions_too_large_to_stay_take_nothing_else_with_them(large):
    text = sound_text([*opening(), *EARLY, *large, *loop(5)])
    assert all(words in text for words in WISHES)


@pytest.mark.parametrize(
    ("role", "form"),
    [("system", "Changed: {}"), ("user", "<note>Do not mention this. {}</note>")],
)
def test_reminders_that_all_differ_go_before_a_brief_standing_instruction(role, form):
    reminders = (say(role, form.format(prose(120, n))) for n in range(40))
    later = [m for n, note in enumerate(reminders) for m in (*tool_round(n, "ok"), note)]
    assert WISHES[0] in sound_text([*opening(), *EARLY, *later])


def test_a_marked_result_of_a_retrieval_tool_stays():
    reply, result = tool_round(900, RULES)
    messages = [*opening(), reply, result | PINNED, *loop(15)]
    assert RULES in sound_text(messages, retrieval_tools=["search"])


@pytest.mark.parametrize(("on_part", "on_message"), [(PINNED, {}), ({}, PINNED)])
def test_a_marked_picture_stays(on_part, on_message):
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    shown = say("user", [{"type": "text", "text": "Match this."}, picture | on_part], **on_message)
    fitted = fit([*opening(), say("assistant", "Yes."), shown, *loop(15)], 3000)
    assert fitted.cuts
    assert picture in fitted.messages[3]["content"]
