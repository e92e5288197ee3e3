"""How long a prompt of 200,000 tokens, none seen before, holds up another stream.

python -m tests.bench.cold_prompt
"""

import asyncio
import json
import sys
import time
from statistics import median

from gateway.simulator import conversations
from tests.support.models import SMOLLM3, model_folder
from tests.support.rig import Rig, ask
from tests.support.stub_worker import DONE, answer, delta, open_stream

TOKENS = 200_000
TARGET_MS = 20
ROUNDS = 9
TICK_SECONDS = 0.002


def conversation(seed):
    *_, last = next(conversations(seed, turns=580)).requests()
    return last


def one_message(seed):
    return ask("\n".join(m["content"] or "" for m in conversation(seed)["messages"]))


class Ticks:
    """A worker's stream whose events carry the time at which they were written."""

    def __init__(self):
        self.delays = []

    async def reply(self, request):
        if request.content_length > 1000:
            request.json = self._nothing  # the worker shares a loop with the client that measures
            return await answer(request)
        stream = await open_stream(request)
        while self.delays is not None:
            await stream.write(delta(time.perf_counter()))
            await asyncio.sleep(TICK_SECONDS)
        await stream.write(DONE)
        return stream

    async def follow(self, gateway):
        async with gateway.open(ask(stream=True)) as response:
            async for line in response.content:
                if line.startswith(b"data: {") and self.delays is not None:
                    written = json.loads(line[6:])["choices"][0]["delta"]["content"]
                    self.delays.append(1000 * (time.perf_counter() - written))

    async def worst_during(self, work):
        await asyncio.sleep(0.2)
        self.delays.clear()
        result = await work
        await asyncio.sleep(0.05)  # the accounting comes after the reply
        return max(self.delays), result

    async def _nothing(self):
        return {}


async def main():
    async with Rig(None) as rig:
        worker = await rig.stub(window=2 * TOKENS, root=model_folder(tokenizer=SMOLLM3))
        ticks = Ticks()
        worker.reply = ticks.reply
        _, gateway = await rig.process("--worker", worker.url)
        shapes = {"a tool loop": conversation, "one message": one_message}
        bodies = {
            name: [json.dumps(make(seed + 100 * place)).encode() for seed in range(ROUNDS)]
            for place, (name, make) in enumerate(shapes.items())
        }
        following = asyncio.create_task(ticks.follow(gateway))
        idle = [(await ticks.worst_during(asyncio.sleep(0.2)))[0] for _ in range(ROUNDS)]
        print(f"{'no prompt':12} worst delay: median {median(idle):.1f} ms, most {max(idle):.1f}")
        missed = False
        for name, rounds in bodies.items():
            results = [await ticks.worst_during(gateway.post(body)) for body in rounds]
            worst = [delay for delay, _ in results]
            tokens = min(int(reply.headers["x-warmgate-prompt-tokens"]) for _, reply in results)
            figures = f"median {median(worst):.1f} ms, most {max(worst):.1f}"
            print(f"{name:12} worst delay: {figures}, with at least {tokens} tokens")
            missed |= max(worst) > TARGET_MS or tokens < TOKENS
        ticks.delays = None
        await following
        return missed


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
