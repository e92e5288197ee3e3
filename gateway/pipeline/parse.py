"""The parse phase reads and decodes a request's body. `choose.py` then finds its model."""

from collections.abc import Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from functools import partial

from budget.serving import Memo
from gateway.config import LiveConfig
from gateway.models.model import Model
from gateway.pipeline.client import IncomingRequest
from gateway.protocols.fields import with_salted_media
from gateway.protocols.protocol import ApiProtocol
from gateway.protocols.transfer import refuse_client_transfer
from gateway.request.body import Body, most_values, parse_body, parsed_memory_bytes
from gateway.request.choice import ModelChoice
from gateway.request.encoding import content_encoding, decompress
from gateway.request.entries import parse_conversation
from gateway.tenants.advance import Advance
from gateway.tenants.cpu import FairExecutor
from gateway.tenants.memory import MEMORY_PER_BODY_BYTE, BodyMemory, Reservation
from gateway.tenants.tenant import Tenant

INLINE_BYTES = 2**21
"""The JSON parser holds the GIL, so only a larger body is worth a thread."""
LEAST_RESUMED_BYTES = 96 * 1024
"""To cache the entries of a smaller body would take memory, and save no time."""


@dataclass(frozen=True, slots=True)
class ParsedRequest:
    headers: Mapping[str, str]
    body: Body
    tenant: Tenant
    model: Model
    choice: ModelChoice
    memory: Reservation
    advance: Advance

    @property
    def model_name(self) -> str:
        """The workers know the model or the LoRA adapter by this name."""
        return self.choice.name


@dataclass(frozen=True)
class Parser:
    config: LiveConfig
    memory: BodyMemory
    executor: FairExecutor
    memo: Memo

    async def read(
        self, request: IncomingRequest, tenant: Tenant, opened: AsyncExitStack
    ) -> tuple[bytes, Reservation]:
        """Return the plain body. The request is open, and holds memory, until `opened` closes."""
        encoding = content_encoding(request.headers.get("content-encoding", ""))
        memory = opened.enter_context(self.memory.reservation(tenant.name))
        reading = request.read(lambda size: memory.grow(MEMORY_PER_BODY_BYTE * size))
        raw = await opened.enter_async_context(reading)
        if encoding:
            max_bytes = self.config.current.limits.max_body_bytes
            raw = await self.executor.in_thread(
                tenant.name, partial(decompress, raw, encoding, max_bytes)
            )
        return raw, memory

    async def parse(
        self,
        protocol: ApiProtocol,
        request: IncomingRequest,
        tenant: Tenant,
        opened: AsyncExitStack,
    ) -> tuple[Body, Reservation]:
        raw, memory = await self.read(request, tenant, opened)
        memory.grow(parsed_memory_bytes(raw))
        run = self.executor.in_thread if len(raw) > INLINE_BYTES else self.executor.quickly
        if self.memory.is_scarce:  # a refusal must not cost a parse
            values = await run(tenant.name, partial(most_values, raw))
            memory.grow(parsed_memory_bytes(raw, values))
        body = await run(tenant.name, partial(self._decode, raw, protocol, tenant))
        memory.grow(body.memory_bytes)
        refuse_client_transfer(body)
        return body, memory

    async def parse_again(self, parsed: ParsedRequest) -> ParsedRequest:
        """Return a request whose fields are not packed."""
        if not parsed.body.is_packed:
            return parsed
        raw = parsed.body.raw
        parsed.memory.grow(parsed_memory_bytes(raw))
        run = self.executor.in_thread if len(raw) > INLINE_BYTES else self.executor.quickly
        body = await run(parsed.tenant.name, partial(parse_body, raw))
        parsed.memory.grow(body.memory_bytes)
        return replace(parsed, body=body)

    def _decode(self, raw: bytes, protocol: ApiProtocol, tenant: Tenant) -> Body:
        field = protocol.entries_field if len(raw) >= LEAST_RESUMED_BYTES else None
        body = parse_conversation(raw, field, self.memo, tenant.name) if field else parse_body(raw)
        return with_salted_media(body, tenant)
