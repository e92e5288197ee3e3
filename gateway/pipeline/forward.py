"""Forwarding runs the schedule and relay phases, once for each worker that a request tries."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from gateway.base.errors import ApiError, unavailable
from gateway.config import LiveConfig
from gateway.models.registry import Registry
from gateway.pipeline.account import OutcomeBuilder
from gateway.pipeline.batching import Batching
from gateway.pipeline.client import ResponseSink
from gateway.pipeline.headers import forwarded_headers, priority_header
from gateway.pipeline.parse import ParsedRequest
from gateway.pipeline.relay import Relay
from gateway.pipeline.schedule import schedule
from gateway.pipeline.split import SplitRelay, schedule_prefill, without_failed_transfer
from gateway.pipeline.stored import StoredResponses
from gateway.protocols.protocol import ApiProtocol
from gateway.request.ids import REQUEST_ID_HEADER
from gateway.request.outcome import HttpReply, RelayResult
from gateway.request.prepared import PreparedRequest
from gateway.workers.connections import Connections
from gateway.workers.worker import BUSY_STATUSES


@dataclass(frozen=True)
class Forwarder:
    config: LiveConfig
    registry: Registry
    connections: Connections
    stored: StoredResponses
    batching: Batching = field(default_factory=Batching)

    async def forward(
        self,
        parsed: ParsedRequest,
        prepared: PreparedRequest,
        protocol: ApiProtocol,
        sink: ResponseSink,
        outcome: OutcomeBuilder,
    ) -> HttpReply | None:
        """Try workers until one has answered. Return the reply, unless it was streamed."""
        config, pool = self.config.current, parsed.model.pool
        headers, sink.headers = forwarded_headers(parsed.headers, config), prepared.reply_headers()
        headers |= priority_header(parsed.tenant)
        # vLLM names its reply and its log lines after the header, and else after this field.
        if REQUEST_ID_HEADER in headers or "request_id" not in parsed.body.fields:
            headers[REQUEST_ID_HEADER] = outcome.request_id
        new_relay = partial(
            Relay, protocol=protocol, sink=sink, timeouts=config.timeouts, batching=self.batching
        )
        while True:
            failed = [attempt for attempt in outcome.model_attempts if attempt.failure]
            with outcome.phase("schedule"):
                counted = without_failed_transfer(failed)
                placement = await schedule(prepared, pool, parsed.model_name, counted)
            if placement is None:
                refusal = _last_refusal(failed, parsed.model.name)
                outcome.status = refusal.status
                return refusal
            relay: Relay | SplitRelay
            is_first = not outcome.model_attempts
            if is_first and (prefill := schedule_prefill(placement, parsed, protocol)):
                relay = SplitRelay(prefill, placement, new_relay, self.registry)
            else:
                relay = new_relay(placement)
            outcome.open_attempt = relay.result
            try:
                with outcome.phase("relay"):
                    if outcome.trace:
                        headers |= outcome.trace.start_attempt()
                    await relay.run(self.connections, headers)
            finally:
                outcome.open_attempt = None
                outcome.attempts.append(result := relay.result())
                placement.finish(result)
            if result.failure is None:
                self.stored.remember(result.response_id, parsed.tenant, result.worker)
                return result.reply and _amended(result.reply, prepared)
            self.registry.note_failure(placement.worker, result.failure)


def _amended(reply: HttpReply, prepared: PreparedRequest) -> HttpReply:
    if reply.status == 200 and prepared.amend_reply:
        return replace(reply, body=prepared.amend_reply(reply.body))
    return reply


def _last_refusal(attempts: Sequence[RelayResult], model_name: str) -> HttpReply:
    """Return the last worker's own refusal, or raise the error that takes its place."""
    failure = attempts[-1].failure if attempts else None
    if failure is None or not failure.sent:
        raise unavailable(f"The model {model_name} has no live worker.")
    is_busy = failure.status in BUSY_STATUSES
    if (reply := attempts[-1].reply) is None:
        problem = f"The worker failed{' mid-reply' if failure.mid_reply else ''}: {failure.cause}."
        retry_after_seconds = 1 if is_busy else None
        raise ApiError(
            failure.status, "worker_failed", problem, retry_after_seconds=retry_after_seconds
        )
    return replace(reply, headers={"retry-after": "1"} | reply.headers) if is_busy else reply
