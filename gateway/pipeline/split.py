"""A split request is relayed twice: to a prefiller, then to the decoder that pulls its KV cache."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from gateway.base.log import log
from gateway.models.registry import Registry
from gateway.pipeline.parse import ParsedRequest
from gateway.pipeline.relay import Relay
from gateway.pipeline.schedule import Placement
from gateway.protocols.protocol import ApiProtocol
from gateway.protocols.transfer import can_split, prefill_fields, read_transfer
from gateway.request.outcome import Failure, RelayResult
from gateway.workers.connections import Connections

_TRANSFER_FAILURE_STATUSES = (500, 502)


def schedule_prefill(
    decode: Placement, parsed: ParsedRequest, protocol: ApiProtocol
) -> Placement | None:
    """Place the prompt on a prefiller, or return None if its decoder should compute it."""
    pool, prepared = parsed.model.prefill_pool, decode.prepared
    if not pool.workers or not can_split(protocol.path, prepared):
        return None
    mode = parsed.model.config.split
    exclude = pool.workers_without(parsed.model_name, prepared.min_release)
    lease = pool.router.route_prefill(
        prepared.prefix, decode.lease, mode, time.monotonic(), exclude
    )
    if lease is None:
        return None
    request = replace(prepared, fields=prefill_fields(protocol.path, prepared.fields))
    return Placement(request, pool.workers[lease.worker], lease)


def without_failed_transfer(attempts: Sequence[RelayResult]) -> Sequence[RelayResult]:
    """Leave out a first attempt that its transfer may have failed: that decoder can go again."""
    if attempts and attempts[0].is_split and (failure := attempts[0].failure):
        may_be_transfer = failure.sent and failure.status in _TRANSFER_FAILURE_STATUSES
        return attempts[1:] if may_be_transfer and not failure.mid_reply else attempts
    return attempts


class SplitRelay:
    """A split relay is one attempt, as a `Relay` is. If the prefill fails, the decoder does it."""

    def __init__(
        self,
        prefill: Placement,
        decode: Placement,
        new_relay: Callable[[Placement], Relay],
        registry: Registry,
    ) -> None:
        self._prefill, self._decode = prefill, decode
        self._new_relay, self._registry = new_relay, registry
        self._decoding = self._new_relay(decode)
        self._prefilled = RelayResult(prefill.worker.url)

    async def run(self, connections: Connections, headers: Mapping[str, str]) -> None:
        relay = self._new_relay(self._prefill)
        try:
            await relay.run(connections, headers)
        finally:
            self._prefill.finish(result := relay.result())
        transfer = result.reply and read_transfer(result.reply.body)
        prepared, failure = self._decode.prepared, result.failure
        if failure:
            self._registry.note_failure(self._prefill.worker, failure)
        elif transfer:
            prepared = replace(prepared, fields={**prepared.fields, "kv_transfer_params": transfer})
        else:
            failure = Failure(f"it answered {result.status} without kv_transfer_params")
        if failure:
            log("prefill_failed", level="warning", worker=result.worker, problem=failure.cause)
        status = None if failure else result.status
        self._prefilled = replace(result, status=status, reply=None, failure=failure)
        # A new relay has a new deadline, of which a prefiller that hung has used up nothing.
        self._decoding = self._new_relay(replace(self._decode, prepared=prepared))
        await self._decoding.run(connections, headers)

    def result(self) -> RelayResult:
        """The cache hits are those of the worker that computed the prompt."""
        prefilled = self._prefilled
        result = replace(self._decoding.result(), prefill=prefilled)
        if not result.is_split:
            return result
        cached = prefilled.usage.cached_tokens if prefilled.usage else None
        return replace(
            result,
            predicted_cached_tokens=prefilled.predicted_cached_tokens,
            best_cached_tokens=max(result.best_cached_tokens, prefilled.best_cached_tokens),
            usage=result.usage and replace(result.usage, cached_tokens=cached),
        )
