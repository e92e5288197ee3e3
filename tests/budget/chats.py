"""Messages, and seeded conversations of every shape that the cut must handle."""

import json
from functools import cache
from random import Random

from budget.config import BudgetConfig
from budget.counting import ChatTokenizer
from budget.fit import Fitter
from tests.support.models import model_folder

WORDS = "the a of to check order value file line cache test build open small red green report"
REFUSING = ["shrink_retrieval", "clear_tool_results", "compress_history", "ask_user", "refuse"]
SHAPES = ("chat", "tools", "commands", "pastes", "pictures")
LONG_SHAPES = ("untagged", "reminders", "skills", "feedback", "articles", "talk", "writes")
TOOL_NAMES = ("search", "read_file", "run", "refund")
TOOLS = [
    {"type": "function", "function": {"name": name, "description": f"Use {name} when needed."}}
    for name in TOOL_NAMES
]


@cache
def counter(template="qwen2_5"):
    return ChatTokenizer.load(model_folder(template), media_tokens=200)


def fitter(budget, **config):
    """One whose window is its budget, unless the config says otherwise."""
    return Fitter(BudgetConfig(**{"window": budget, "reserve_output": 0, **config}), 1 << 20)


def fit(messages, budget, template="qwen2_5", config=None, **fields):
    return fitter(budget, **config or {}).fit({"messages": messages, **fields}, counter(template))


def say(role, content, **fields):
    return {"role": role, "content": content, **fields}


def tool_round(number, *results, name="search", arguments=None, text=None):
    """A reply that makes one call for each result, and the results."""
    ids = [f"c{number:04}{place:04}" for place in range(len(results))]
    function = {"name": name, "arguments": arguments or json.dumps({"page": number})}
    calls = [{"id": id_, "type": "function", "function": function} for id_ in ids]
    answers = [say("tool", r, tool_call_id=id_) for id_, r in zip(ids, results, strict=True)]
    return [say("assistant", text, tool_calls=calls), *answers]


def prose(words, seed=0):
    """About one token a word."""
    return " ".join(Random(seed).choices(WORDS.split(), k=words)) + "."


def log(lines, seed=0):
    """About ten tokens a line."""
    return "\n".join(f"{prose(6, f'{seed}/{n}')} #{n}" for n in range(lines))


def rows(count, seed=0):
    """About twenty tokens a row."""
    dice = Random(seed)
    return json.dumps(
        [{"id": f"R{dice.randrange(10**5)}", "note": prose(4, n)} for n in range(count)]
    )


def opening():
    return [say("system", "You are a careful agent."), say("user", "Fix the build. Never push.")]


def requests(messages, **fields):
    """What a client sent to get each reply, and what it sends now."""
    ends = [end for end, message in enumerate(messages) if message["role"] == "assistant"]
    return [{"messages": messages[:end], **fields} for end in [*ends, len(messages)]]


def generated(seed, turns=30, shapes=SHAPES):
    """The user's own words are the sentences that begin with `Rule`."""
    dice = Random(seed)
    shapes = dice.sample(shapes, dice.randint(1, len(shapes)))
    messages = opening()
    for number in range(turns):
        # An agent that runs commands starts with several, which shows how it labels their output.
        shape = "commands" if "commands" in shapes and number < 3 else dice.choice(shapes)
        messages += _turn(dice, shape, number)
    return messages


def _turn(dice, shape, number):
    reply = say("assistant", prose(dice.choice((5, 30, 120)), dice.random()))
    rule = f"Rule {number}: keep it short."
    if shape == "chat":
        return [reply, say("user", rule)]
    if shape == "commands":
        command = say("assistant", f"{reply['content']}\n```bash\nmake step{number}\n```")
        return [command, say("user", f"<output>\n{_output(dice)}\n</output>")]
    if shape == "pastes":
        return [reply, say("user", f"{rule}\n```\n{log(dice.randint(1, 3), number)}\n```")]
    if shape == "pictures":
        picture = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{number}"}}
        return [reply, say("user", [{"type": "text", "text": rule}, picture])]
    if shape in LONG_SHAPES:
        return _long_turn(dice, shape, number, reply, rule)
    results = [_output(dice) for _ in range(dice.choice((1, 1, 1, 3)))]
    text = dice.choice((None, reply["content"]))
    turn = tool_round(number, *results, name=dice.choice(TOOL_NAMES), text=text)
    if dice.random() < 0.3:
        turn[0]["reasoning"] = prose(40, number)
    return [*turn, say("user", rule)] if dice.random() < 0.1 else turn


def _long_turn(dice, shape, number, reply, rule):
    """These shapes add text that no other cut removes."""
    words = prose(dice.choice((60, 240, 500)), dice.random())
    if shape == "reminders":
        return [*tool_round(number, _output(dice)), say("system", f"{number} left. {prose(240)}")]
    if shape == "skills":
        return tool_round(number, f"{rule} {prose(100, number)}", name="skill")
    if shape == "writes":
        return tool_round(number, "Written.", name="write", arguments=json.dumps({"text": words}))
    text = {
        "untagged": f"[read_file for 'f{number}.txt'] Result:\n{words}",
        "feedback": f"<feedback>{rule} {prose(50, number)}</feedback>",
        "articles": f"{words}\n\nWhat does topic{number} mean here?",
        "talk": f"My topic{number} is {prose(30, number)}. And what of topic{number // 3}?",
    }
    return [reply, say("user", text[shape])]


def _output(dice):
    size = 400 if dice.random() < 0.02 else dice.choice((1, 5, 10, 20))
    return dice.choice((log, rows))(size, dice.random())
