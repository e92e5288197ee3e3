"""When summaries are wanted, where they stand, and what they leave alone."""

import json
import re
from itertools import pairwise

import pytest

from budget import ContextOverflowError
from budget.spans import Kind
from budget.summaries.store import KEY_LABELS
from gateway.metrics.warnings import problems
from tests.budget.chats import (
    REFUSING,
    counter,
    fitter,
    log,
    opening,
    prose,
    requests,
    say,
    tool_round,
)
from tests.budget.checks import all_text, assert_sound, steps_among
from tests.budget.store import MemoryStore, material

SUMMARIES = {"max_tokens": 100}
OPENING = "[Summary of the conversation so far:\nhistory "


def chat(turns, user=lambda number: "Go on.", words=100):
    pairs = ((say("assistant", prose(words, n)), say("user", user(n))) for n in range(turns))
    return opening() + [message for pair in pairs for message in pair]


def follow(served, messages, store, template="qwen2_5"):
    fits = []
    for request in requests(messages):
        fits.append(served.fit(request, counter(template), store=store))
        assert_sound(request, fits[-1], served.budget, counter(template))
        store.write_all()
    return fits


@pytest.mark.parametrize("template", ["qwen2_5", "gemma3", "mistral"])
def test_a_summary_enters_every_ten_turns_where_the_template_allows(template):
    store = MemoryStore()
    fits = follow(fitter(50_000, summaries=SUMMARIES), chat(32), store, template)
    assert fits[-1].step_turns == (10, 20, 30)
    assert steps_among(fits) == 3
    assert [all_text(fitted.request).count(OPENING) for fitted in fits] == [0] * 10 + [1] * 23
    assert all(a["role"] != b["role"] for a, b in pairwise(fits[-1].messages))
    assert store.reads <= len(fits)


def test_a_summary_is_ready_for_a_step_that_the_budget_forces():
    fits = follow(fitter(1500, summaries=SUMMARIES), chat(9, words=180), MemoryStore())
    cut = [fitted for fitted in fits if fitted.cuts]
    assert cut
    assert all(OPENING in all_text(fitted.request) for fitted in cut)


def test_each_summary_is_written_from_the_last_and_from_what_fits_the_window():
    prompts = []
    store = MemoryStore(
        lambda asked: prompts.append(asked.build_request()) or f"Note {len(prompts)}."
    )
    loop = [m for n in range(20) for m in tool_round(n, log(100, n))]
    follow(fitter(4000, summaries=SUMMARIES), opening() + loop, store)
    assert all(counter().prompt(asked).tokens + asked["max_tokens"] <= 4000 for asked in prompts)
    assert "User: Fix the build." in all_text(prompts[0])
    assert "Earlier summary: Note 1.\nCall to search" in all_text(prompts[1])


def test_a_prohibition_outlives_summaries_that_leave_it_out():
    messages = chat(45, lambda n: "Do not touch billing.py." if n == 1 else "Go on.")
    last = follow(fitter(3000, summaries=SUMMARIES), messages, MemoryStore())[-1]
    assert len(last.step_turns) >= 3
    assert "Never push." in all_text(last.request)
    assert "Do not touch billing.py." in all_text(last.request)


def test_a_branch_does_not_get_the_summary_of_turns_that_it_never_had():
    served, store, messages = fitter(50_000, summaries=SUMMARIES), MemoryStore(), chat(10)
    follow(served, messages, store)
    messages[5] = say("user", "Something else.")
    assert OPENING not in all_text(
        served.fit({"messages": messages}, counter(), store=store).request
    )


def test_a_damaged_entry_counts_as_none():
    served, store = fitter(50_000, summaries=SUMMARIES), MemoryStore()
    follow(served, chat(10), store)
    store.entries = dict.fromkeys(store.entries, "{")
    request = {"messages": chat(10)}
    assert served.fit(request, counter(), store=store) == served.fit(request, counter())


def wish(number):
    return f"Wish {number}: {prose(60, -number)}"


def test_older_words_become_a_list_and_the_originals_are_stored():
    store, messages = MemoryStore(), chat(40, wish, words=10)
    served = fitter(5000, summaries=SUMMARIES, pools={"user_constraints": 800})
    fits = follow(served, messages, store)
    assert max(fitted.pools()["user_constraints"].tokens for fitted in fits) <= 800
    assert steps_among(fits) <= 10
    text, stored = all_text(fits[-1].request), json.dumps(store.entries)
    assert text.count("as a list of constraints") == 1
    assert fits[-1].messages[:2] == opening()
    assert wish(39) in text
    assert wish(0) not in text
    assert all(wish(n) in text or wish(n) in stored for n in range(40))


def test_until_a_list_is_written_every_word_stays():
    served = fitter(5000, summaries=SUMMARIES, pools={"user_constraints": 800})
    store, messages = MemoryStore(lambda job: ""), chat(20, wish, words=10)
    last = follow(served, messages, store)[-1]
    assert all(wish(n) in all_text(last.request) for n in range(20))
    assert "user_constraints" in problems(last, last.pools())


def test_a_wordy_conversation_from_elsewhere_fits_once_its_lists_are_written():
    served = fitter(
        2000, summaries=SUMMARIES, pools={"user_constraints": 800}, on_overflow=REFUSING
    )
    seen = []
    store = MemoryStore(lambda job: seen.append(material(job)) or "- Wishes.")
    request = {"messages": chat(40, wish, words=10)}
    with pytest.raises(ContextOverflowError):
        served.fit(request, counter(), store=store)
    store.write_all()
    text = all_text(served.fit(request, counter(), store=store).request)
    assert all(wish(n) in text or wish(n) in "".join(seen) for n in range(40))


@pytest.mark.parametrize("earlier", [0, 6])
def test_the_message_that_a_tool_loop_works_on_is_never_listed(earlier):
    task = prose(900, -1)
    messages = [*chat(earlier, wish, words=10)[:-1], say("user", task)]
    messages += [m for n in range(8) for m in tool_round(n, "ok")]
    served = fitter(9000, summaries=SUMMARIES, pools={"user_constraints": 800})
    fits = follow(served, messages, MemoryStore())
    assert all(task in all_text(fitted.request) for fitted in fits[earlier:])


def test_borrowing_does_not_enlarge_the_list():
    sizes = []
    store = MemoryStore(
        lambda asked: sizes.append(asked.build_request()["max_tokens"]) or "- Wishes."
    )
    served = fitter(5000, summaries=SUMMARIES, pools={"user_constraints": 800}, borrow=True)
    assert wish(0) not in all_text(follow(served, chat(45, wish, words=10), store)[-1].request)
    assert max(sizes) <= 0.3 * 800


def test_a_summary_lasts_its_step_though_the_newest_message_is_resent_in_another_form():
    served, store, used = fitter(50_000, summaries=SUMMARIES), MemoryStore(), []
    for request in requests(chat(14)):
        messages = [*request["messages"][:-1], say("user", "Question: Go on.")]
        sent = {"messages": messages} if len(messages) > 2 else request
        used.append(OPENING in all_text(served.fit(sent, counter(), store=store).request))
        store.write_all()
    assert used == [False] * 10 + [True] * 5


def summary_form(reply):
    store = MemoryStore()
    messages = opening() + [say("assistant", reply), say("user", "好")] * 7
    fitter(50_000, summaries=True).fit({"messages": messages}, counter(), store=store)
    (job,) = store.orders.values()
    return re.compile(job.build_request()["structured_outputs"]["regex"])


def lines(text):
    return f"User context: a\nDecisions made: {text}\nCurrent task: c"


def test_a_long_line_of_a_summary_may_finish_its_sentence_in_any_script():
    assert summary_form(prose(100)).fullmatch(lines("a" * 900 + " in src/billing.py for 19.99."))
    sentence = "酒店位于市中心，房间干净，早餐丰富，交通十分方便。"
    chinese = summary_form(sentence * 8)
    assert chinese.fullmatch(lines(sentence * 4 + "好" * 900 + "。"))
    assert not chinese.fullmatch(lines(sentence * 25))


@pytest.mark.parametrize("between", [" ", ""])
def test_a_line_of_a_summary_starts_no_sentence_past_its_share(between):
    sentence, form = "The train leaves at ten.", summary_form(prose(100))
    assert form.fullmatch(lines(" ".join([sentence] * 10)))
    assert not form.fullmatch(lines(between.join([sentence] * 60)))


def test_every_kind_of_span_has_a_stored_label():
    assert KEY_LABELS.keys() == set(Kind)


def test_a_summary_key_is_the_one_that_release_3dcb65a_made():
    picture = {"type": "image_url", "image_url": {"url": "data:,a"}}
    messages = [
        *opening(),
        *tool_round(1, "A result.", text="<think>Hm.</think>Looking."),
        *tool_round(2, [{"type": "tool_reference", "name": "run"}]),
        say("user", [{"type": "text", "text": "See:\n```\na paste\n```"}, picture]),
        say("user", "A passage.", **{"x-warmgate-pool": "retrieval"}),
        say("narrator", "An unknown role."),
        *(say(role, "Go on.") for _ in range(8) for role in ("assistant", "user")),
    ]
    store, keys = MemoryStore(), []
    store.read = lambda asked: keys.extend(asked) or [None] * len(asked)
    fitter(50_000, summaries=True).fit({"messages": messages}, counter(), store=store)
    assert "history:4a846458ebe619cc656e846af5471895b2eb45f5" in keys
