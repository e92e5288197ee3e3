"""Finding the worker that holds a stored response, and passing calls about it on to that worker."""

import asyncio
import re
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import aiohttp
import msgspec

from gateway.base.errors import ApiError, invalid, unavailable
from gateway.config import LiveConfig
from gateway.models.registry import Registry
from gateway.pipeline.client import ResponseSink
from gateway.pipeline.headers import forwarded_headers
from gateway.pipeline.parse import ParsedRequest
from gateway.pipeline.relay import ABORTED, ENDED_EARLY
from gateway.protocols.events import EventStream
from gateway.protocols.responses.protocol import RESPONSES
from gateway.request.body import parsed_memory_bytes
from gateway.request.context import StoredResponse
from gateway.request.outcome import RelayResult
from gateway.tenants.auth import unauthorized
from gateway.tenants.memory import MEMORY_PER_BODY_BYTE, Reservation
from gateway.tenants.tenant import Tenant
from gateway.workers.connections import PROBE_SECONDS, Connections, describe_failure
from gateway.workers.worker import Worker

MAX_REMEMBERED = 50_000
_ID = re.compile(r"\w[\w.:-]{0,127}", re.ASCII)  # it becomes part of a path


@dataclass(frozen=True, slots=True)
class StoredCall:
    response_id: str
    method: str
    path_and_query: str


class StoredResponses:
    """The latest responses' workers are remembered. Every worker is asked about any other."""

    def __init__(self, config: LiveConfig, registry: Registry, connections: Connections) -> None:
        self._config = config
        self._workers = registry.workers
        self._connections = connections
        self._holders: OrderedDict[tuple[str, str], str] = OrderedDict()

    def remember(self, response_id: str | None, tenant: Tenant, worker_url: str) -> None:
        if response_id and _ID.fullmatch(response_id):
            self._holders[tenant.name, response_id] = worker_url
            self._holders.move_to_end((tenant.name, response_id))
            if len(self._holders) > MAX_REMEMBERED:
                self._holders.popitem(last=False)

    async def holder(
        self, response_id: str, tenant: Tenant, headers: Mapping[str, str]
    ) -> Worker | None:
        """Find the worker that holds a response."""
        if not (url := self._holders.get((tenant.name, response_id))):
            headers = forwarded_headers(headers, self._config.current)
            url = (await self._find(response_id, tenant, headers)).worker_url
        return self._workers.get(url)

    async def previous(self, response_id: str, parsed: ParsedRequest) -> StoredResponse:
        """Find the response that a request continues."""
        headers = forwarded_headers(parsed.headers, self._config.current)
        found = await self._find(response_id, parsed.tenant, headers, parsed.memory)
        worker = self._workers.get(found.worker_url)
        if worker and not worker.serves(parsed.model_name):
            raise invalid("The previous response is another model's.", "previous_response_id")
        return found

    async def relay(
        self, call: StoredCall, tenant: Tenant, headers: Mapping[str, str], sink: ResponseSink
    ) -> RelayResult:
        headers = forwarded_headers(headers, self._config.current)
        worker_url = (await self._find(call.response_id, tenant, headers)).worker_url
        sink.headers = {"x-warmgate-worker": worker_url}
        url, status = worker_url + call.path_and_query, None
        try:
            async with await self._connections.send(url, b"", headers, method=call.method) as reply:
                if reply.content_type == "text/event-stream":
                    status = await self._relay_stream(reply, sink)
                else:
                    sink.headers = {**sink.headers, "content-type": reply.content_type}
                    await sink.open_body(reply.status)
                    async for piece in reply.content.iter_any():
                        await sink.write(piece)
                    status = reply.status
        except (aiohttp.ClientError, TimeoutError, ConnectionError) as error:
            if not sink.disconnected:
                raise _failed(describe_failure(error)) from None
        return RelayResult(worker_url, status=status)

    async def _relay_stream(self, reply: aiohttp.ClientResponse, sink: ResponseSink) -> int:
        config, stream = self._config.current, EventStream(RESPONSES, hide_usage=False)
        stream.release()  # no other worker can take over, so no event need wait
        if config.heartbeat_seconds:
            sink.start_heartbeat(config.heartbeat_seconds)
        while not stream.status and not stream.aborted:
            async with asyncio.timeout(config.timeouts.chunk_seconds):
                chunk = await reply.content.readany()
            if not chunk:
                break
            await sink.write(stream.feed(chunk))
        if not stream.status:
            raise _failed(ABORTED if stream.aborted else ENDED_EARLY)
        return stream.status

    async def _find(
        self,
        response_id: str,
        tenant: Tenant,
        headers: Mapping[str, str],
        memory: Reservation | None = None,
    ) -> StoredResponse:
        """Another tenant's response is like one that does not exist.

        The response's fields are read only if there is `memory` to hold them.
        """
        if holder := self._workers.get(self._holders.get((tenant.name, response_id), "")):
            if not holder.healthy:
                raise unavailable("The worker that holds this response is down.")
            # If it has lost the response, it will say so itself.
            found = await self._ask(holder.url, response_id, headers, memory)
            return found or StoredResponse(holder.url, {})
        if _ID.fullmatch(response_id) and tenant.may_access(response_id):
            urls = [url for url, worker in self._workers.items() if worker.healthy]
            asked = [self._ask(url, response_id, headers, memory) for url in urls]
            answers = await asyncio.gather(*asked, return_exceptions=True)
            if found := next((a for a in answers if isinstance(a, StoredResponse)), None):
                self.remember(response_id, tenant, found.worker_url)
                return found
            if failure := next((a for a in answers if isinstance(a, BaseException)), None):
                raise failure
        message = "No live worker holds this response. Send the whole conversation as input."
        raise ApiError(404, "response_not_found", message, param="previous_response_id")

    async def _ask(
        self,
        worker_url: str,
        response_id: str,
        headers: Mapping[str, str],
        memory: Reservation | None,
    ) -> StoredResponse | None:
        url = f"{worker_url}/v1/responses/{response_id}"
        try:
            async with (
                asyncio.timeout(PROBE_SECONDS),
                await self._connections.send(url, b"", headers, method="GET") as reply,
            ):
                if reply.status == 401:
                    raise unauthorized("The worker refused the API key.")
                if reply.status in (404, 405):
                    return None
                reply.raise_for_status()
                if memory is None:
                    return StoredResponse(worker_url, {})
                own_bytes = memory.size_bytes
                memory.grow(own_bytes + MEMORY_PER_BODY_BYTE * (reply.content_length or 0))
                raw = await reply.read()
                memory.grow(own_bytes + parsed_memory_bytes(raw))
                return StoredResponse(worker_url, msgspec.json.decode(raw, type=dict[str, Any]))
        except (aiohttp.ClientError, TimeoutError, msgspec.DecodeError) as error:
            raise _failed(describe_failure(error)) from None


def _failed(cause: str) -> ApiError:
    return ApiError(502, "worker_failed", f"A worker that may hold the response failed: {cause}.")
