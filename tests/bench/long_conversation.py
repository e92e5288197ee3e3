"""How the time and memory of one fit grow with the conversation.

python -m tests.bench.long_conversation

Each fit is a new replica's first: it has counted no text and remembers no cut.
"""

import gc
import time
import tracemalloc

from tests.budget.chats import TOOLS, counter, fitter, generated
from tests.budget.store import MemoryStore

BUDGET = 32_768
TURNS = (400, 4000)
REPEATS = 5
QUOTAS = {"tool_results": 8000, "retrieval": 6000, "history": 7000}
SETTINGS = {
    "default": {},
    "quotas": {"pools": QUOTAS, "retrieval_tools": ["search"]},
    "tiers": {"on_overflow": "tiers"},
    "summaries": {"summaries": True, "search_documents": True, "ask_user": True},
}


def cost(request, settings):
    """The least CPU seconds, and the peak of Python's allocations."""

    def fit(salt):
        cold = counter().scoped(f"{salt} {settings}")
        fitter(BUDGET, **settings).fit(request, cold, store=MemoryStore()).pools()

    seconds = []
    for repeat in range(REPEATS):
        gc.collect()
        started = time.process_time()
        fit(f"{repeat} {len(request['messages'])}")
        seconds.append(time.process_time() - started)
    tracemalloc.start()
    fit(f"traced {len(request['messages'])}")
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return min(seconds), peak_bytes


def main():
    shapes = ("tools", "commands")
    sent = [{"messages": generated(5, turns, shapes), "tools": TOOLS} for turns in TURNS]
    print("tokens:", *(counter().prompt(request).tokens for request in sent))
    for name, settings in SETTINGS.items():
        (seconds, size), (more_seconds, more_size) = (cost(request, settings) for request in sent)
        print(
            f"{name:10} {seconds * 1e3:.0f} -> {more_seconds * 1e3:.0f} ms "
            f"(x{more_seconds / seconds:.1f}), {size / 1e6:.1f} -> {more_size / 1e6:.1f} MB "
            f"(x{more_size / size:.1f})"
        )


if __name__ == "__main__":
    main()
