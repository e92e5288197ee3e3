"""Instructions stay and bulk goes, whatever their looks, and no chat is refused for length."""

import json

import pytest

from budget import ContextOverflowError
from tests.budget.chats import (
    REFUSING,
    counter,
    fit,
    fitter,
    log,
    opening,
    prose,
    requests,
    rows,
    say,
    tool_round,
)
from tests.budget.checks import all_text, assert_sound, calls, steps_among

SYSTEM = opening()[0]
RULES = f"# Releasing\nSign every tag with the release key. {prose(130, 'rules')}"


def loop(rounds, first=0):
    return [m for n in range(first, first + rounds) for m in tool_round(n, log(25, n))]


def writes(rounds):
    arguments = (json.dumps({"path": f"f{n}.py", "text": log(120, n)}) for n in range(rounds))
    pairs = (tool_round(n, "ok", name="write", arguments=a) for n, a in enumerate(arguments))
    return [message for pair in pairs for message in pair]


def chat(turns, words=40):
    pairs = (
        (
            say("assistant", f"Answer {n}: {prose(60, n)}"),
            say("user", f"Note {n}: {prose(words, -n)}"),
        )
        for n in range(turns)
    )
    return [message for pair in pairs for message in pair]


def every_turn(messages, budget, template="qwen2_5", **config):
    served, fits = fitter(budget, **config), []
    for request in requests(messages):
        fits.append(served.fit(request, counter(template)))
        assert_sound(request, fits[-1], budget, counter(template))
    return fits


@pytest.mark.parametrize(
    "task",
    [
        "<task>\nRename the flag to --dry-run.\n</task>",
        f"<task>\n{log(30)}\n</task>",
        f"```\nTICKET-7\n{log(30)}\n```\nImplement this.",
    ],
)
@pytest.mark.parametrize(
    "before",
    [
        [say("user", "<environment_context>\n<cwd>/repo</cwd>\n</environment_context>")],
        [say("user", "Hello."), say("assistant", "What shall I do?")],
        [say("assistant", "What shall I do?")],
    ],
)
def test_the_task_stays_wherever_it_stands_and_whatever_wraps_it(before, task):
    assert task in all_text(fit([SYSTEM, *before, say("user", task), *loop(60)], 3000).request)


@pytest.mark.parametrize("times", [1, 4])
def test_tagged_feedback_stays_among_tagged_output(times):
    def commands(first):
        reply = say("assistant", "```bash\nmake\n```")
        outputs = (
            f"<code>0</code>\n<output>\n{log(25, n)}\n</output>" for n in range(first, first + 25)
        )
        return [m for output in outputs for m in (reply, say("user", output))]

    wishes = [f"<feedback>Leave billing {n} alone, it is frozen.</feedback>" for n in range(times)]
    feedback = [m for w in wishes for m in (say("assistant", "<done></done>"), say("user", w))]
    fitted = fit([*opening(), *commands(0), *feedback, *commands(25)], 3000)
    assert all(wish in all_text(fitted.request) for wish in wishes)
    assert "archive_user_text" not in [cut.step for cut in fitted.cuts]
    assert "command" not in all_text(fitted.request)


def test_long_messages_in_the_tasks_own_wrapper_are_not_taken_for_output():
    texts = [f"<query>\n{log(22, n)}\n</query>" for n in range(5)]
    messages = [SYSTEM, say("user", texts[0])]
    for number, text in enumerate(texts[1:]):
        messages += [say("assistant", f"{prose(700, number)}\n```\nx\n```"), say("user", text)]
    assert all(text in all_text(fit(messages, 3300).request) for text in texts)


@pytest.mark.parametrize(
    ("loading", "config"),
    [
        (tool_round(900, RULES, name="Skill"), {}),
        (tool_round(900, RULES, name="policy"), {"keep_tools": ["policy"]}),
        (tool_round(900, RULES, name="sh", arguments='{"cmd": "cat pkg/AGENTS.md"}'), {}),
        (tool_round(900, f"{log(90, 'f')}\n<note>\nFrom pkg/AGENTS.md:\n{RULES}\n</note>"), {}),
        (
            [
                tool_round(900, "")[0],
                tool_round(900, RULES)[1] | {"x-warmgate-pool": "user_constraints"},
            ],
            {},
        ),
    ],
)
def test_loaded_instructions_stay_with_their_call(loading, config):
    messages = [*opening(), *loop(3), *loading, *loop(50, 3)]
    fitted = fit(messages, 3000, config=config)
    assert_sound({"messages": messages}, fitted, 3000, counter())
    assert RULES in all_text(fitted.request)
    assert loading[0]["tool_calls"][0] in calls(fitted.request)
    assert log(90, "f") not in all_text(fitted.request)
    assert "search was called 3 times" in fitted.messages[2]["content"]


def test_a_skill_that_is_loaded_again_and_again_does_not_end_the_conversation():
    messages = opening() + [m for n in range(60) for m in tool_round(n, RULES, name="skill")]
    assert RULES in all_text(fit(messages, 2000).request)


def test_only_the_newest_plan_outlasts_its_turn():
    plans = [json.dumps({"plan": [f"Step {n}", prose(20, n)]}) for n in range(3)]
    messages = opening()
    for number, plan in enumerate(plans):
        messages += tool_round(900 + number, "ok", name="update_plan", arguments=plan)
        messages += loop(30, 30 * number)
    kept = [call["function"]["arguments"] for call in calls(fit(messages, 2500).request)]
    assert [plan in kept for plan in plans] == [False, False, True]


def test_a_small_result_outlasts_later_large_arguments_and_recent_ones_stay():
    messages = [*opening(), *tool_round(900, RULES, name="read"), *writes(20)]
    fits = every_turn(messages, 9000)
    assert all(RULES in all_text(fitted.request) for fitted in fits[1:13])
    assert calls(fits[-1].request)[-3:] == calls({"messages": messages})[-3:]
    assert "f3.py" in all_text(fits[-1].request)
    assert steps_among(fits) <= 7


@pytest.mark.parametrize("header", ["[read_file for 'f{}.txt'] Result:\n", "Observation:\n"])
def test_output_without_tags_goes_before_the_replies(header):
    messages = opening()
    for number in range(12):
        output = say("user", header.format(number) + prose(700, number))
        messages += [say("assistant", f"I will read file {number}."), output]
    fitted = every_turn(messages, 4000)[-1]
    assert fitted.messages[-1] == messages[-1]
    assert [cut.step for cut in fitted.cuts] == ["clear_tool_results"]


def test_one_large_output_without_tags_is_shrunk():
    output = say("user", f"[read_file for 'f.txt'] Result:\n{prose(9000)}")
    messages = [*opening(), *chat(2), say("assistant", "I will read it."), output]
    text = all_text(fit(messages, 3000).request)
    assert "[read_file for 'f.txt'] Result:" in text
    assert "missing from the middle" in text
    assert "Note 0:" in text


def test_a_question_that_cannot_fit_is_refused_and_costs_later_turns_nothing():
    messages = [*opening(), *chat(5), say("assistant", "Go on."), say("user", prose(9000))]
    with pytest.raises(ContextOverflowError):
        fit(messages, 3000)
    text = all_text(fit([*messages, say("assistant", "?"), say("user", "Sorry.")], 3000).request)
    assert all(f"Note {n}:" in text and f"Answer {n}:" in text for n in range(5))


def test_old_reminders_go_and_the_newest_stays():
    messages = opening()
    for number in range(100):
        messages += tool_round(number, log(5, number))
        if number % 3 == 0:
            messages.append(say("system", f"Round {number}. {prose(240, 'reminder')}"))
        if number == 4:
            messages.append(say("system", "The release is frozen."))
    fits = every_turn(messages, 5000)
    assert "Round 99." in all_text(fits[-1].request)
    assert "The release is frozen." in all_text(fits[-1].request)
    assert steps_among(fits) <= 25


def test_old_articles_go_before_the_previous_answer_and_what_was_typed_beside_them():
    messages = opening()
    for number in range(48):
        article = f"Summarise article {number}.\n\n{prose(1500, number)}\n\nUse {number} words."
        words = article if number % 6 == 0 else f"And point {number}?"
        messages += [say("assistant", f"Answer {number}: {prose(80, number)}"), say("user", words)]
    fits = every_turn(messages, 6000, recall=False)
    for fitted, request in zip(fits, requests(messages), strict=True):
        assert fitted.messages[-2:] == request["messages"][-2:]
    text = all_text(fits[-1].request)
    assert "Summarise article 0." in text
    assert "Use 0 words." in text
    assert prose(1500, 0) not in text


@pytest.mark.parametrize("template", ["qwen2_5", "gemma3", "mistral"])
def test_a_long_chat_loses_its_oldest_messages_and_keeps_standing_instructions(template):
    standing = ["Always answer in French.", "以后都用中文回答。"]
    early = [m for words in standing for m in (say("assistant", "Yes."), say("user", words))]
    text = all_text(
        fit([*opening(), *early, *chat(300)], 3000, template, {"recall": False}).request
    )
    assert all(words in text for words in standing)
    kept = [n for n in range(300) if f"Note {n}:" in text]
    assert kept == list(range(kept[0], 300))
    assert 20 < len(kept) < 60
    assert all(f"Answer {n}:" in text for n in (298, 299))
    assert f"So were {kept[0]} other messages." in text


def test_what_the_user_typed_stays_for_as_long_as_it_leaves_room():
    text = all_text(fit(opening() + chat(60, words=20), 3000).request)
    assert all(f"Note {n}:" in text for n in range(60))


def test_marked_text_is_never_archived():
    marked = say("user", prose(300, "marked"), **{"x-warmgate-pool": "user_constraints"})
    messages = [*opening(), say("assistant", "Yes."), marked, *chat(200)]
    assert marked["content"] in all_text(fit(messages, 3000, config={"recall": False}).request)


def test_messages_with_names_are_archived_too():
    named = [m | {"name": "ops"} if m["role"] == "user" else m for m in chat(300)]
    fitted = fit(opening() + named, 3000, "mistral")
    assert all(m["name"] == "ops" for m in fitted.messages if "Note" in m["content"][:5])


def test_old_prose_does_not_crowd_out_an_unread_result():
    result = rows(50)
    fitted = fit([*opening(), *chat(45), *tool_round(1, result)], 3000)
    assert fitted.messages[-1]["content"] == result


@pytest.mark.parametrize("order", [REFUSING, "compress_history_then_refuse", "tiers_then_refuse"])
def test_an_order_that_names_refuse_keeps_every_word_or_refuses(order):
    with pytest.raises(ContextOverflowError):
        fit(opening() + chat(100), 3000, config={"on_overflow": order})
    text = all_text(fit(opening() + chat(52), 3000, config={"on_overflow": order}).request)
    assert all(f"Note {n}:" in text for n in range(52))


def test_tiers_archives_by_default():
    assert fit(opening() + chat(100), 3000, config={"on_overflow": "tiers"}).prompt_tokens <= 3000


def test_a_quota_on_the_users_words_drops_nothing_while_the_total_fits():
    messages = opening() + chat(20, words=400)
    total = counter().prompt({"messages": messages}).tokens
    config = {"pools": {"user_constraints": 100, "history": 200}, "recall": False}
    text = all_text(fit(messages, total, config=config).request)
    assert all(m["content"] in text for m in messages if m["role"] == "user")


def test_pools_do_not_depend_on_whether_earlier_turns_were_seen():
    messages = opening()
    for number in range(6):
        messages += [say("assistant", "Next."), say("user", f"Observation:\n{prose(300, number)}")]
    for fitted, request in zip(every_turn(messages, 9000), requests(messages), strict=True):
        served = fitter(9000)
        assert fitted.pools() == served.fit(request, counter()).pools()
    assert fitted.pools()["tool_results"].tokens > 1800


@pytest.mark.parametrize("stop", [". ", "? ", "。"])
def test_the_last_words_of_cut_prose_begin_with_a_sentence(stop):
    report = stop.join(f"It rained on day {day}" for day in range(300))
    messages = [*opening(), say("assistant", "Go on."), say("user", f"{report}{stop}Sum it up")]
    fitted = fit([*messages, *chat(2)], 500)
    assert f"[Text was removed.]{stop[1:]}Sum it up" in all_text(fitted.request)


@pytest.mark.parametrize(
    ("form", "first"),
    [
        ("[10:02] Ana: Rename module {} to something short.", 0),
        ("Still broken:\nUse driver {}.", 12),
    ],
)
def test_a_habit_of_the_users_after_replies_that_end_in_code_is_not_output(form, first):
    reply = say("assistant", f"{prose(200)}\n```py\nx = 1\n```")
    typed = [form.format(n) for n in range(4)]
    habit = [m for words in typed for m in (reply, say("user", words))]
    fitted = fit([*opening(), *chat(first, words=5), *habit, *loop(15)], 3000)
    assert all(words in all_text(fitted.request) for words in typed)


@pytest.mark.parametrize(
    ("call", "form"),
    [
        ("Action: search\nAction Input: orders", "Observation: {}"),
        (
            '<tool_call>\n{"name": "f"}\n</tool_call>',
            '<tool_response>{{"a": "{}"}}</tool_response>',
        ),
    ],
)
def test_short_output_of_a_text_protocol_goes_before_the_users_words(call, form):
    outputs = (say("user", form.format(prose(90, n))) for n in range(40))
    rounds = [m for output in outputs for m in (say("assistant", call), output)]
    fitted = fit([*opening(), *chat(1), *rounds], 3000)
    assert "Note 0:" in all_text(fitted.request)
    assert "archive_user_text" not in [cut.step for cut in fitted.cuts]


def test_a_one_word_answer_under_an_outputs_header_stays():
    bodies = [log(30, n) if n != 4 else "<answer>\nPostgres\n</answer>" for n in range(20)]
    outputs = (say("user", f"[tool] Result:\n{body}") for body in bodies)
    rounds = [m for output in outputs for m in (say("assistant", "<tool></tool>"), output)]
    assert "<answer>\nPostgres" in all_text(fit(opening() + rounds, 3000).request)
