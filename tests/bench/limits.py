"""How quickly input past each limit is refused, by a gateway whose memory is capped.

python -m tests.bench.limits
"""

import asyncio
import gzip
import json
import resource
import sys
import time

import psutil

from gateway.config import Limits
from gateway.protocols.completions import MAX_PROMPTS
from gateway.request.body import MAX_DEPTH, MAX_VALUES
from tests.support.rig import CHAT, Rig, ask

HEADROOM_BYTES = 512 * 2**20
MAX_BYTES = Limits().max_body_bytes


def cases():
    def encoded(body):
        return json.dumps(body).encode()

    large = encoded(ask("word " * (MAX_BYTES // 4)))
    yield "body size", CHAT, large, {}
    yield "body size, compressed", CHAT, gzip.compress(large * 8, 1), {"Content-Encoding": "gzip"}
    yield "nesting", CHAT, b'{"a":' + b"[" * MAX_DEPTH + b"]" * MAX_DEPTH + b"}", {}
    yield "nesting, extreme", CHAT, b"[" * (MAX_VALUES - 1), {}
    yield "values", CHAT, b'{"a":[' + b"[]," * (MAX_BYTES // 4) + b"0]}", {}
    yield "prompts in a batch", "/v1/completions", encoded({"prompt": ["a"] * MAX_PROMPTS * 2}), {}
    yield "header size", CHAT, encoded(ask()), {"X-Session-ID": "a" * 100_000}
    yield "messages", CHAT, encoded({"messages": ask()["messages"] * 500_000}), {}
    yield "task, 10 times the window", CHAT, encoded(ask("word " * 1_300_000)), {}
    yield "task, as large as a body", CHAT, encoded(ask("word " * (MAX_BYTES // 6))), {}


async def main():
    async with Rig(None) as rig:
        worker = await rig.stub(window=131_072)
        served, gateway = await rig.process("--worker", worker.url)
        await gateway.post(ask("word " * 50_000))
        process = psutil.Process(served.process.pid)
        cap = process.memory_info().data + HEADROOM_BYTES
        process.rlimit(resource.RLIMIT_DATA, (cap, cap))
        missed = 0
        for name, path, body, headers in cases():
            start = time.perf_counter()
            reply = await gateway.post(body, path, headers)
            seconds = time.perf_counter() - start
            missed += seconds > 1 or not 400 <= reply.status < 500
            print(f"{name:28} {reply.status} {seconds:6.2f} s {process.memory_info().rss >> 20} MB")
        return missed or (await gateway.post(ask())).status != 200


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
