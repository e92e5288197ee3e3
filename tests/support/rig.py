"""A real gateway in the test's own event loop, with workers and a client."""

import asyncio
import inspect
import json
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from gateway.config import Config
from gateway.config.file import load_config
from gateway.server.reload import ConfigSource
from gateway.server.service import running
from gateway.simulator.worker import SimulatedWorker, serving
from tests.support.models import model_folder
from tests.support.process import served
from tests.support.stub_worker import StubWorker

CHAT = "/v1/chat/completions"


def ask(text="Hello", **fields):
    return {"messages": [{"role": "user", "content": text}], **fields}


async def until(condition, seconds=20):
    """Waits for something that happens in the background. The limit only ends a failing test."""
    async with asyncio.timeout(seconds):
        while True:
            result = condition()
            if await result if inspect.isawaitable(result) else result:
                return
            await asyncio.sleep(0.01)


@dataclass
class Reply:
    status: int
    headers: dict
    raw: bytes

    @property
    def json(self):
        return json.loads(self.raw)

    @property
    def error(self):
        return self.json["error"]

    @property
    def events(self):
        lines = [line[6:] for line in self.raw.decode().split("\n") if line.startswith("data: ")]
        return [line if line == "[DONE]" else json.loads(line) for line in lines]


class Client:
    """Talks to both ports of one gateway."""

    def __init__(self, http, url, admin_url):
        self.http, self.url, self.admin_url = http, url, admin_url

    async def request(self, method, url, **options):
        async with self.http.request(method, url, **options) as reply:
            return Reply(reply.status, reply.headers, await reply.read())

    async def post(self, body, path=CHAT, headers=None):
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        if isinstance(data, bytes):
            data = aiohttp.payload.BytesPayload(data) if len(data) < 2**20 else _in_pieces(data)
        return await self.request("POST", self.url + path, data=data, headers=headers)

    def open(self, body, path=CHAT, headers=None):
        return self.http.post(self.url + path, json=body, headers=headers)

    async def admin(self, path, **options):
        return await self.request("GET", self.admin_url + path, **options)

    async def status(self):
        return (await self.admin("/status")).json

    async def samples(self):
        page = (await self.admin("/metrics")).raw.decode()
        return [s for family in text_string_to_metric_families(page) for s in family.samples]

    async def metric(self, name, **labels):
        """The sum of the series that have these labels."""
        wanted = {key: str(value) for key, value in labels.items()}.items()
        samples = [s for s in await self.samples() if s.name == f"warmgate_{name}"]
        return sum(s.value for s in samples if wanted <= s.labels.items())

    async def until_metric(self, name, value, **labels):
        async def reached():
            return await self.metric(name, **labels) == value

        await until(reached)


async def _in_pieces(data):
    for start in range(0, len(data), 2**20):
        yield data[start : start + 2**20]


class Rig(AsyncExitStack):
    """Stops all that it started, last first."""

    def __init__(self, tokenizers):
        super().__init__()
        self.tokenizers = tokenizers

    async def stub(self, **options):
        worker = await StubWorker(**options).start()
        self.push_async_callback(worker.stop)
        return worker

    async def tokenizer(self, root=None):
        return await self.tokenizers.load(root or model_folder(), Config())

    async def simulated(self, count, model="simulated", **spec):
        """The URLs of quick simulated workers, which count tokens and keep a prefix cache."""
        spec = {"prefill_tokens_per_second": 1e9, "output_token_seconds": 0, **spec}
        tokenizer = await self.tokenizer()
        workers = [
            SimulatedWorker(tokenizer, model=model, root=model_folder(), **spec)
            for _ in range(count)
        ]
        return await self.enter_async_context(serving(workers))

    async def gateway(self, *workers, wait=True, **settings):
        urls = [getattr(worker, "url", worker) for worker in workers]
        defaults = {"workers": urls, "port": 0, "admin_port": 0, "health_check_seconds": 0.05}
        config = Config.model_validate(defaults | settings)
        gateway = await self.enter_async_context(running(config, self.tokenizers))
        if wait:
            await asyncio.wait_for(gateway.ready(), 120)
        return await self.client(gateway.url, gateway.admin_url)

    async def gateway_from(self, path, **connecting):
        """A gateway that follows the edits of its config file."""
        load = partial(load_config, path, port=0, admin_port=0, health_check_seconds=0.05)
        started = running(load(), self.tokenizers, ConfigSource(path, load))
        gateway = await self.enter_async_context(started)
        await asyncio.wait_for(gateway.ready(), 120)
        return await self.client(gateway.url, gateway.admin_url, **connecting)

    async def process(self, *flags, **options):
        """`warmgate serve` as a process of its own, and a client of it."""
        start = served(*flags, **options)
        gateway = await asyncio.to_thread(self.enter_context, start)
        return gateway, await self.client(gateway.url, gateway.admin_url)

    async def client(self, url, admin_url, **connecting):
        http = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0, **connecting))
        return Client(await self.enter_async_context(http), url, admin_url)
