"""What recall adds to a warm turn, at two sizes of history.

python -m tests.bench.recall FILE

FILE has chats as lines of JSON with `messages`. They are joined, and repeated with other numbers,
until they are long enough. Recall's functions are timed, since a whole fit varies by more.
"""

import argparse
import json
import time
from pathlib import Path
from statistics import median
from unittest.mock import patch

from budget import written
from budget.cutting.recall_rooms import RecallRooms
from tests.budget.chats import counter, fitter, say

BUDGET = 28_672
HISTORY_TOKENS = (200_000, 2_000_000)
TURNS = 7


def history(chats, tokens):
    messages = [say("system", "Answer from the conversation.")]
    texts = [m["content"] for chat in chats for m in chat["messages"] if m["role"] != "system"]
    while tokens > 0 or len(messages) % 2:
        place = len(messages) - 1
        text = f"{texts[place % len(texts)]} ({place // len(texts)})"
        messages.append(say(("user", "assistant")[place % 2], text))
        tokens -= counter().count(text) + 5
    return messages


def timed(function, spent):
    def call(*arguments):
        started = time.perf_counter()
        result = function(*arguments)
        spent.append(time.perf_counter() - started)
        return result

    return call


def timer_seconds():
    """What `timed` adds to a call. Room is held thousands of times a turn, so that counts."""
    spent = []
    for _ in map(timed(id, spent), range(10_000)):
        pass
    return min(spent)


def turn_seconds(messages):
    """Each turn's time in all, in the search, and in holding room for it."""
    served, timer = fitter(BUDGET), timer_seconds()
    for end in range(len(messages) - 2 * TURNS, len(messages) + 1, 2):
        whole, search, rooms = [], [], []
        with (
            patch.object(written, "recall", timed(written.recall, search)),
            patch.object(RecallRooms, "open", timed(RecallRooms.open, rooms)),
        ):
            fitted = timed(served.fit, whole)({"messages": messages[:end]}, counter())
        yield sum(whole), sum(search), sum(rooms) - len(rooms) * timer, fitted.recalled_passages


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    chats = [json.loads(line) for line in parser.parse_args().file.read_text().splitlines()]
    for tokens in HISTORY_TOKENS:
        messages = history(chats, tokens)
        (_, first_search, *_), *warm = turn_seconds(messages)
        whole, search, rooms, passages = map(median, zip(*warm, strict=True))
        print(
            f"{tokens:,} tokens in {len(messages):,} messages: {search * 1e3:.1f} ms to find "
            f"{passages} passages and {rooms * 1e3:.1f} to hold room, of {whole * 1e3:.0f} in all. "
            f"The first search: {first_search * 1e3:.0f} ms"
        )


if __name__ == "__main__":
    main()
