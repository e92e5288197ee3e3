"""With events from two real engines, the gateway predicts the hits that they then confirm."""

import json
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from random import Random

from tests.real.vllm import engine
from tests.support.process import served, worker_flags

BLOCK = 32
SMALL = ("--max-model-len", "768", "--kv-cache-memory-bytes", str(56 << 20))  # about 1,200 tokens
SYSTEM = "You keep the ledger of a small harbour, and you answer in one word. " * 4
WORDS = ("boat", "rope", "tide", "crate", "net", "fog", "pier", "salt", "oar", "mast", "gull")


def publishing(folder, name, port=None):
    events = {
        "enable_kv_cache_events": True,
        "endpoint": f"ipc://{folder}/{name}",
        "replay_endpoint": f"ipc://{folder}/{name}-replay",
    }
    return engine(*SMALL, "--kv-events-config", json.dumps(events), port=port)


def say(url, messages, **fields):
    body = json.dumps({"messages": messages, "max_tokens": 2, "temperature": 0, **fields})
    request = urllib.request.Request(
        f"{url}/v1/chat/completions", body.encode(), {"Content-Type": "application/json"}
    )
    with urllib.request.urlopen(request, timeout=120) as reply:
        return json.load(reply)["choices"][0]["message"]["content"]


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def test_predicted_hits_are_confirmed_through_evictions_and_a_restart(tmp_path_factory):
    folder, dice = tmp_path_factory.mktemp("kv"), Random(0)
    chats = [[{"role": "system", "content": SYSTEM}] for _ in range(6)]

    def words(count):
        return {"role": "user", "content": " ".join(dice.choices(WORDS, k=count))}

    def converse(workers, turns):
        for turn in range(turns):
            number = dice.randrange(len(chats))
            if len(chats[number]) > 12:  # the user's words would outgrow the window
                del chats[number][1:]
            chats[number].append(words(40))
            salt = {"cache_salt": "harbour"} if number == 0 else {}
            answer = say(gateway.url, chats[number], **salt)
            chats[number].append({"role": "assistant", "content": answer})
            if turn % 5 == 4:  # evictions that only the events can tell the gateway about
                say(workers[turn % 2].url, [words(400)])

    with ExitStack() as stack, ExitStack() as short_lived, ThreadPoolExecutor() as threads:
        starting = threads.submit(short_lived.enter_context, publishing(folder, "b"))
        workers = [stack.enter_context(publishing(folder, "a")), starting.result()]
        say(workers[0].url, [*chats[1], words(10)])  # only a replay can tell of this one
        gateway = stack.enter_context(served(*worker_flags(workers)))
        until(lambda: gateway.status()["workers"][0]["kv_events"])
        converse(workers, 25)
        short_lived.close()
        workers[1] = stack.enter_context(publishing(folder, "b", workers[1].port))
        until(lambda: len(gateway.events("kv_events_followed")) == 3)
        converse(workers, 15)
        until(lambda: len(gateway.events("request")) == 40)
        requests, status = gateway.events("request"), gateway.status()

    close = [abs(r["predicted_cached_tokens"] - r["cached_tokens"]) <= BLOCK for r in requests]
    uncached = [r["prompt_tokens"] - r["cached_tokens"] for r in requests]
    print(f"within a block: {sum(close)} of {len(close)}; uncached: {uncached}")
    assert sum(close) >= 0.95 * len(close)
    assert sum(tokens > 150 for tokens in uncached) >= 3, "nothing was evicted"
    assert sum(r["cached_tokens"] > 128 for r in requests) >= 10
    assert all(worker["kv_events"] for worker in status["workers"])
