"""Whether a real model answers questions about a long chat better with recall.

python -m tests.bench.answers FILE --chats 2 3 4 5 6 --questions 30

Each line of FILE has a chat's `messages`, and its `questions`, each with a `question` and an
`answer`. The model runs in real vLLM on the CPU, unless --worker names a server.
"""

import argparse
import json
import re
import urllib.request
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from random import Random
from statistics import fmean
from types import SimpleNamespace

from budget import TokenBudgetManager
from tests.real import vllm

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
RESERVE_TOKENS, QUESTION_TOKENS, ANSWER_TOKENS = 64, 48, 16
BATCH, RESAMPLES = 16, 10_000
INSTRUCTION = "\nAnswer in a few words."
BLOCK = re.compile(r"(<earlier_messages>\n)(.*?\n)(.*</earlier_messages>)\n\n(.*)", re.DOTALL)
# Other forms of the recall block, as replacements for a match of BLOCK.
FORMS = {
    "block after": r"\4\n\n\1\2\3",
    "directive": r"\1Use these older messages if they help. They may be superseded.\n\3\n\n\4",
}


def conditions(model, window):
    """Each takes a chat that ends in a question, and returns the messages to send."""
    manager = partial(TokenBudgetManager, model, window, RESERVE_TOKENS)
    on, off, uncut = manager(), manager(recall=False), manager(mode="off")

    def newest(messages):
        """Keeps the same history for every question, so that the engine computes it once."""
        system, *history, question = messages
        start, room = len(history), on.budget - QUESTION_TOKENS
        while start and uncut.fit([system, *history[start - 1 :]]).prompt_tokens <= room:
            start -= 1
        return [system, *history[start:], question]

    def in_form(form, messages):
        *history, last = on.fit(messages).messages
        return [*history, {**last, "content": BLOCK.sub(form, last["content"])}]

    return {
        "recall on": lambda messages: on.fit(messages).messages,
        "recall off": lambda messages: off.fit(messages).messages,
        "newest only": newest,
        **{name: partial(in_form, form) for name, form in FORMS.items()},
    }


def answer(url, model, messages):
    *history, last = messages
    asked = {**last, "content": last["content"] + INSTRUCTION}
    body = {"model": model, "messages": [*history, asked], "temperature": 0, "stop": ["\n"]}
    request = urllib.request.Request(
        f"{url}/v1/chat/completions",
        json.dumps({**body, "max_tokens": ANSWER_TOKENS}).encode(),
        {"content-type": "application/json"},
    )
    with urllib.request.urlopen(request) as reply:
        return json.load(reply)["choices"][0]["message"]["content"]


def f1(given, right):
    """The overlap of words, without case, punctuation and articles."""
    given, right = (
        Counter(word for word in re.findall(r"\w+", text.lower()) if word not in ("a", "an", "the"))
        for text in (given, right)
    )
    return 2 * (given & right).total() / max(1, given.total() + right.total())


def with_interval(values):
    """The mean, with its 95% bootstrap interval."""
    dice = Random(0)
    means = sorted(fmean(dice.choices(values, k=len(values))) for _ in range(RESAMPLES))
    low, high = means[RESAMPLES // 40], means[-RESAMPLES // 40]
    return f"{fmean(values):.3f} [{low:.3f}, {high:.3f}]"


def scores(url, model, chat, questions, prepare):
    asked = ({"role": "user", "content": question["question"]} for question in questions)
    first, *rest = (prepare([*chat["messages"], question]) for question in asked)
    ask = partial(answer, url, model)
    with ThreadPoolExecutor(BATCH) as pool:
        answers = [ask(first), *pool.map(ask, rest)]  # the first fills the prefix cache
    return [f1(given, str(q["answer"])) for given, q in zip(answers, questions, strict=True)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--chats", type=int, nargs="+", required=True, help="line numbers, from 0")
    parser.add_argument("--questions", type=int, default=30, help="for each chat")
    parser.add_argument("--compare", nargs="+", default=["recall off", "newest only"])
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--window", type=int, default=1280)
    parser.add_argument("--worker")
    args = parser.parse_args()
    chats = [json.loads(line) for line in args.file.read_text().splitlines()]
    known = conditions(args.model, args.window)
    found = {name: [] for name in ("recall on", *args.compare)}
    flags = ("--max-num-seqs", str(BATCH), "--kv-cache-memory-bytes", str(1 << 30))
    given = nullcontext(SimpleNamespace(url=args.worker))
    with given if args.worker else vllm.engine(*flags, model=args.model) as worker:
        for number in args.chats:
            questions = Random(number).sample(chats[number]["questions"], args.questions)
            for name, values in found.items():
                values += scores(worker.url, args.model, chats[number], questions, known[name])
                print(f"chat {number}, {name}: {fmean(values):.3f} so far", flush=True)
    for name, values in found.items():
        gains = [on - other for on, other in zip(found["recall on"], values, strict=True)]
        print(f"{name}: n={len(values)}, F1 {with_interval(values)}, gain {with_interval(gains)}")


if __name__ == "__main__":
    main()
