"""A weighted alias of 90 to 10 beside one model: 10,000 conversations, two replicas, one Valkey.

Both fleets have ten simulated workers. Each turn goes to the other replica than the turn before,
and every second conversation has a session id. Usage: python -m tests.bench.weighted_alias
"""

import asyncio
import tempfile
from collections import Counter
from pathlib import Path
from random import Random

from gateway.models.tokenizers import Tokenizers
from tests.real.replicas import Store, acquainted
from tests.support.rig import Rig

CONVERSATIONS, TURNS, CLIENTS = 10_000, 3, 16
WORDS = ("file", "test", "fix", "read", "line", "call", "error", "value", "name", "list")
SYSTEM = {"role": "system", "content": " ".join(Random(-1).choices(WORDS, k=150))}
FLEETS = {"One model": {"old": 10}, "Weighted alias": {"old": 9, "new": 1}}


async def converse(replicas, number, tokens):
    """Returns the models that served the conversation."""
    chance, messages, models = Random(number), [SYSTEM], set()
    headers = {"x-session-id": f"session-{number}"} if number % 2 else {}
    for turn in range(TURNS):
        messages.append({"role": "user", "content": " ".join(chance.choices(WORDS, k=150))})
        request = {"model": "chat", "messages": messages, "max_tokens": 1}
        reply = await replicas[(number // 2 + turn) % 2].post(request, headers=headers)
        models.add(reply.headers["x-warmgate-model"])
        usage = reply.json["usage"]
        tokens["prompt"] += usage["prompt_tokens"]
        tokens["cached"] += usage["prompt_tokens_details"]["cached_tokens"]
        messages.append({"role": "assistant", "content": "Done."})
    return "+".join(sorted(models))


async def measure(name, fleet, store):
    sides, tokens, numbers = Counter(), Counter(), iter(range(CONVERSATIONS))
    async with Rig(Tokenizers()) as rig:
        urls = [url for model, count in fleet.items() for url in await rig.simulated(count, model)]
        settings = {
            "aliases": {"chat": fleet if len(fleet) > 1 else "old"},
            "health_check_seconds": 1,
            "shared_state": store.settings,
        }
        replicas = [await rig.gateway(*urls, **settings) for _ in range(2)]
        await acquainted(*replicas)

        async def client():
            for number in numbers:
                side = await converse(replicas, number, tokens)
                sides[side] += 1

        await asyncio.gather(*(client() for _ in range(CLIENTS)))
    changed = sum(count for side, count in sides.items() if "+" in side)
    print(
        f"{name}: {sides['new'] / CONVERSATIONS:.2%} on the new model, {changed} changed side, "
        f"hit rate {tokens['cached'] / tokens['prompt']:.2%}",
        flush=True,
    )


if __name__ == "__main__":
    for label, workers in FLEETS.items():
        with tempfile.TemporaryDirectory() as folder, Store(Path(folder)) as valkey:
            asyncio.run(measure(label, workers, valkey))
