"""One tenant misbehaves in each known way, while another's requests and /healthz are timed.

python -m tests.bench.hostile [--seconds N] [--checkout FOLDER] [CASE ...]

The gateway has its default limits, and no more memory than the shipped pod. Linux only.
"""

import argparse
import asyncio
import gzip
import itertools
import json
import multiprocessing
import random
import resource
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path

import aiohttp
import psutil
from aiohttp import web

from gateway.simulator.conversations import conversations
from tests.support.hostile import (
    connect,
    many_messages,
    result_of_spaces,
    unfinished_head,
    unfinished_upload,
    unread_request,
)
from tests.support.models import SMOLLM3, model_folder
from tests.support.rig import CHAT, Rig, ask
from tests.support.stub_worker import USAGE, delta, hang, open_stream
from tests.support.tenants import sent_by, tenancy

MIB = 2**20
CAP_BYTES = 2048 * MIB
LIMIT_SECONDS = 1
REQUESTS_PER_SECOND = 20
RED, GZIP = sent_by("red"), {"Content-Encoding": "gzip"}
HELD, ENDLESS = {"x-request-id": "held"}, {"x-request-id": "endless"}
"""These tell the worker never to answer, and never to stop."""
LARGE = {"x-request-id": "large"}
LARGE_REPLY_BYTES = 88 * 10**6
LETTERS_AND_A_SPACE = (b"abcdefghijklmnopqrstuvwxyz " * 10)[:256]
BUDGETED = [f"budgeted{number}" for number in range(20)]


class Misbehaving:
    """Each public method is a case. It runs in a process of its own until it is cancelled."""

    def __init__(self, rig, gateway):
        self._rig, self._gateway = rig, gateway
        self.statuses = Counter()

    async def nothing(self):
        pass

    async def past_its_window(self):
        await self._flood(8, ask("word " * 15_000), sent_by("small") | {"x-warmgate-mode": "off"})

    async def past_its_rate(self):
        await self._flood(100, {"input": "word " * 3000}, sent_by("small"), "/v1/embeddings")

    async def unfinished_gzip(self):
        await self._unfinished(gzip.compress(b" " * 63 * MIB), GZIP)

    async def unfinished_plain(self):
        await self._unfinished(b" " * 32 * MIB, {})

    async def gzip_bombs(self):
        await self._flood(16, gzip.compress(_encoded(ask(metadata="x" * 63 * MIB))), RED | GZIP)

    async def open_small_values(self):
        await self._flood(24, ask(metadata=[{"a": {}}] * 600_000), RED | HELD)

    async def open_largest_bodies(self):
        await self._flood(8, ask(metadata="🙂" + "x" * 63 * MIB), RED | HELD)

    async def open_many_bodies(self):
        await self._flood(1000, ask(metadata=[[]] * 30_000), RED | HELD)

    async def spaces_then_leaves(self):
        async def client():
            while True:
                request = result_of_spaces(2 * 10**6 + random.randrange(10**5))
                with suppress(TimeoutError):
                    async with asyncio.timeout(0.3):
                        await self._post(_encoded(request), RED, CHAT)

        await asyncio.gather(*(client() for _ in range(8)))

    async def slow_template(self):
        await self._flood(32, many_messages(3600), RED)

    async def never_reads(self):
        for _ in range(200):
            await unread_request(self._rig, self._gateway.url, ask(stream=True), RED | ENDLESS)

    async def large_replies(self):
        await self._flood(16, {"input": ["word"] * 2048}, RED | LARGE, "/v1/embeddings")

    async def unfinished_headers(self):
        """Huge heads are refused at once. The others fill the room for waiting connections."""
        for kib in [960] * 300 + [56] * 3000 + [0] * 10_000:
            with suppress(ConnectionError):
                await connect(self._rig, self._gateway.url, unfinished_head(kib))
                self.statuses["opened"] += 1

    async def budgets_of_their_own(self):
        """Each request is a new chat past its budget, so it adds ids and an index for recall."""
        text = " ".join(m["content"] or "" for m in next(conversations(turns=200)).messages)

        tenants = itertools.cycle(BUDGETED)

        async def client():
            for tenant in tenants:
                chat = many_messages(21)
                for message in chat["messages"]:
                    start = random.randrange(len(text) - 8000)
                    message["content"] = f"{random.random()} {text[start : start + 8000]}"
                await self._post(_encoded(chat), sent_by(tenant), CHAT)

        await asyncio.gather(client(), client())

    async def new_words(self):
        """The encoder caches words in each thread, and these never repeat."""

        async def client(tenant):
            while True:
                text = random.randbytes(300_000).translate(LETTERS_AND_A_SPACE).decode()
                await self._post(_encoded(ask(text)), sent_by(tenant), CHAT)

        await asyncio.gather(*map(client, BUDGETED))

    async def _unfinished(self, sent, headers):
        for _ in range(16):
            await unfinished_upload(self._rig, self._gateway.url, sent, RED | headers)

    async def _flood(self, clients, body, headers, path=CHAT):
        body = body if isinstance(body, bytes) else _encoded(body)

        async def client():
            while True:
                await self._post(body, headers, path)
                await asyncio.sleep(0.1)

        await asyncio.gather(*(client() for _ in range(clients)))

    async def _post(self, body, headers, path):
        try:
            self.statuses[(await self._gateway.post(body, path, headers)).status] += 1
        except aiohttp.ClientError:
            self.statuses["closed"] += 1


CASES = [name for name in vars(Misbehaving) if not name.startswith("_")]


def _encoded(body):
    return json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode()


def misbehave(case, url, seconds):
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    async def run():
        async with Rig(None) as rig:
            tenant = Misbehaving(rig, await rig.client(url, None))
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await getattr(tenant, case)()
                    await asyncio.Event().wait()
            return dict(tenant.statuses)

    return asyncio.run(run())


async def large_reply(request):
    """Sends a list of embeddings, as vLLM does: with its length first and its usage last."""
    row = _encoded({"object": "embedding", "embedding": [0.012345678901234567] * 2048})
    start = b'{"object":"list","data":['
    end = row + b'],"usage":{"prompt_tokens":2048,"total_tokens":2048}}'
    pieces = [start, *[row + b","] * (LARGE_REPLY_BYTES // len(row)), end]
    reply = web.StreamResponse(headers={"Content-Type": "application/json"})
    reply.content_length = sum(map(len, pieces))
    await reply.prepare(request)
    for piece in pieces:
        await reply.write(piece)
    return reply


async def start_worker(rig):
    worker = await rig.stub(window=131_072, root=model_folder("gemma4", SMOLLM3))

    async def reply(request):
        worker.received.clear()
        if request.headers.get("x-request-id") == "held":
            await hang(request)
        if request.headers.get("x-request-id") == "large":
            return await large_reply(request)
        if request.headers.get("x-request-id") == "endless":
            stream = await open_stream(request)
            while True:
                await stream.write(delta("x" * 20_000))
                await asyncio.sleep(0.01)
        return web.json_response({"choices": [], "usage": USAGE | {"prompt_tokens": 3000}})

    worker.reply = reply
    return worker


async def timed(call):
    """Returns the seconds that a request took, and whether it succeeded."""
    start, status = time.perf_counter(), None
    with suppress(aiohttp.ClientError, TimeoutError):
        status = (await asyncio.wait_for(call, 30)).status
    return time.perf_counter() - start, status == 200


async def measure(gateway, process, misbehaving):
    """Sends at a fixed rate, so that a stall counts once for each request that it delays.

    The last seconds follow the other tenant's leaving, when its requests are accounted for.
    """
    small, large = _encoded(ask()), _encoded(ask("A line of a long document. " * 8000))
    bodies = itertools.cycle([small, small, small, large])  # the large one needs a thread
    requests, probes, peak_bytes, afterwards = [], [], 0, 2 * REQUESTS_PER_SECOND
    while afterwards:
        post = gateway.post(next(bodies), headers=sent_by("blue"))
        requests.append(asyncio.create_task(timed(post)))
        probes.append(asyncio.create_task(timed(gateway.admin("/healthz"))))
        peak_bytes = max(peak_bytes, process.memory_info().rss)
        await asyncio.sleep(1 / REQUESTS_PER_SECOND)
        afterwards -= misbehaving.done()
    requests, probes = sorted(await asyncio.gather(*requests)), await asyncio.gather(*probes)
    failed = sum(not succeeded for _, succeeded in requests + probes)
    return failed, requests[len(requests) * 99 // 100][0], max(probes)[0], peak_bytes


async def main(cases, seconds, checkout):
    async with Rig(None) as rig:
        folder = Path(rig.enter_context(tempfile.TemporaryDirectory()))
        small = {"tokens_per_minute": 1000, "context_budget": {"window": 4096}}
        budgeted = {name: {"context_budget": {"window": 8192}} for name in BUDGETED}
        settings = tenancy(folder, red={}, blue={}, small=small, **budgeted)
        settings["allow_mode_header"] = False
        (config := folder / "warmgate.yaml").write_text(json.dumps(settings))
        flags = ("--config", config, "--worker", (await start_worker(rig)).url)
        served, gateway = await rig.process(*flags, cwd=checkout)
        process = psutil.Process(served.process.pid)
        process.rlimit(resource.RLIMIT_DATA, (CAP_BYTES, CAP_BYTES))
        other = rig.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
        await asyncio.wrap_future(other.submit(misbehave, "nothing", gateway.url, 0))
        print(f"{'case':20} failed      p99  /healthz    memory  the other tenant's replies")
        missed = False
        for case in cases:
            misbehaving = other.submit(misbehave, case, gateway.url, seconds)
            failed, p99, healthz, peak_bytes = await measure(gateway, process, misbehaving)
            missed |= failed > 0 or max(p99, healthz) > LIMIT_SECONDS
            figures = f"{failed:6} {p99:6.2f} s {healthz:7.2f} s {peak_bytes // MIB:5} MiB"
            print(f"{case:20} {figures}  {misbehaving.result()}", flush=True)
        if errors := Counter(line["error"] for line in served.events("internal_error")):
            print("internal errors:", dict(errors))
        return missed or bool(errors)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", default=CASES, help=", ".join(CASES))
    parser.add_argument("--seconds", type=float, default=10, help="of each case")
    parser.add_argument("--checkout", help="measure the gateway in another folder")
    sys.exit(asyncio.run(main(**vars(parser.parse_args()))))
