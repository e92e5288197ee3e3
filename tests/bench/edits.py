"""What the cut keeps for an agent's next turn, and its prefill, beside the newest messages.

python -m tests.bench.edits FILE [--model MODEL] [--window TOKENS] [--conversations N]

FILE is any that `warmgate replay` reads. The figures are over the requests that exceed the budget.
Prefill is what follows the messages that a prompt shares with the one before it.
"""

import argparse
from bisect import bisect_left
from collections import Counter
from itertools import takewhile
from pathlib import Path

from tokenizers import Tokenizer

from budget import ContextOverflowError, TokenBudgetManager
from gateway.offline.edits import count_seen, edits_made
from gateway.offline.facts import count_kept, names_needed
from gateway.offline.traffic import read_traffic
from tests.support.models import SMOLLM3, model_folder


class Trimmers:
    """Each trimmer returns the messages to send, or none if it cannot fit the request."""

    def __init__(self, model, window):
        self.manager = TokenBudgetManager(model, window, output_reserve=window // 8)
        self._unlimited = TokenBudgetManager(model, 1 << 24)
        self._vocabulary = Tokenizer.from_file(f"{model}/tokenizer.json")

    def text_tokens(self, text):
        return len(self._vocabulary.encode(text, add_special_tokens=False))

    def tokens(self, messages, tools):
        return self._unlimited.fit(messages, tools).prompt_tokens if messages else 0

    def warmgate(self, messages, tools):
        try:
            return self.manager.fit(messages, tools).messages
        except ContextOverflowError:
            return []

    def newest(self, messages, tools):
        system = list(takewhile(lambda message: message["role"] == "system", messages))
        starts = [n for n in range(len(system), len(messages)) if messages[n]["role"] != "tool"]

        def fits(start):
            return self.tokens(system + messages[start:], tools) <= self.manager.budget

        first = bisect_left(starts, True, key=fits)
        return system + messages[starts[first] :] if first < len(starts) else []


def audit(trimmers, trim, conversations):
    totals = Counter()
    for turns in conversations:
        previous = []
        for turn in turns:
            messages, tools = turn.messages, turn.saved.chat.get("tools")
            if trimmers.tokens(messages, tools) <= trimmers.manager.budget:
                previous = messages
                continue
            sent = trim(messages, tools)
            pairs = zip(sent, previous, strict=False)
            shared = [message for message, _ in takewhile(lambda pair: pair[0] == pair[1], pairs)]
            prefill = trimmers.tokens(sent, tools) - trimmers.tokens(shared, tools)
            totals.update(requests=1, served=int(bool(sent)), prefill=prefill)
            previous = sent or previous
            if turn.reply:
                edits = edits_made(messages, turn.reply)
                names = names_needed(messages, turn.reply, trimmers.text_tokens)
                totals.update(edits=len(edits), seen=count_seen(edits, sent))
                totals.update(names=len(names), kept=count_kept(names, sent))
    return totals


def share(part, whole):
    return f"{part / whole:.1%} of {whole:,}" if whole else "none"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--model", help="a folder; by default SmolLM3 with Qwen2.5's template")
    parser.add_argument("--window", type=int, default=32_768, help="an eighth is for the reply")
    parser.add_argument("--conversations", type=int, help="only the first N")
    options = parser.parse_args()
    conversations = read_traffic(options.file).conversations[: options.conversations]
    trimmers = Trimmers(options.model or model_folder(tokenizer=SMOLLM3), options.window)
    for trim in (trimmers.warmgate, trimmers.newest):
        totals = audit(trimmers, trim, conversations)
        print(
            f"{trim.__name__}: served {share(totals['served'], totals['requests'])}, "
            f"edits seen {share(totals['seen'], totals['edits'])}, "
            f"names kept {share(totals['kept'], totals['names'])}, "
            f"prefill {totals['prefill'] // max(1, totals['served']):,} tokens a request",
            flush=True,
        )


if __name__ == "__main__":
    main()
