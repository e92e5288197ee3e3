"""Finding retrieved text, thinning it, and searching long documents."""

import json
from itertools import pairwise

import pytest

from budget.counting import ChatTokenizer
from budget.errors import InvalidRequestError
from tests.budget.chats import counter, fit, fitter, log, opening, prose, requests, say, tool_round
from tests.budget.checks import all_text, assert_sound, extends, text_of
from tests.support.models import model_folder

MARK = {"x-warmgate-pool": "retrieval"}
PASSAGES = [f"Passage-{n}. {prose(100, n)}" for n in range(12)]
SIGNS = {"retrieval_tools": ["lookup"], "retrieval_tags": ["context"]}
EARLIER = opening() + [m for _ in range(4) for m in (say("assistant", "Yes."), say("user", "So."))]
QUESTION = "Which applies?"


def asked(*messages):
    return [*EARLIER, say("assistant", "Ask."), *messages]


def looked_up(result):
    return EARLIER + tool_round(0, result, name="lookup")


def part(text, **more):
    return {"type": "text", "text": text, **more}


def tagged(tag, texts):
    return "\n".join(f"<{tag}>{text}</{tag}>" for text in texts)


FORMS = {
    "list": looked_up(json.dumps(PASSAGES)),
    "object": looked_up(json.dumps({"hits": {"n": 12, "hits": PASSAGES}, "took": 3}, indent=1)),
    "numbered": looked_up("\n".join(f"[{n}] {p}" for n, p in enumerate(PASSAGES))),
    "result parts": looked_up([part(p) for p in PASSAGES]),
    "paragraphs": asked(say("user", tagged("context", ["\n\n".join(PASSAGES)]) + QUESTION)),
    "crlf and bom": asked(
        say("user", "\ufeff" + tagged("context", ["\r\n\r\n\r\n".join(PASSAGES)]) + QUESTION)
    ),
    "children": asked(say("user", tagged("context", [tagged("doc", PASSAGES)]) + QUESTION)),
    "tags": asked(say("user", f"Use the <context> tags.\n{tagged('context', PASSAGES)}{QUESTION}")),
    "parts": asked(say("user", [*(part(p, **MARK) for p in PASSAGES), part(QUESTION)])),
    "messages": asked(*(say("user", p, **MARK) for p in PASSAGES), say("user", QUESTION)),
    "system": [say("system", "Be brief. " + tagged("context", PASSAGES)), *EARLIER[1:]],
}


def kept(text):
    assert all(p in text for n, p in enumerate(PASSAGES) if f"Passage-{n}." in text)
    return [n for n, passage in enumerate(PASSAGES) if passage in text]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("quota", "number"), [(2000, 12), (1100, 8), (700, 4), (100, 2)])
def test_passages_go_whole_and_from_the_worst(form, quota, number):
    request = {"messages": FORMS[form]}
    fitted = fitter(9000, pools={"retrieval": quota}, **SIGNS).fit(request, counter())
    text = all_text(fitted.request)
    assert kept(text) == list(range(number))
    assert_sound(request, fitted, 9000, counter())
    assert fitted.pools()["retrieval"].original_tokens > 1200
    assert "x-warmgate" not in json.dumps(fitted.request)
    assert all(map(text_of, fitted.messages[-1:]))
    for words in (QUESTION, "Use the <context> tags.", "Be brief."):
        assert (words in text) == (words in all_text(request))
    if form in ("list", "object"):
        json.loads(fitted.messages[-1]["content"])


def test_documents_are_passages_where_the_template_shows_them():
    template = "{{ documents or '' }}{% for m in messages %}{{ m.content }}\n{% endfor %}"
    showing = ChatTokenizer.load(model_folder(), chat_template=template)
    documents = [{"title": "t", "text": passage} for passage in PASSAGES]
    request = {"messages": EARLIER, "documents": documents}
    assert fitter(700).fit(request, showing).request == {**request, "documents": documents[:4]}
    assert fitter(700).fit(request, counter()).request is request

    question, fact = next(iter(ENGLISH[1].items()))
    long = {"title": "Manual", "text": document(ENGLISH[0], [fact], 160)}
    request = {"messages": [say("user", question)], "documents": [documents[0], long]}
    short, found = fitter(8000, search_documents=True).fit(request, showing).request["documents"]
    assert (short, found["title"]) == (documents[0], "Manual")
    assert fact in found["text"]


def test_one_large_passage_that_has_been_read_goes_before_any_history():
    messages = [say("user", prose(1500), **MARK), say("user", QUESTION)]
    messages += [m for n in range(8) for m in tool_round(n, prose(40, n))]
    got = fit(messages, 2000).messages
    assert got == [say("user", "[Retrieved text was removed.]"), *messages[1:]]


def test_retrieved_text_goes_before_results_and_older_before_newer():
    old, new = (tool_round(n, json.dumps(PASSAGES[n : n + 6]), name="lookup") for n in (0, 6))
    messages = opening() + tool_round(9, prose(100)) + old + new
    fitted = fit(messages, 1400, config=SIGNS)
    assert [cut.step for cut in fitted.cuts] == ["shrink_retrieval"]
    assert kept(all_text(fitted.request)) == [6, 7, 8, 9, 10, 11]


def test_passages_that_come_only_with_the_newest_question_leave_the_history_still():
    served, history, fits = fitter(3000, **SIGNS), opening(), []
    for number in range(40):
        history += [say("assistant", prose(100, number)), say("user", QUESTION)]
        context = tagged("context", PASSAGES[number % 9 :][: 1 + number % 3])
        request = {"messages": [*history[:-1], say("user", context + QUESTION)]}
        fits.append({"messages": served.fit(request, counter()).messages[:-1]})
    assert 1 <= sum(not extends(a, b) for a, b in pairwise(fits)) <= 4


@pytest.mark.parametrize("standing", ["", tagged("context", ["Opening hours: 9 to 5."])])
def test_questions_that_retrieve_nothing_leave_the_history_still(standing):
    served, fits = fitter(3000, **SIGNS), []
    history = [say("system", f"Be brief. {standing}"), say("user", "Hello.")]
    for number in range(60):
        history += [say("assistant", prose(100, number)), say("user", QUESTION)]
        context = tagged("context", PASSAGES[: number % 3])
        request = {"messages": [*history[:-1], say("user", context + QUESTION)]}
        fits.append({"messages": served.fit(request, counter()).messages[:-1]})
    assert 1 <= sum(not extends(a, b) for a, b in pairwise(fits[30:])) <= 4


@pytest.mark.parametrize(
    ("order", "number"),
    [([], 2), ("tiers", 3), ("compress_history", 3), ("compress_history_then_refuse", 3)],
)
def test_history_makes_room_for_the_current_question_s_documents(order, number):
    history = [m for n in range(22) for m in (say("assistant", prose(100, n)), say("user", "So."))]
    documents = [prose(500, -n) for n in (1, 2, 3)]
    question = say("user", [*(part(text, **MARK) for text in documents), part(QUESTION)])
    request = {"messages": [*opening(), *history[:-1], question]}
    fitted = fitter(3000, on_overflow=order).fit(request, counter())
    assert_sound(request, fitted, 3000, counter())
    assert [text for text in documents if text in all_text(fitted.request)] == documents[:number]


@pytest.mark.parametrize("result", [json.dumps({"url": "u", "content": prose(4000)}), log(400)])
def test_an_unread_result_that_is_one_passage_is_shortened_and_not_removed(result):
    fitted = fit(looked_up(result), 2000, config=SIGNS)
    notice, text = fitted.messages[-1]["content"].split("\n", 1)
    assert notice.startswith("[Shortened to fit")
    assert (text[:40], text[-40:]) == (result[:40], result[-40:])
    assert 1000 < fitted.prompt_tokens <= 2000


def test_a_lone_document_keeps_the_paragraphs_that_fit_and_says_what_is_missing():
    clauses = [f"Clause {n}. {prose(40, n)}" for n in range(60)]
    messages = asked(say("user", [part("\n\n".join(clauses), **MARK), part(QUESTION)]))
    fitted = fit(messages, 9000, config={"pools": {"retrieval": 2500}})
    text = all_text(fitted.request)
    left = [clause for clause in clauses if clause in text]
    assert left == clauses[: len(left)]
    assert 2200 < fitted.pools()["retrieval"].tokens <= 2500
    assert f"[{60 - len(left)} of 60 passages were removed.]" in text


@pytest.mark.parametrize("mode", ["trim", "reject", "observe", "off"])
def test_a_mark_never_reaches_the_worker(mode):
    messages = [say("user", [part("a", **MARK)], name="n", **{"x-warmgate-pool": "history"})]
    got = fit(messages, 9000, config={"mode": mode}).messages
    assert got == [say("user", [part("a")], name="n")]


@pytest.mark.parametrize("mark", ["documents", None, ["retrieval"], 1])
def test_an_unknown_mark_is_refused_by_its_place(mark):
    with pytest.raises(InvalidRequestError, match=r"messages\[0\].content\[0\].x-warmgate-pool"):
        fit([say("user", [part("a", **{"x-warmgate-pool": mark})])], 9000)


def test_a_mark_can_pin_text_that_looks_like_command_output():
    rules = say("user", f"<rules>{prose(200)}</rules>", **{"x-warmgate-pool": "user_constraints"})
    later = [m for n in range(20) for m in tool_round(n, prose(200, n + 1))]
    assert prose(200) in all_text(fit(asked(rules) + later, 1500).request)


def document(filler, facts, paragraphs):
    text = [filler(n) for n in range(paragraphs)]
    for place, fact in enumerate(facts, 1):
        text.insert(place * paragraphs // (len(facts) + 1), fact)
    return "\n\n".join(text)


ENGLISH = (
    lambda n: prose(100, n),
    {
        "How long is the warranty on the kettle?": "Kettles have a warranty of seven years.",
        "Who signs customs forms?": "The customs form is signed by the harbour agent.",
    },
)
CHINESE = (
    lambda n: f"第{n}家酒店位于市中心，房间干净，早餐丰富，交通十分方便。" * 2,
    {"故宫的门票多少钱？": "故宫门票旺季六十元。", "退款需要几天？": "退款一般需要五个工作日。"},
)


@pytest.mark.parametrize(("filler", "facts"), [ENGLISH, CHINESE])
def test_a_long_document_gives_way_to_the_passages_for_each_question(filler, facts):
    (first, early), (second, late) = facts.items()
    text = document(filler, [early, late], 160)
    messages = [say("user", [part(text, **MARK), part(first)])]
    messages += [say("assistant", "Answered."), say("user", second)]
    messages += [say("assistant", "Answered."), say("user", "Thanks!")]
    served = fitter(8000, search_documents=True)
    fits = [served.fit(request, counter()) for request in requests(messages)]
    assert fits[0].original_tokens > 12_000
    assert early in all_text(fits[0].request)
    assert late not in all_text(fits[0].request)
    assert late in fits[1].messages[-1]["content"]
    assert fits[2].messages[-1] == messages[-1]
    for earlier, later in pairwise(fits):
        assert later.prompt.ids[: earlier.prompt_tokens] == earlier.prompt.ids
    assert_sound({"messages": messages}, fits[2], 3000, counter())
    assert fits[2].pools()["retrieval"].original_tokens > 12_000


@pytest.mark.parametrize(
    ("paragraphs", "budget", "is_whole"),
    [(45, 6000, True), (80, 100_000, True), (80, 10_000, False), (125, 100_000, False)],
)
def test_whether_a_document_stays_whole_depends_on_its_size_and_the_room(
    paragraphs, budget, is_whole
):
    text = document(ENGLISH[0], [], paragraphs)
    fitted = fit(looked_up(text), budget, config={"search_documents": True, **SIGNS})
    assert (fitted.messages[-1]["content"] == text) == is_whole
