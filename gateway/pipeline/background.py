"""A background response is generated after its reply has ended, and accounted for only then."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from urllib.parse import quote

import aiohttp
import msgspec

from gateway.base.tasks import Tasks
from gateway.config import LiveConfig
from gateway.models.registry import Registry
from gateway.pipeline.account import OutcomeBuilder
from gateway.pipeline.headers import forwarded_headers
from gateway.protocols.responses.protocol import RESPONSES
from gateway.request.outcome import RelayResult
from gateway.workers.connections import PROBE_SECONDS, Connections
from gateway.workers.worker import BUSY_STATUSES, Worker
from router import Usage

POLL_SECONDS = 1.0
MAX_SECONDS = 7200
"""vLLM can leave a generation that failed as `queued` for good."""
USUAL_TOKEN_SECONDS = 0.02
"""This stands in for the speed of a worker that has no metrics."""


class _State(msgspec.Struct):
    status: str = ""
    max_output_tokens: int | None = None


class BackgroundResponses:
    """Each is followed on its worker, and keeps its slot and its memory until it ends."""

    def __init__(self, config: LiveConfig, registry: Registry, connections: Connections) -> None:
        self._config = config
        self._workers = registry.workers
        self._connections = connections
        self._tasks = Tasks()

    def hold(self, outcome: OutcomeBuilder, slot: AsyncExitStack) -> None:
        """Move the slot to `outcome.held`, if the worker goes on generating."""
        parsed, prepared = outcome.parsed, outcome.prepared
        if not (parsed and prepared and outcome.route == RESPONSES.path and outcome.model_attempts):
            return
        result = outcome.attempts[-1]
        if not prepared.fields.get("background") or result.usage or _was_refused(result):
            return
        if not (response_id := result.response_id or prepared.fields.get("request_id")):
            return
        outcome.attempts[-1] = replace(result, response_id=str(response_id))
        outcome.held = held = slot.pop_all()
        memory = held.enter_context(parsed.memory.pool.reservation(parsed.tenant.name))
        memory.resize(parsed.memory.size_bytes)
        # Else a tenant could start any number of these before the first is charged.
        limit = prepared.fields.get(RESPONSES.output_limit)
        reserve_tokens = prepared.count.reserve_tokens if prepared.count else 0
        output_tokens = limit if isinstance(limit, int) and limit > 0 else reserve_tokens
        output_tokens = min(output_tokens, parsed.model.prompts.window(parsed.tenant.name) or 0)
        parsed.advance.resize(parsed.advance.tokens + output_tokens, time.monotonic())

    def follow(
        self, outcome: OutcomeBuilder, held: AsyncExitStack, account: Callable[[], Awaitable[None]]
    ) -> None:
        """Add the output to the outcome, call `account`, and release what is held."""

        async def run() -> None:
            async with held:
                try:
                    with suppress(TimeoutError):
                        await asyncio.wait_for(self._poll(outcome), MAX_SECONDS)
                finally:
                    await account()

        self._tasks.start(run())

    async def close(self) -> None:
        await self._tasks.close()

    async def _poll(self, outcome: OutcomeBuilder) -> None:
        """Keep the last attempt's output current, until the response ends or is lost."""
        headers = forwarded_headers(outcome.headers, self._config.current)
        relayed, began_at = outcome.attempts[-1], time.monotonic()
        while True:
            await asyncio.sleep(POLL_SECONDS)
            if not (worker := self._workers.get(relayed.worker)):
                return
            try:
                state, usage = await self._ask(worker, relayed, headers)
            except (aiohttp.ClientError, TimeoutError, ValueError):
                if worker.healthy:
                    continue
                return
            if not state:
                return
            # vLLM gives no usage for a response that was cancelled, or that failed.
            seconds = time.monotonic() - began_at
            tokens = int(seconds / (worker.token_seconds or USUAL_TOKEN_SECONDS))
            tokens += relayed.estimated_output_tokens
            outcome.attempts[-1] = replace(
                relayed,
                first_token_at=relayed.first_token_at or began_at,
                usage=usage,
                estimated_output_tokens=0
                if usage
                else min(tokens, state.max_output_tokens or tokens),
            )
            if state.status not in ("queued", "in_progress"):
                return

    async def _ask(
        self, worker: Worker, relayed: RelayResult, headers: Mapping[str, str]
    ) -> tuple[_State | None, Usage | None]:
        url = f"{worker.url}{RESPONSES.path}/{quote(relayed.response_id or '', safe='')}"
        async with (
            asyncio.timeout(PROBE_SECONDS),
            await self._connections.send(url, b"", headers, method="GET") as reply,
        ):
            if reply.status in (401, 404, 405):
                return None, None
            reply.raise_for_status()
            body = await reply.read()
        return msgspec.json.decode(body, type=_State), RESPONSES.parse_event(body).usage


def _was_refused(result: RelayResult) -> bool:
    """Whether the worker is known not to be generating."""
    if failure := result.failure:
        return not failure.sent or failure.declined or failure.status in BUSY_STATUSES
    return result.status not in (200, None)
