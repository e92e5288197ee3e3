"""What recall adds to a warm turn, at two sizes of history.

python -m tests.bench.recall FILE

FILE has chats as lines of JSON with `messages`. They are joined, and repeated with other numbers,
until they are long enough. Each turn is fitted with recall and without.
"""

import argparse
import json
import time
from pathlib import Path
from statistics import median

from tests.budget.chats import counter, fitter, say

BUDGET = 28_672
HISTORY_TOKENS = (200_000, 2_000_000)
TURNS = 21


def history(chats, tokens):
    messages = [say("system", "Answer from the conversation.")]
    texts = [m["content"] for chat in chats for m in chat["messages"] if m["role"] != "system"]
    while tokens > 0 or len(messages) % 2:
        place = len(messages) - 1
        text = f"{texts[place % len(texts)]} ({place // len(texts)})"
        messages.append(say(("user", "assistant")[place % 2], text))
        tokens -= counter().count(text) + 5
    return messages


def turn_seconds(messages):
    """The CPU time of each warm turn, with recall and without, and the passages recalled."""
    fitters = fitter(BUDGET), fitter(BUDGET, recall=False)
    counters = counter().scoped("on"), counter().scoped("off")
    for end in range(len(messages) - 2 * TURNS, len(messages) + 1, 2):
        seconds, passages = [], 0
        for served, counting in zip(fitters, counters, strict=True):
            started = time.process_time()
            passages += served.fit({"messages": messages[:end]}, counting).recalled_passages
            seconds.append(time.process_time() - started)
        yield *seconds, passages


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    chats = [json.loads(line) for line in parser.parse_args().file.read_text().splitlines()]
    for tokens in HISTORY_TOKENS:
        (first, *_), *warm = turn_seconds(history(chats, tokens))
        on, off, passages = map(median, zip(*warm, strict=True))
        added = median(on - off for on, off, _ in warm)
        print(
            f"{tokens:,} tokens: {on * 1e3:.1f} ms with recall, {off * 1e3:.1f} without, "
            f"{added * 1e3:.1f} added, {passages} passages. The first turn: {first * 1e3:.0f} ms"
        )


if __name__ == "__main__":
    main()
