"""Each way in which clients break their cache gets its true cause, and advice that applies."""

import re
from random import Random

import pytest
import yaml

from tests.gateway.diagnostics.test_causes import hit_rate, main_cause
from tests.gateway.diagnostics.traffic import scripts, send, with_clock, with_shuffled_tools

WORDS = ("order", "parcel", "refund", "invoice", "carrier", "address", "label", "depot", "weight")


def prose(seed, sentences):
    dice = Random(seed)
    return " ".join(" ".join(dice.choices(WORDS, k=12)) + "." for _ in range(sentences))


DOCUMENT = prose("document", 150)


def say(role, text):
    return {"role": role, "content": text}


def agent(edit):
    """Return an agent's requests, with the messages of each passed through `edit`."""
    requests = enumerate(scripts(turns=10)[0])
    return [request | {"messages": edit(list(request["messages"]), n)} for n, request in requests]


def chat(newest, turns=6):
    """Return a chat's requests. `newest` writes the last question, and the others stand bare."""
    history, requests = [say("system", "Answer from the manual.")], []
    for turn in range(turns):
        question = f"What about case {turn}?"
        requests.append({"messages": history + newest(question, turn)})
        history = [*history, say("user", question), say("assistant", prose(turn, 3))]
    return requests


def stamped_task(stamp):
    def edit(messages, turn):
        messages[1] = say("user", f"{stamp(turn)}\n{messages[1]['content']}")
        return messages

    return agent(edit)


def clock_in_task():
    return stamped_task(lambda turn: f"Current time: 09:00:{turn:02}")


def system_prompt(text):
    """Return an agent's requests, with the turn's number in the `{}` of its system prompt."""
    return agent(lambda messages, turn: [say("system", text.format(f"{turn:02}")), *messages[1:]])


def last_turns(messages, _):
    starts = [n for n, message in enumerate(messages) if message["role"] == "assistant"]
    return messages[:2] + messages[starts[-4] :] if len(starts) > 4 else messages


def old_results_cleared(messages, _):
    for index in [n for n, message in enumerate(messages) if message["role"] == "tool"][:-3]:
        messages[index] = messages[index] | {"content": "(cleared)"}
    return messages


def first_reply_rewritten(messages, turn):
    if len(messages) > 2:
        messages[2] = messages[2] | {"content": f"Plan, version {turn}."}
    return messages


def notes_in_system_prompt(messages, turn):
    messages[0] = say("system", f"{prose(turn, 5)}\n{messages[0]['content']}")
    return messages


def task_with_clock_in_its_sentence(messages, turn):
    messages[1] = say("user", f"At 09:{turn:02}, look into this.")
    return messages


def reworded_tool():
    requests = scripts()[0]
    for turn, request in enumerate(requests):
        first, *rest = request["tools"]
        function = first["function"] | {"description": f"As of turn {turn}."}
        request["tools"] = [first | {"function": function}, *rest]
    return requests


REPAIRABLE = {
    "clock in the task": ("changed_task", clock_in_task),
    "id in the task": (
        "changed_task",
        lambda: stamped_task(lambda turn: f"[run {Random(turn).getrandbits(64):x}]"),
    ),
    "clock in the system prompt": ("changed_system", lambda: list(with_clock(scripts()[0]))),
    "clock as the system prompt": ("changed_system", lambda: system_prompt("Now: 09:00:{}")),
    "clock that ends the only line": (
        "changed_system",
        lambda: system_prompt(f"{prose(0, 3)} We close at 17:00. The current time is 09:{{}}."),
    ),
    "clocks that open the only line": (
        "changed_system",
        lambda: system_prompt("Today is Monday 4 May, 9:{0} AM. Timestamp: 17{0}. Be brief."),
    ),
    "clock in Chinese": (
        "changed_system",
        lambda: system_prompt("你是助手。现在是9:00:{}。请简短。"),
    ),
    "shuffled tools": ("changed_tool_order", lambda: list(with_shuffled_tools(scripts()[0]))),
}
MOVING = {
    "in the question's line": lambda question, _: [say("user", f"{DOCUMENT} {question}")],
    "after the question": lambda question, _: [say("user", f"{question}\n\n{DOCUMENT}")],
    "in its own message": lambda question, _: [say("user", DOCUMENT), say("user", question)],
    "as a last system message": lambda question, _: [
        say("user", question),
        say("system", DOCUMENT),
    ],
}
FOR_THE_CLIENT = {
    "sliding window": ("changed_history", lambda: agent(last_turns)),
    "cleared results": ("changed_history", lambda: agent(old_results_cleared)),
    "rewritten reply": ("changed_message", lambda: agent(first_reply_rewritten)),
    "notes in the system prompt": ("changed_system", lambda: agent(notes_in_system_prompt)),
    "clock inside the task's only line": (
        "changed_task",
        lambda: agent(task_with_clock_in_its_sentence),
    ),
    "reworded tool": ("changed_tool", reworded_tool),
}


async def run(rig, requests, **settings):
    return await send(await rig.gateway(*await rig.simulated(1), **settings), requests)


def about_changes(status):
    return [given for given in status["advice"] if given["topic"].startswith("changed_")]


@pytest.mark.parametrize("habit", REPAIRABLE)
async def test_pasting_the_advice_repairs_the_habit(rig, habit):
    topic, requests = REPAIRABLE[habit]
    spoiled = await run(rig, requests())
    (given,) = about_changes(spoiled)
    assert (main_cause(spoiled), given["topic"]) == ("client_change", topic)
    repaired = await run(rig, requests(), **yaml.safe_load(given["setting"]))
    assert (main_cause(repaired), about_changes(repaired)) == (None, [])
    assert hit_rate(repaired) > hit_rate(spoiled) + 0.25


@pytest.mark.parametrize("habit", FOR_THE_CLIENT)
async def test_a_habit_that_no_setting_repairs_gets_advice_without_one(rig, habit):
    topic, requests = FOR_THE_CLIENT[habit]
    status = await run(rig, requests())
    assert main_cause(status) == "client_change"
    assert [(given["topic"], given["setting"]) for given in about_changes(status)] == [(topic, "")]


async def test_trim_is_advised_only_where_it_is_off(rig):
    status = await run(rig, agent(last_turns), context_budget={"mode": "reject"})
    assert about_changes(status)[0]["setting"] == "context_budget:\n  mode: trim"


async def test_a_clock_in_the_task_is_found_at_the_second_request(rig):
    status = await run(rig, clock_in_task()[:2])
    assert [change["where"] for change in status["prefix_changes"]] == ["line 1 of the task"]


async def test_a_clock_in_a_one_line_system_prompt_is_found_in_single_questions(rig):
    requests = [
        {"messages": [say("system", f"Time: 09:0{n}. {prose(0, 40)}"), say("user", prose(n, 1))]}
        for n in range(6)
    ]
    (given,) = about_changes(await run(rig, requests))
    assert "move_system_lines" in given["setting"]


async def test_an_advised_pattern_joins_those_in_force(rig):
    status = await run(rig, clock_in_task(), repairs={"move_task_lines": ["^Mood:"]})
    patterns = yaml.safe_load(about_changes(status)[0]["setting"])["repairs"]["move_task_lines"]
    assert patterns == ["^Mood:", r"^Current time: \d+:\d+:\d+$"]


async def test_no_pattern_is_advised_that_would_move_a_line_that_stays(rig):
    requests = stamped_task(lambda turn: f"Current time: 09:{turn:02}\nCurrent time: 17:00")
    assert [given["setting"] for given in about_changes(await run(rig, requests))] == [""]


@pytest.mark.parametrize(
    ("stamp", "later", "others"),
    [
        ("Timestamp: 1{}", "Timestamp: 9", ["Language: French", "Threshold: 5", "Timestamp: ISO"]),
        ("Date: Mon 9:{} AM", "Date: Tuesday 10:00 PM", ["Open: Mon 9:00 AM"]),
        ("request_id=3f{}", "request_id=e7a", ["request_id=none", "account_no=3f2"]),
        ("Szczepanski: 09:00:{}", "Szczepanski: 10:11:12", ["Closing: 17:00:00"]),
    ],
)
async def test_a_pattern_moves_no_other_line_and_gives_no_text_away(rig, stamp, later, others):
    status = await run(rig, system_prompt(f"Be brief.\r\n{stamp}\r\nBe kind."))
    (pattern,) = yaml.safe_load(about_changes(status)[0]["setting"])["repairs"]["move_system_lines"]
    assert [line for line in (later, *others) if re.search(pattern, line)] == [later]
    assert "Szczepanski" not in str(status)


@pytest.mark.parametrize("text", ["Be brief.\nTicket: 1{}", "Be brief, as it is 09:00:{} by now"])
async def test_a_stamp_without_a_safe_pattern_is_still_named(rig, text):
    (given,) = about_changes(await run(rig, system_prompt(text)))
    assert "a clock or an id" in given["text"]
    assert given["setting"] == ""


@pytest.mark.parametrize("place", MOVING)
async def test_a_moving_document_is_new_text_only_once(rig, place):
    status = await run(rig, chat(MOVING[place]))
    staying = [
        {"messages": [say("system", DOCUMENT), *request["messages"]]}
        for request in chat(lambda question, _: [say("user", question)])
    ]
    truly_new = (await run(rig, staying))["miss_causes"]["new_text"]
    assert main_cause(status) == "client_change"
    assert status["miss_causes"]["new_text"] == pytest.approx(truly_new, rel=0.25)
    assert [given["topic"] for given in about_changes(status)] == ["changed_attachment"]


async def test_other_passages_for_each_question_are_new_text(rig):
    requests = chat(lambda question, turn: [say("user", f"{prose(-turn - 1, 150)} {question}")])
    status = await run(rig, requests)
    assert status["miss_causes"]["new_text"] > 0.97 * sum(status["miss_causes"].values())
    assert about_changes(status) == []


async def test_conversations_that_share_a_document_are_not_taken_for_one(rig):
    requests = [
        {"messages": [say("user", f"{prose(n, 1)} {DOCUMENT}"), *more]}
        for n in range(4)
        for more in ([], [say("assistant", "Yes."), say("user", "Why?")])
    ]
    assert main_cause(await run(rig, requests)) is None
