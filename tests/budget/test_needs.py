"""The cut keeps what the next turns need, and brings back what they name."""

import base64
import json
import re
from random import Random

import pytest

from budget import ContextOverflowError
from tests.budget.chats import counter, fit, fitter, log, opening, prose, requests, say, tool_round
from tests.budget.checks import all_text, assert_sound, calls, extends, text_of


def source(name, lines=60):
    return "\n".join(f"{n}\tdef {name}_{n}(step{n}): return {n}" for n in range(lines))


def use(number, tool, result, **arguments):
    return tool_round(number, result, name=tool, arguments=json.dumps(arguments))


def searches(count, first=0):
    return [m for n in range(first, first + count) for m in tool_round(n, log(60, n))]


READ = use(900, "read", source("tax"), path="/repo/src/tax.py")


def after_a_step(messages, budget):
    """The history, with searches added up to the next step, which leaves room."""
    for count in range(20, 40):
        longer = [*messages, *searches(count)]
        if fit(longer, budget).step_turns[-1] == len(calls({"messages": longer})):
            return longer
    raise AssertionError("No step came.")


@pytest.mark.parametrize(
    "naming",
    [
        use(901, "edit", "Saved.", path="src/tax.py", old="return 3", new="return 4"),
        use(901, "sh", "Saved.", cmd="sed -i s/3/4/ tax.py"),
        use(901, "patch", "Saved.", input="*** Update File: C:\\repo\\src\\tax.py\n-3\n+4"),
    ],
)
def test_a_named_result_returns_at_the_end_and_says_what_came_since(naming):
    history = after_a_step([*opening(), *READ], 6000)
    before, after = fit(history, 6000), fit([*history, *naming], 6000)
    assert source("tax") not in all_text(before.request)
    assert extends(before.request, after.request)
    assert_sound({"messages": [*history, *naming]}, after, 6000, counter())
    last, tool = after.messages[-1], naming[0]["tool_calls"][0]["function"]["name"]
    assert last["role"] == "tool"
    assert last["content"].startswith("[Earlier result, repeated from turn 1: read ")
    assert f"may have changed it: {tool} once.]\n{source('tax')}\n" in last["content"]
    assert last["content"].endswith("\n\nSaved.")
    assert extends(after.request, fit([*history, *naming, *naming], 6000).request)
    assert all_text(fit([*history, *naming, *naming], 6000).request).count(source("tax")) == 1


@pytest.mark.parametrize("result", ["Saved.", "The user declined this change."])
def test_what_the_model_wrote_to_a_file_returns_unless_it_was_refused(result):
    writes = [
        m
        for n in range(4)
        for m in use(n + 800, "write", result, path=f"f{n}.py", text=source("tax", 150))
    ]
    history = after_a_step([*opening(), *writes], 9000)
    last = fit([*history, *use(901, "edit", "Saved.", path="f0.py")], 9000).messages[-1]["content"]
    assert last.startswith("[Earlier arguments, repeated from turn 1: write.") == (
        result == "Saved."
    )
    assert (source("tax", 150) in last) == (result == "Saved.")


def test_a_call_with_the_same_arguments_to_another_tool_is_a_possible_change():
    order = json.dumps({"status": "open", "terms": prose(200)})
    history = after_a_step([*opening(), *use(900, "get", order, id="W8812345")], 6000)
    last = fit([*history, *use(901, "cancel", "{}", id="W8812345")], 6000).messages[-1]
    assert f"may have changed it: cancel once.]\n{order}" in last["content"]


@pytest.mark.parametrize(
    "later",
    [
        use(901, "read", source("new"), path="/repo/src/tax.py"),
        use(901, "edit", "Saved.", path="/repo/tests/tax.py"),
        [say("assistant", "Done."), say("user", "What is in src/tax.py?")],
    ],
)
def test_nothing_returns_after_a_new_read_for_another_file_or_into_a_user_message(later):
    history = after_a_step([*opening(), *READ], 6000)
    assert source("tax") not in all_text(fit([*history, *later], 6000).request)


def test_a_result_too_large_to_return_whole_brings_the_lines_near_the_work():
    read = use(900, "read", source("tax", 900), path="src/tax.py")
    edit = use(901, "edit", "Saved.", path="src/tax.py", old="def tax_500(step500)", new="")
    last = fit([*after_a_step([*opening(), *read], 9000), *edit], 9000).messages[-1]["content"]
    assert "lines are missing, where marked" in last
    assert "\n".join(source("tax", 900).split("\n")[485:515]) in last


def test_a_file_that_is_being_edited_outlasts_later_results():
    messages = [*opening(), *READ]
    for number in range(20):
        messages += searches(2, 2 * number) + use(800 + number, "edit", "Saved.", path="src/tax.py")
    assert fit(messages, 12_000).messages[2:4] == READ


def test_an_order_that_names_the_results_clears_them_all_before_any_reply():
    rounds = [m for n in range(40) for m in tool_round(n, log(60, n), text=prose(40, n))]
    named = fit(opening() + rounds, 14_000, config={"on_overflow": "clear_tool_results"})
    assert len(calls(named.request)) == 40
    assert len(calls(fit(opening() + rounds, 14_000).request)) < 40


@pytest.mark.parametrize("reply_words", [60, 400])
def test_none_of_the_users_words_go_while_all_fit_beside_the_newest_exchange(reply_words):
    served, messages, notes = fitter(3000), opening(), []
    while counter().count("\n\n".join(notes)) + reply_words < 2750:
        notes.append(f"Note {len(notes)}: {prose(60, len(notes))}")
        messages += [say("assistant", prose(reply_words, -len(notes))), say("user", notes[-1])]
        fitted = served.fit({"messages": messages}, counter())
        assert "archive_user_text" not in [cut.step for cut in fitted.cuts]
        assert all(note in all_text(fitted.request) for note in notes)


def test_what_the_client_pinned_is_never_shortened():
    paste = say("user", log(400), **{"x-warmgate-pool": "user_constraints"})
    with pytest.raises(ContextOverflowError):
        fit([paste, say("assistant", "Too long."), say("user", "What is a mutex?")], 3000)


def test_results_that_only_look_like_decisions_leave_the_users_words_their_room():
    rule = [say("assistant", "Yes."), say("user", "My port is 8123.")]
    updates = (use(n, "crm", f"The user was updated. {prose(60, n)}", id=n) for n in range(200))
    fitted = fit([*opening(), *rule, *(m for turn in updates for m in turn)], 3000)
    assert "My port is 8123." in all_text(fitted.request)
    assert "archive_user_text" not in [cut.step for cut in fitted.cuts]


def test_a_gene_is_not_taken_for_base64():
    gene = "".join(Random(0).choices("ACGT", k=1500))
    messages = [*opening(), *searches(8), *use(900, "sequence", gene, gene="BRCA1")]
    assert fit(messages, 3000).messages[-1]["content"] == gene


PLAN = "\n".join(f"{n}. Move the {prose(12, n)}" for n in range(130))
REASON = f"Keep the old schema. {prose(120)}"


@pytest.mark.parametrize(
    ("decision", "words"),
    [
        (use(900, "finish", f"User has approved your plan.\n\n{PLAN}"), PLAN),
        (use(900, "finish", f"User has approved your plan.\n\n{PLAN}", plan=PLAN), "129. Move"),
        (use(900, "propose", '{"approved": true}', file="plan.md", plan=PLAN[:1500]), "20. Move"),
        (use(900, "sh", json.dumps({"status": "denied", "feedback": REASON}), cmd="ls"), REASON),
        (use(900, "sh", f"Not run.\nThe user said: {REASON}", cmd="ls"), REASON),
        (use(900, "ask_user", prose(700), text="Describe the schema."), prose(700)),
    ],
    ids=range(6),
)
def test_a_decision_outlasts_later_work_and_results_that_only_may_be_one(decision, words):
    lookups = [m for n in range(30) for m in use(700 + n, "kb", prose(200, n), question="Why?")]
    fitted = fit([*opening(), *decision, *lookups, *searches(60)], 7000)
    assert fitted.messages[2] == decision[0]
    assert words in all_text(fitted.request) + json.dumps(calls(fitted.request))


@pytest.mark.parametrize(
    ("first", "again", "returns"),
    [
        ({"path": "Makefile", "n": 9}, {"n": 9, "path": "Makefile", "offset": 0}, "unchanged"),
        ({"cmd": "make test"}, {"cmd": "make test"}, ""),
        ({"id": "W8812345"}, {"id": "W8812345"}, ""),
    ],
)
def test_only_a_note_on_a_repeated_call_brings_its_result_back(first, again, returns):
    note = "All tests passed." if "cmd" in first else json.dumps({"status": returns or "cancelled"})
    messages = [*opening(), *use(900, "get", source("a"), **first), *searches(30)]
    fitted = fit([*messages, *use(901, "get", note, **again)], 6000)
    assert (source("a") in all_text(fitted.request)) == bool(returns)


@pytest.mark.parametrize("pieces", [[log(1200)], [prose(150, n) for n in range(60)]], ids=len)
@pytest.mark.parametrize("before", [[], [*opening(), say("assistant", "Show me.")]], ids=len)
def test_a_question_after_too_much_text_is_served_as_a_part_or_a_message(before, pieces):
    texts = [*pieces, "Forget that. What is a mutex?"]
    parts = [{"type": "text", "text": text} for text in texts]
    for asked in ([say("user", parts)], [say("user", text) for text in texts]):
        assert all_text(fit([*before, *asked], 5000).request).endswith(texts[-1])


@pytest.mark.parametrize("place", ["stdout", "nested", "user", "assistant"])
def test_base64_goes_first_wherever_it_stands(place):
    data = base64.encodebytes(Random(0).randbytes(30_000)).decode()
    stdout = json.dumps({"stdout": f"Saved.\n{data}"})
    url = "See data:image/png;base64," + data.replace("\n", "")
    holding = {
        "stdout": use(900, "shot", stdout),
        "nested": use(900, "shot", json.dumps({"result": stdout})),
        "user": [
            say("assistant", "Ok."),
            say("user", url),
            *[say("assistant", "?"), say("user", "So.")],
        ],
        "assistant": [say("assistant", url), say("user", "Ok.")],
    }[place]
    text = all_text(fit([*opening(), *searches(5), *holding, *searches(1, 5)], 7000).request)
    assert data[5000:5050].strip()[:20] not in text
    assert "characters of base64 were removed" in text
    assert all(log(60, n) in text for n in range(6))


REFUSALS = (
    "The user declined call {}. Nothing was written.",
    "Пользователь отклонил вызов {}, ничего не записано.",
    "ユーザーが呼び出し{}を拒否しました。",
    '{{"content": [{{"type": "text", "text": "Call {} was not allowed"}}], "isError": true}}',
    "Zugriff verweigert für Aufruf {}, nichts wurde geändert.",
)


@pytest.mark.parametrize("seed", range(8))
def test_a_refused_or_failed_call_never_reads_as_a_success(seed):
    dice, messages, refusals, flagged = Random(seed), opening(), [], set()
    for number in range(50):
        arguments = {
            "path": f"src/f{number % 7}.py",
            "text": log(dice.choice((1, 40, 150)), number),
        }
        if (draw := dice.random()) < 0.1:
            refusals.append(dice.choice(REFUSALS).format(number))
            messages += use(number, "write", refusals[-1], **arguments)
        elif draw < 0.2:
            reply, result = use(number, "build", log(dice.choice((1, 80)), number), n=number)
            messages += [reply, result | {"is_error": True}]
            flagged.add(result["tool_call_id"])
        elif draw < 0.5:
            messages += use(number, "write", "The file was written.", **arguments)
        else:
            messages += use(number, "read", source(f"f{number}"), path=arguments["path"])
    served = fitter(6000)
    for request in requests(messages):
        fitted = served.fit(request, counter())
        assert_sound(request, fitted, 6000, counter())
        text, sent = all_text(fitted.request), all_text(request)
        assert all(refusal in text for refusal in refusals if refusal in sent)
        failed = sum(m.get("tool_call_id") in flagged for m in request["messages"])
        present = [m for m in fitted.messages if m.get("tool_call_id") in flagged]
        counted = re.findall(r"build was called (?:once|\d+ times), with (\d+) error", text)
        assert failed == len(present) + sum(map(int, counted))
        assert not any("The result from" in text_of(message) for message in present)
        typed = [text_of(m) for m in fitted.messages[2:] if m["role"] in ("user", "system")]
        assert set(typed) <= {"[The conversation continued.]"}
    assert fitted.cuts
