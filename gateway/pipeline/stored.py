"""Finds the worker that holds a stored response."""

import asyncio
import hmac
import re
import secrets
from collections import OrderedDict
from dataclasses import dataclass
from typing import Any

import aiohttp
import msgspec
from aiohttp import web

from gateway.base.errors import ApiError, unavailable
from gateway.models.fleet import Fleet
from gateway.pipeline.attempt import passed_headers
from gateway.server.downstream import Downstream
from gateway.tenants.directory import unauthorized
from gateway.tenants.tenant import Tenant
from gateway.workers.connections import PROBE_SECONDS, Connections, describe_failure
from gateway.workers.worker import Worker

MAX_REMEMBERED = 50_000
_ID = re.compile(r"\w[\w.:-]{0,127}", re.ASCII)  # it becomes part of a path
_SIGNATURE_CHARACTERS = 32


@dataclass(frozen=True, slots=True)
class Held:
    worker: Worker
    response: dict[str, Any]


def own_id(tenant: Tenant) -> str:
    """A response id by which any replica can tell whose it is."""
    return _signed(f"resp_{secrets.token_hex(8)}", tenant)


def _signed(stem: str, tenant: Tenant) -> str:
    return stem + tenant.salt(stem)[:_SIGNATURE_CHARACTERS]


def _may_be_own(response_id: str, tenant: Tenant) -> bool:
    stem = response_id[:-_SIGNATURE_CHARACTERS]
    return not tenant.name or hmac.compare_digest(response_id, _signed(stem, tenant))


class StoredResponses:
    """Remembers where the latest responses went, and asks every worker about any other."""

    def __init__(self, fleet: Fleet, connections: Connections) -> None:
        self._fleet = fleet
        self._connections = connections
        self._holders: OrderedDict[tuple[str, str], str] = OrderedDict()

    def remember(self, response_id: str | None, tenant: Tenant, worker_url: str | None) -> None:
        if response_id and worker_url and _ID.fullmatch(response_id):
            self._holders[tenant.name, response_id] = worker_url
            self._holders.move_to_end((tenant.name, response_id))
            if len(self._holders) > MAX_REMEMBERED:
                self._holders.popitem(last=False)

    async def find(self, response_id: str, tenant: Tenant, request: web.Request) -> Held:
        """Another tenant's response is like one that does not exist."""
        workers = self._fleet.workers
        if holder := workers.get(self._holders.get((tenant.name, response_id), "")):
            if not holder.healthy:
                raise unavailable("The worker that holds this response is down.")
            # If it has lost the response, it will say so itself.
            return await self._ask(holder, response_id, request) or Held(holder, {})
        if _ID.fullmatch(response_id) and _may_be_own(response_id, tenant):
            asked = [self._ask(w, response_id, request) for w in workers.values() if w.healthy]
            answers = await asyncio.gather(*asked, return_exceptions=True)
            if held := next((answer for answer in answers if isinstance(answer, Held)), None):
                self.remember(response_id, tenant, held.worker.url)
                return held
            if failure := next((a for a in answers if isinstance(a, BaseException)), None):
                raise failure
        message = "No live worker holds this response. Send the whole conversation as input."
        raise ApiError(404, "response_not_found", message, param="previous_response_id")

    async def relay(self, held: Held, client: Downstream) -> web.StreamResponse:
        """Passes a client's request about the response on to its worker."""
        request = client.request
        client.headers = {"x-warmgate-worker": held.worker.url}
        url = held.worker.url + request.path_qs
        try:
            async with await self._send(request.method, url, request) as reply:
                if reply.content_type != "text/event-stream":
                    body, kind = await reply.read(), reply.content_type
                    return web.Response(
                        body=body, status=reply.status, content_type=kind, headers=client.headers
                    )
                async for chunk in reply.content.iter_any():
                    await client.write(chunk)
                return client.stream
        except (aiohttp.ClientError, TimeoutError) as error:
            raise _failed(describe_failure(error)) from None

    async def _ask(self, worker: Worker, response_id: str, request: web.Request) -> Held | None:
        url = f"{worker.url}/v1/responses/{response_id}"
        try:
            async with (
                asyncio.timeout(PROBE_SECONDS),
                await self._send("GET", url, request) as reply,
            ):
                if reply.status == 401:
                    raise unauthorized("The worker refused the API key.")
                if reply.status in (404, 405):
                    return None
                reply.raise_for_status()
                return Held(worker, msgspec.json.decode(await reply.read(), type=dict[str, Any]))
        except (aiohttp.ClientError, TimeoutError, msgspec.DecodeError) as error:
            raise _failed(describe_failure(error)) from None

    async def _send(self, method: str, url: str, request: web.Request) -> aiohttp.ClientResponse:
        headers = passed_headers(request.headers, self._fleet.config)
        return await self._connections.send(url, b"", headers, method=method)


def _failed(cause: str) -> ApiError:
    return ApiError(502, "worker_failed", f"A worker that may hold the response failed: {cause}.")
