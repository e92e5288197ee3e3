"""The gateway's memory over many prompts, no two of which share a message.

python -m tests.bench.memory [PROMPTS]
"""

import asyncio
import random
import sys

import psutil

from gateway.simulator.conversations import conversations
from tests.support.models import SMOLLM3, model_folder
from tests.support.rig import Rig

LIMIT_MB = 400
FLAT_MB = 15
"""The most that the second half of the run may add."""
WORKERS = 4
CLIENTS = 8
REPORTS = 10
IDLE_MEMO = """
from budget.memo import IDLE_BYTES, Memo
Memo.__init__.__defaults__ = (IDLE_BYTES, *Memo.__init__.__defaults__[1:])
import gateway.__main__
"""
"""The run is too short for any prompt to become idle, so the memo starts at its idle size."""


def prompts(count):
    """A few hundred tokens each, with new words too, and a salt of its own for one in twenty."""
    dice = random.Random(0)
    words = " ".join(m["content"] or "" for m in next(conversations(turns=60)).messages).split(" ")

    def message(role, length):
        start = dice.randrange(len(words) - length)
        content = f"{dice.randbytes(12).hex()} {' '.join(words[start : start + length])}"
        return {"role": role, "content": content}

    for number in range(count):
        messages = [message("user", 40), message("assistant", 20), message("user", 120)]
        yield {"messages": messages} | ({} if number % 20 else {"cache_salt": str(number)})


async def main(count=100_000):
    async with Rig(None) as rig:
        root = model_folder(tokenizer=SMOLLM3)
        workers = [await rig.stub(window=32_768, root=root) for _ in range(WORKERS)]
        served, gateway = await rig.process(
            *(w for s in workers for w in ("--worker", s.url)),
            command=(sys.executable, "-c", IDLE_MEMO),
        )
        process, requests = psutil.Process(served.process.pid), enumerate(prompts(count), 1)
        sizes = []

        async def client():
            for number, request in requests:
                reply = await gateway.post(request)
                assert reply.status == 200, reply.raw
                for worker in workers:
                    worker.received.clear()
                if number % (count // REPORTS) == 0:
                    sizes.append(process.memory_info().rss / 1e6)
                    tokens = reply.headers["x-warmgate-prompt-tokens"]
                    print(f"{number:8} prompts {sizes[-1]:5.0f} MB  (last: {tokens} tokens)")

        await asyncio.gather(*(client() for _ in range(CLIENTS)))
        half = len(sizes) // 2
        return max(sizes) > LIMIT_MB or max(sizes[half:]) - max(sizes[:half]) > FLAT_MB


if __name__ == "__main__":
    sys.exit(asyncio.run(main(*map(int, sys.argv[1:]))))
