"""The output tokens a second that one gateway process carries from simulated workers."""

import argparse
import asyncio
import json
import logging
import multiprocessing
import resource
import ssl
import time
from itertools import count

import psutil
import uvloop
from yarl import URL

from gateway.config import ModelConfig
from gateway.models.tokenizers import load_tokenizer
from gateway.simulator import SimulatedWorker, serving
from gateway.simulator.replies import WORD
from gateway.workers.http import Pool
from tests.support.models import model_folder
from tests.support.process import served, worker_flags

TOOLS = [{"type": "function", "function": {"name": "read"}}]
STREAMS_PER_WORKER = 128
BATCH_SLOWDOWN = 5  # of a simulated worker with that many streams
TARGET_GAP_SECONDS = 0.1


async def run_workers(options, pipe):
    root = model_folder()
    tokenizer = load_tokenizer(root, ModelConfig())
    workers = [
        SimulatedWorker(
            tokenizer,
            model="simulated",
            root=root,
            reply_tokens=options.reply_tokens,
            output_token_seconds=options.token_ms / 1000 / BATCH_SLOWDOWN,
        )
        for _ in range(options.workers)
    ]
    async with serving(workers) as urls:
        pipe.send(urls)
        await asyncio.Event().wait()


def worker_process(options, pipe):
    logging.disable()  # the streams that are cut off at the end would each log an error
    uvloop.run(run_workers(options, pipe))


class Clients:
    """Each client asks again as soon as its reply has ended."""

    def __init__(self, url, with_tools):
        self._fields = {"stream": True} | ({"tools": TOOLS} if with_tools else {})
        self._url, self._pool, self._numbers = URL(f"{url}/v1/chat/completions"), Pool(), count()
        self._unused_tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self.reset()

    def reset(self):
        self.tokens, self.gaps = 0, []

    async def run(self, delay_seconds):
        await asyncio.sleep(delay_seconds)
        while True:
            await self._stream()

    async def _stream(self):
        word, last_at, ending = WORD.encode(), None, b""

        def note(data):
            nonlocal last_at, ending
            ending = data
            if tokens := data.count(word):
                now = time.monotonic()
                self.tokens += tokens
                if last_at:
                    self.gaps.append(now - last_at)
                last_at = now

        messages = [{"role": "user", "content": f"Story {next(self._numbers)}, please."}]
        body = json.dumps({"messages": messages, **self._fields}).encode()
        with await self._pool.connect(self._url, self._unused_tls, None, fresh=False) as reply:
            await reply.post(self._url, {"content-type": "application/json"}, body)
            await reply.consume(note)
        if not ending.endswith(b"data: [DONE]\n\n"):
            raise SystemExit(f"a request failed: {reply.status} {ending[-300:]}")


async def measure(gateway, options):
    clients, process = Clients(gateway.url, options.tools), psutil.Process(gateway.process.pid)
    streams = options.workers * STREAMS_PER_WORKER
    reply_seconds = options.reply_tokens * options.token_ms / 1000
    async with asyncio.TaskGroup() as group:
        tasks = [
            group.create_task(clients.run(reply_seconds * n / streams)) for n in range(streams)
        ]
        await asyncio.sleep(2 * reply_seconds)  # the first streams began on an idle gateway
        clients.reset()
        started_at, cpu_before = time.monotonic(), sum(process.cpu_times()[:2])
        await asyncio.sleep(options.seconds)
        seconds = time.monotonic() - started_at
        cpu_seconds = sum(process.cpu_times()[:2]) - cpu_before
        for task in tasks:
            task.cancel()
    gaps = sorted(clients.gaps)
    return {
        "streams": streams,
        "tokens_per_second": round(clients.tokens / seconds),
        "events_per_second": round(len(gaps) / seconds),
        "gateway_cores": round(cpu_seconds / seconds, 2),
        "gateway_cpu_us_per_token": round(1e6 * cpu_seconds / clients.tokens, 1),
        "gap_p50_ms": round(1000 * gaps[len(gaps) // 2]),
        "gap_p99_ms": round(1000 * gaps[len(gaps) * 99 // 100]),
        "gap_max_ms": round(1000 * gaps[-1]),
        "gaps_over_100_ms": sum(gap > TARGET_GAP_SECONDS for gap in gaps),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=9, help="each has 128 streams")
    parser.add_argument("--token-ms", type=float, default=10, help="the time between two tokens")
    parser.add_argument("--reply-tokens", type=int, default=1000)
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--tools", action="store_true", help="so that each token is an event")
    options = parser.parse_args()
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    urls, pipe = multiprocessing.Pipe()
    workers = multiprocessing.Process(target=worker_process, args=(options, pipe), daemon=True)
    workers.start()
    pipe.close()
    with served(*worker_flags(urls.recv())) as gateway:
        while gateway.status()["models"]["simulated"]["counting"]["method"] != "local":
            time.sleep(0.5)
        print(json.dumps(uvloop.run(measure(gateway, options))))


if __name__ == "__main__":
    main()
