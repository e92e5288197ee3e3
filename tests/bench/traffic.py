"""Generated traffic of four shapes, and recorded traces, as token ids.

Only the lengths and what is shared matter to routing, so the ids are random.
"""

import gzip
import json
from array import array
from dataclasses import dataclass
from functools import lru_cache
from itertools import count, cycle
from random import Random

TRACE_BLOCK_TOKENS = 512
SYSTEM_TOKENS, SHARED_BLOCK_TOKENS = 12_000, 64
"""Agent traces do not say what conversations share, and round down what a turn shares."""
MAX_PROMPT_TOKENS, MAX_OUTPUT_TOKENS, MAX_PAUSE_SECONDS = 262_144, 2000, 600


@dataclass(frozen=True)
class Ask:
    ids: array
    conversation: str
    output_tokens: int
    pause_seconds: float


@lru_cache(4096)
def _text(name, tokens):
    """Ids from 1,024 to 17,407, which are ordinary tokens in every vocabulary."""
    raw = bytearray(4 * tokens)
    dice = Random(name)
    raw[0::4] = dice.randbytes(tokens)
    raw[1::4] = dice.randbytes(tokens).translate(bytes(4 + byte % 64 for byte in range(256)))
    return array("I", raw)


def _fresh(dice, tokens):
    return _text.__wrapped__(dice.random(), max(1, int(tokens)))


def agents(dice, name):
    """A person's agent pauses for seconds after a tool call, and often for minutes otherwise."""
    ids, pause = _text("agent", 1500) + _fresh(dice, dice.uniform(200, 1000)), 5
    for _ in range(dice.randint(10, 80)):
        yield Ask(ids, name, dice.randint(50, 400), min(pause, MAX_PAUSE_SECONDS))
        calls_tool = dice.random() < 0.85
        pause = dice.lognormvariate(2.2, 1.3) if calls_tool else dice.lognormvariate(3.7, 1.6)
        ids = ids + _fresh(dice, min(6000, dice.lognormvariate(5.9, 1)))


def rollouts(dice, name):
    """A tool loop of 10 to 50 quick turns, which grows to about 20,000 tokens."""
    ids = _text("agent", 1500) + _fresh(dice, dice.uniform(200, 1000))
    for _ in range(dice.randint(10, 50)):
        yield Ask(ids, name, dice.randint(30, 120), dice.expovariate(1 / 0.6))
        ids = ids + _fresh(dice, min(6000, dice.lognormvariate(5.9, 1)))


def documents(dice, name):
    """One to four questions about one of 40 long documents, some far more popular than others."""
    (number,) = dice.choices(range(40), [1 / (rank + 1) for rank in range(40)])
    ids = _text("reader", 200) + _text(f"document {number}", Random(number).randint(6000, 18_000))
    for _ in range(dice.randint(1, 4)):
        ids = ids + _fresh(dice, dice.uniform(20, 80))
        yield Ask(ids, name, 150, dice.lognormvariate(1, 0.7))
        ids = ids + _fresh(dice, 150)


def support(dice, name):
    """A person chats with one of four bots. Three in ten ask once and leave."""
    ids = _text(f"policy {dice.randrange(4)}", 3500)
    for _ in range(1 if dice.random() < 0.3 else dice.randint(2, 12)):
        ids = ids + _fresh(dice, dice.uniform(20, 100))
        yield Ask(ids, name, 80, min(60, dice.lognormvariate(1, 1)))
        ids = ids + _fresh(dice, 80 + dice.choice((0, 0, 600)))


SHAPES = {"agents": agents, "rollouts": rollouts, "documents": documents, "support": support}


def clients(shapes, number, seed):
    """Each client's start and its asks. It holds one conversation after another, for ever."""

    def asks(client):
        dice, shape = Random(f"{seed}/{client}"), SHAPES[shapes[client % len(shapes)]]
        for conversation in count():
            yield from shape(dice, f"{seed}/{client}/{conversation}")

    return [(10 * client / number, asks(client)) for client in range(number)]


def trace(path):
    """JSON Lines in Mooncake's format: each request is a client that asks once, at its time."""
    for row in _rows(path):
        ids = array("I")
        for block in row["hash_ids"]:
            ids += _text(block, TRACE_BLOCK_TOKENS)
        # A trace has no messages. Its first two blocks stand for the system prompt and task.
        name = str(row["hash_ids"][:2])
        ask = Ask(ids[: row["input_length"]], name, row["output_length"], 0)
        yield row["timestamp"] / 1000, [ask]


def agent_traces(path, number, seed, scale=1):
    """JSON Lines of conversations, whose `requests` have sizes and pauses but no text.

    The clients share the conversations out. Each joins its first one partway, within five minutes.
    Token counts are divided by `scale`.
    """
    conversations = [row["requests"] for row in _rows(path) if row["requests"]]
    if len(conversations) < number:
        raise SystemExit(f"{path} has {len(conversations)} conversations for {number} clients")
    Random(seed).shuffle(conversations)

    def asks(client):
        dice = Random(f"{seed}/{client}")
        for place, requests in enumerate(cycle(conversations[client::number])):
            first = 0 if place else dice.randrange(len(requests))
            yield from _recorded(dice, f"{seed}/{client}/{place}", requests[first:], scale)

    return [(300 * client / number, asks(client)) for client in range(number)]


def _recorded(dice, name, requests, scale):
    """A conversation ends once a prompt is too long. Its first request is cut to fit instead."""
    ids = _text("recorded agent", SYSTEM_TOKENS // scale)
    for turn, request in enumerate(requests):
        if turn and request["prompt_tokens"] > MAX_PROMPT_TOKENS:
            return
        ids = ids[: max(SYSTEM_TOKENS, request["shared_tokens"] + SHARED_BLOCK_TOKENS) // scale]
        ids += _fresh(dice, min(request["prompt_tokens"], MAX_PROMPT_TOKENS) // scale - len(ids))
        output_tokens = min(request["output_tokens"], MAX_OUTPUT_TOKENS) // scale
        pause = min(request["pause_seconds"], MAX_PAUSE_SECONDS) if turn else 5
        yield Ask(ids, name, output_tokens, pause)


def _rows(path):
    opener = gzip.open if path.suffix == ".gz" else open
    with opener(path, "rt", encoding="utf-8-sig") as lines:
        yield from map(json.loads, filter(str.strip, lines))
