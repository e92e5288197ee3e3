"""Generated traffic of three shapes, as token ids, and recorded arrival traces.

Only the lengths and what is shared matter to routing, so the ids are random.
"""

import gzip
import json
from array import array
from dataclasses import dataclass
from functools import lru_cache
from itertools import count
from random import Random

TRACE_BLOCK_TOKENS = 512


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


SHAPES = {"agents": agents, "documents": documents, "support": support}


def clients(shapes, number, seed):
    """Each client's start and its asks. It holds one conversation after another, for ever."""

    def asks(client):
        dice, shape = Random(f"{seed}/{client}"), SHAPES[shapes[client % len(shapes)]]
        for conversation in count():
            yield from shape(dice, f"{seed}/{client}/{conversation}")

    return [(10 * client / number, asks(client)) for client in range(number)]


def trace(path):
    """JSON Lines in Mooncake's format: each request is a client that asks once, at its time."""
    opener = gzip.open if path.suffix == ".gz" else open
    with opener(path, "rt", encoding="utf-8-sig") as lines:
        for row in map(json.loads, filter(str.strip, lines)):
            ids = array("I")
            for block in row["hash_ids"]:
                ids += _text(block, TRACE_BLOCK_TOKENS)
            # A trace has no messages. Its first two blocks stand for the system prompt and task.
            name = str(row["hash_ids"][:2])
            ask = Ask(ids[: row["input_length"]], name, row["output_length"], 0)
            yield row["timestamp"] / 1000, [ask]
