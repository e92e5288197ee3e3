"""Asking the user, tool groups and shorter descriptions."""

import pytest

from budget import ContextOverflowError, InvalidRequestError, QuestionForUser
from tests.budget.chats import (
    REFUSING,
    TOOLS,
    counter,
    fit,
    fitter,
    opening,
    prose,
    say,
    tool_round,
)
from tests.budget.checks import all_text, assert_sound, extends

ASK = {"ask_user": True}
WORDS = [f"Wish {n}: {prose(300, n)}" for n in range(1, 6)]
WORDY = [m for words in WORDS for m in (say("assistant", "Noted."), say("user", words))][1:]


def tagged(passage, words):
    return f"<context>{passage}</context>\n{words}"


def marked(passage, words):
    mark = {"x-warmgate-pool": "retrieval"}
    return [{"type": "text", "text": passage, **mark}, {"type": "text", "text": words}]


def question(messages):
    with pytest.raises(QuestionForUser) as asked:
        fit(messages, 1400, config=ASK)
    return asked.value.text


def answered(answer):
    return [*WORDY, say("assistant", question(WORDY)), say("user", answer)]


def test_the_question_numbers_the_earlier_messages():
    lines = question(WORDY).splitlines()[2:]
    assert [line[:12] for line in lines] == [f"{n}. “Wish {n}: " for n in (1, 2, 3, 4)]


@pytest.mark.parametrize(
    ("answer", "left"),
    [
        ("2", [1, 3, 4, 5]),
        ("Drop 1 and 3, please.\r\n", [2, 4, 5]),
        ("2-4", [1, 5]),
        ("删除第２条和第３条", [1, 4, 5]),
        ("all of them", [5]),
    ],
)
def test_the_answer_drops_only_what_it_names(answer, left):
    messages = answered(answer)
    fitted = fit(messages, 1400, config=ASK)
    assert [n for n in range(1, 6) if WORDS[n - 1] in all_text(fitted.request)] == left
    assert fitted.messages[-1] == WORDY[-1]
    assert_sound({"messages": messages}, fitted, 1400, counter())
    assert len(fitted.message_costs()) == len(messages)
    later = [*messages, say("assistant", "Done."), say("user", "Good.")]
    assert extends(fitted.request, fit(later, 1400, config=ASK).request)


@pytest.mark.parametrize("answer", ["keep 2", "not 1", "all but 3", "2 and 9", "5", "none", ""])
def test_an_unclear_answer_drops_nothing_and_is_asked_again(answer):
    assert question(answered(answer)).count("“Wish") == 4


@pytest.mark.parametrize(("answer", "left"), [("1", [2, 3, 4, 5]), ("all", [5])])
def test_after_an_unclear_answer_the_model_still_replies_to_the_waiting_message(answer, left):
    messages = answered("drop the first one")
    messages += [say("assistant", question(messages)), say("user", answer)]
    fitted = fit(messages, 1400, config=ASK)
    assert [n for n in range(1, 6) if WORDS[n - 1] in all_text(fitted.request)] == left
    assert fitted.messages[-1] == WORDY[-1]
    assert "drop the first one" in all_text(fitted.request)
    later = [*messages, say("assistant", "Done."), say("user", "Good.")]
    assert extends(fitted.request, fit(later, 1400, config=ASK).request)


@pytest.mark.parametrize("attach", [tagged, marked])
def test_an_answer_is_understood_beside_retrieved_text(attach):
    config = {**ASK, "retrieval_tags": ["context"]}
    assert fit(answered(attach("Page 7.", "2")), 1400, config=config).messages[-1] == WORDY[-1]


def test_a_second_question_does_not_list_what_has_gone():
    messages = [*answered("2"), say("assistant", "Done."), say("user", prose(300, 9))]
    text = question(messages)
    assert [line[0] for line in text.splitlines()[2:]] == ["1", "3", "4", "5"]
    got = fit([*messages, say("assistant", text), say("user", "4")], 1400, config=ASK).request
    assert [n for n in range(1, 6) if WORDS[n - 1] in all_text(got)] == [1, 3, 5]


@pytest.mark.parametrize(
    ("more", "fields", "config"),
    [
        ([], {}, {}),
        ([], {}, {**ASK, "mode": "reject"}),
        ([], {}, {**ASK, "on_overflow": "refuse"}),
        ([], {"response_format": {"type": "json_object"}}, ASK),
        ([], {"tools": TOOLS[:1], "tool_choice": "required"}, ASK),
        ([], {"tools": TOOLS[:1], "tool_choice": TOOLS[0]}, ASK),
        (tool_round(0, "ok"), {}, ASK),
        ([say("assistant", "ls"), say("user", "<output>a.py</output>")], {}, ASK),
        ([say("assistant", "Yes."), say("user", prose(1500))], {}, ASK),
    ],
)
def test_where_a_question_would_not_do_the_request_is_refused(more, fields, config):
    with pytest.raises(ContextOverflowError) as refusal:
        fit(WORDY + more, 1400, config={"on_overflow": REFUSING, **config}, **fields)
    assert not isinstance(refusal.value, QuestionForUser)


def test_where_a_question_would_not_do_the_default_order_archives():
    fitted = fit(WORDY, 1400, config=ASK, response_format={"type": "json_object"})
    assert "archive_user_text" in [cut.step for cut in fitted.cuts]


GROUPS = {
    "money": {"tools": ["refund"], "keywords": ["Refund", "退款"]},
    "code": {"tools": ["read_file", "run"], "keywords": ["bug"]},
}


def offered(messages, groups=(), **fields):
    request = {"messages": messages, "tools": TOOLS, **fields}
    fitted = fitter(9000, tool_groups=GROUPS).fit(request, counter(), tool_groups=groups)
    assert_sound(request, fitted, 9000, counter())
    return [tool["function"]["name"] for tool in fitted.tools]


def test_the_set_of_tools_only_grows():
    messages = [say("system", "You can refund."), say("user", "Help me debug.")]
    assert offered(messages) == ["search"]
    messages += [say("assistant", "A bug?"), say("user", "我要退款")]
    assert offered(messages) == ["search", "refund"]
    messages += [say("assistant", "Done."), say("user", "Now the BUGS.")]
    assert offered(messages) == ["search", "read_file", "run", "refund"]


@pytest.mark.parametrize("attach", [tagged, marked])
def test_a_keyword_in_retrieved_text_chooses_no_group(attach):
    config = {"tool_groups": GROUPS, "retrieval_tags": ["context"]}
    messages = [say("user", attach("Our refund policy.", "A bug."))]
    assert fit(messages, 9000, config=config, tools=TOOLS).tools == TOOLS[:3]


def test_a_withdrawn_message_takes_no_tool_with_it():
    messages = [say("user", f"Refund me. {WORDS[0]}"), *answered("1")[1:]]
    fitted = fit(messages, 9000, config={**ASK, "tool_groups": GROUPS}, tools=TOOLS)
    assert "Refund me." not in all_text(fitted.request)
    assert TOOLS[3] in fitted.tools


def test_a_header_a_call_and_a_forced_choice_each_keep_a_tool():
    assert offered(opening(), ["money"]) == ["search", "refund"]
    assert offered(opening() + tool_round(0, "ok", name="run")) == ["search", "read_file", "run"]
    assert offered(opening(), tool_choice=TOOLS[3]) == ["search", "refund"]
    with pytest.raises(InvalidRequestError, match="The groups are money, code"):
        offered(opening(), ["mony"])


def test_with_no_tool_left_the_request_is_still_valid():
    config, tools = {"tool_groups": GROUPS}, TOOLS[1:]
    got = fit(opening(), 9000, config=config, tools=tools, tool_choice="auto").request
    assert got == {"messages": opening()}
    assert fit(opening(), 9000, config=config, tools=tools, tool_choice="required").tools == tools


def test_a_shorter_description_changes_nothing_else():
    fitted = fit(opening(), 9000, config={"tool_descriptions": {"run": "Run."}}, tools=TOOLS)
    shorter = {"type": "function", "function": {"name": "run", "description": "Run."}}
    assert fitted.tools == [*TOOLS[:2], shorter, TOOLS[3]]
    (cut,), schemas = fitted.cuts, fitted.pools()["system_schema"]
    assert cut.saved_tokens == schemas.original_tokens - schemas.tokens > 0
