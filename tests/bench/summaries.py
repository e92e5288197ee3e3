"""What periodic summaries save, and which facts outlive them, on recorded conversations.

python -m tests.bench.summaries FILE [--conversations N] [--writer URL]

FILE has one `{"messages", "tools"}` object a line, and may be gzipped. Without a writer, every
summary is filler of the largest allowed size: that gives the least saving, and keeps no fact.
"""

import argparse
import gzip
import json
import urllib.request
from collections import Counter
from copy import deepcopy
from itertools import islice
from random import Random
from statistics import mean

from budget import ContextOverflowError
from budget.config import BudgetConfig
from budget.counting import ChatTokenizer
from budget.fit import Fitter
from tests.budget.chats import prose, requests
from tests.budget.store import MemoryStore
from tests.support.models import model_folder

LEAST_TURNS = 10
COLOURS = ("amber", "teal", "maroon", "olive", "coral", "indigo", "ivory", "crimson")
ANIMALS = ("otter", "heron", "badger", "lynx", "walrus", "gecko", "bison", "marten")


def conversations(path):
    with (gzip.open if path.endswith(".gz") else open)(path, "rt", encoding="utf-8-sig") as lines:
        for conversation in map(json.loads, filter(str.strip, lines)):
            if len(requests(conversation["messages"])) > LEAST_TURNS:
                yield conversation


def planted(messages, seed):
    """A copy with a fact in the first replies and results, and each fact's place and kind."""
    dice, messages, facts = Random(seed), deepcopy(messages), {}
    names = iter(dice.sample([f"{c} {a}" for c in COLOURS for a in ANIMALS], 4))
    replies = [m for m in messages if m["role"] == "assistant"][:7]
    later = messages[messages.index(replies[0]) :]
    results = [m for m in later if m["role"] == "tool" or is_output(m)]
    for place, targets in (("reply", replies), ("result", results[:4])):
        for number, message in enumerate(dice.sample(targets, min(4, len(targets)))):
            kind = ("id", "words")[number % 2]
            fact = f"TK-{dice.randrange(10**5, 10**6)}" if kind == "id" else next(names)
            note = f"The ticket is {fact}." if kind == "id" else f"The code name is {fact}."
            message["content"] = with_note(message["content"] or "", note, is_output(message))
            facts[fact] = f"{kind} in {place}"
    return messages, facts


def is_output(message):
    return (message["content"] or "").startswith("<")


def with_note(text, note, as_block):
    return f"{text}\n<note>{note}</note>" if as_block else f"{text}\n{note}"


def filler(job):
    words = job.build_request()["max_tokens"]
    while not job.to_entry(prose(words)):
        words -= 1
    return prose(words)


def written_by(url, totals):
    def write(job):
        body = json.dumps(job.build_request()).encode()
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(f"{url}/v1/chat/completions", body, headers)
        with urllib.request.urlopen(request) as reply:
            (choice,) = json.load(reply)["choices"]
        totals[f"summaries ended by {choice['finish_reason']}"] += 1
        return choice["message"]["content"] if choice["finish_reason"] == "stop" else ""

    return write


def by_rules(request, tokens, counter):
    """The rule-based cut that comes nearest to a size."""
    fits = []
    for share in range(100, 170, 12):
        config = BudgetConfig(window=tokens * share // 100, reserve_output=0)
        try:
            fits.append(Fitter(config, config.window).fit(request, counter))
        except ContextOverflowError:
            continue
    return min(fits, key=lambda fitted: abs(fitted.prompt_tokens - tokens))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("--conversations", type=int, default=25)
    parser.add_argument("--writer", help="the URL of a vLLM worker")
    parser.add_argument("--window", type=int, default=131_072)
    parser.add_argument("--every-turns", type=int, default=10)
    parser.add_argument("--max-tokens", type=int, default=512)
    parser.add_argument("--turns", type=int, help="stop each conversation after so many")
    arguments = parser.parse_args()
    counter, totals, savings = ChatTokenizer.load(model_folder()), Counter(), []
    summaries = {"every_turns": arguments.every_turns, "max_tokens": arguments.max_tokens}
    served = Fitter(BudgetConfig(summaries=summaries), arguments.window)
    write = written_by(arguments.writer, totals) if arguments.writer else filler
    facts = {way: Counter() for way in ("planted", "with summaries", "by rules")}

    def write_and_count(job):
        text = write(job)
        totals["summariser"] += counter.prompt(job.build_request()).tokens + counter.count(text)
        return text

    chosen = islice(conversations(arguments.file), arguments.conversations)
    for seed, conversation in enumerate(chosen):
        messages, own_facts = planted(conversation["messages"], seed)
        store, fits = MemoryStore(write_and_count), []
        *sent, _ = requests(messages, tools=conversation.get("tools") or None)
        for request in (sent := sent[: arguments.turns]):
            store.write_all()
            fits.append(served.fit(request, counter, store=store))
        for turn, fitted in enumerate(fits):
            for part in ("all", "late") if turn >= LEAST_TURNS else ("all",):
                totals[f"{part} sent"] += fitted.original_tokens
                totals[f"{part} forwarded"] += fitted.prompt_tokens
                totals[f"{part} fixed"] += fitted.pools()["system_schema"].tokens
        savings.append(1 - fits[-1].prompt_tokens / fits[-1].original_tokens)
        rule_based = by_rules(sent[-1], fits[-1].prompt_tokens, counter)
        facts["planted"].update(own_facts.values())
        for way, fitted in (("with summaries", fits[-1]), ("by rules", rule_based)):
            text = json.dumps(fitted.messages)
            facts[way].update(kind for fact, kind in own_facts.items() if fact in text)
            totals[f"tokens {way}"] += fitted.prompt_tokens

    def saved(part, less=0):
        return round(1 - (totals[f"{part} forwarded"] - less) / (totals[f"{part} sent"] - less), 3)

    report = {
        "conversations": len(savings),
        "saved, every turn": saved("all"),
        "saved, from turn 10": saved("late"),
        "saved, from turn 10, system prompt and schemas aside": saved("late", totals["late fixed"]),
        "saved, last turn": round(mean(savings), 3),
        "summariser's tokens over those sent": round(totals["summariser"] / totals["all sent"], 3),
        **{key: n for key, n in totals.items() if key.startswith(("tokens", "summaries"))},
        "facts at the last turn": {way: dict(sorted(n.items())) for way, n in facts.items()},
    }
    print(json.dumps(report))


if __name__ == "__main__":
    main()
