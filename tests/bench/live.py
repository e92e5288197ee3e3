"""Sends the benchmark's traffic through real gateways to real workers, in real time."""

import asyncio
import json
import time
import uuid
from contextlib import AsyncExitStack
from random import Random
from typing import NamedTuple

import aiohttp

from gateway.config import Config
from gateway.models.tokenizers import Tokenizers
from gateway.server.service import running


class Result(NamedTuple):
    worker: str
    prompt_tokens: int
    cached_tokens: int
    first_token_seconds: float


async def measure(clients, routing, workers, replicas, seconds):
    config = Config(workers=workers, port=0, admin_port=0, routing=routing)
    salt = uuid.uuid4().hex  # so that no run finds what an earlier one cached
    results, dice, tokenizers = [], Random(0), Tokenizers()
    async with AsyncExitStack() as stack:
        gateways = [
            await stack.enter_async_context(running(config, tokenizers)) for _ in range(replicas)
        ]
        await asyncio.wait_for(asyncio.gather(*(gateway.ready() for gateway in gateways)), 300)
        session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
        http, start = await stack.enter_async_context(session), time.monotonic()

        async def client(asks):
            for ask in asks:
                if time.monotonic() + ask.pause_seconds > start + seconds:
                    return
                await asyncio.sleep(ask.pause_seconds)
                results.append(await _send(http, dice.choice(gateways).url, ask, salt))

        async with asyncio.TaskGroup() as group:
            for start_at, asks in clients:
                if start_at > seconds:
                    break
                await asyncio.sleep(start + start_at - time.monotonic())
                group.create_task(client(asks))
    return results


async def _send(http, url, ask, salt):
    body = {
        "prompt": ask.ids.tolist(),
        "max_tokens": max(1, ask.output_tokens),
        "ignore_eos": True,
        "cache_salt": salt,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    sent_at, headers = time.monotonic(), {"X-Session-ID": ask.conversation}
    async with http.post(f"{url}/v1/completions", json=body, headers=headers) as reply:
        first = await reply.content.readany()
        seconds = time.monotonic() - sent_at
        text = (first + await reply.read()).decode()
    *_, last = [line for line in text.splitlines() if line and line != "data: [DONE]"]
    usage = json.loads(last.removeprefix("data: ")).get("usage")
    if not usage:
        raise SystemExit(f"a request failed: {last}")
    if not usage.get("prompt_tokens_details"):
        raise SystemExit("start the workers with --enable-prompt-tokens-details")
    cached = usage["prompt_tokens_details"]["cached_tokens"]
    return Result(reply.headers["x-warmgate-worker"], usage["prompt_tokens"], cached, seconds)
