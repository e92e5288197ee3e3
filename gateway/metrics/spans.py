"""A request's spans: one for the whole, and below it one for each phase and each attempt.

Only the spans whose ids a worker needs are started as the request runs. The rest are made from its
outcome once the reply has been sent.
"""

import asyncio
import time
from collections.abc import Mapping
from threading import Thread
from typing import Any

from opentelemetry import propagate, trace
from opentelemetry.context import Context
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
from opentelemetry.trace import Span, SpanKind, StatusCode
from yarl import URL

from gateway.base.version import VERSION
from gateway.request.outcome import RelayResult, RequestOutcome

FLUSH_SECONDS = 2
_OPERATIONS = {
    "/v1/chat/completions": "chat",
    "/v1/messages": "chat",
    "/v1/responses": "chat",
    "/v1/completions": "text_completion",
    "/v1/embeddings": "embeddings",
}


class OtlpTracer:
    """Spans leave from the SDK's own thread. It drops them if the collector falls behind."""

    def __init__(self, *, use_grpc: bool) -> None:
        self._provider = TracerProvider(resource=_resource(), shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(_exporter(use_grpc)))
        self._tracer = self._provider.get_tracer("warmgate", VERSION)

    def start(self, route: str, headers: Mapping[str, str]) -> "RequestSpans":
        return RequestSpans(self._tracer, route, propagate.extract(headers, Context()))

    async def close(self) -> None:
        """Send the last spans. A dead collector would hold up the exit for half a minute."""
        flush = Thread(target=self._provider.shutdown, daemon=True)
        flush.start()
        await asyncio.to_thread(flush.join, FLUSH_SECONDS)


class RequestSpans:
    def __init__(self, tracer: trace.Tracer, route: str, parent: Context) -> None:
        self._tracer = tracer
        self._epoch_ns = time.time_ns() - time.monotonic_ns()
        self._root = tracer.start_span(route, parent, SpanKind.SERVER)
        self._context = trace.set_span_in_context(self._root, Context())
        self._attempts: list[Span] = []
        self.trace_id = trace.format_trace_id(self._root.get_span_context().trace_id)

    def start_attempt(self) -> Mapping[str, str]:
        span = self._tracer.start_span("relay", self._context, SpanKind.CLIENT)
        self._attempts.append(span)
        headers: dict[str, str] = {}
        propagate.inject(headers, trace.set_span_in_context(span, Context()))
        return headers

    def end(self, outcome: RequestOutcome) -> None:
        if not self._root.is_recording():
            return
        attempts = zip(self._attempts, outcome.attempts, strict=False)
        for phase in outcome.phases:
            if phase.name == "relay" and (attempt := next(attempts, None)):
                span = attempt[0]
                _describe_attempt(*attempt, outcome, phase.started_at)
            else:
                started_ns = self._wall_ns(phase.started_at)
                span = self._tracer.start_span(phase.name, self._context, start_time=started_ns)
            span.end(self._wall_ns(phase.ended_at))
        _describe_request(self._root, outcome)
        self._root.end(self._wall_ns(outcome.ended_at))

    def _wall_ns(self, monotonic_seconds: float) -> int:
        return self._epoch_ns + int(monotonic_seconds * 1e9)


def _describe_request(span: Span, outcome: RequestOutcome) -> None:
    count = outcome.count
    attributes = {
        "http.route": outcome.route,
        "http.response.status_code": outcome.status,
        "gen_ai.request.model": outcome.model or None,
        "gen_ai.conversation.id": outcome.conversation,
        "warmgate.request_id": outcome.request_id,
        "warmgate.tenant": outcome.tenant.label or None,
        "warmgate.error_code": outcome.error_code,
        "warmgate.original_tokens": count and count.original_tokens,
        "warmgate.prompt_tokens": count and count.prompt_tokens,
        "warmgate.cuts": count and ([cut.step for cut in count.cuts] or None),
        "warmgate.miss_cause": outcome.miss and outcome.miss.main_cause,
    }
    _set_known(span, attributes)
    if outcome.status >= 500:
        _set_error(span, outcome.error_code or str(outcome.status))


def _describe_attempt(
    span: Span, result: RelayResult, outcome: RequestOutcome, sent_at: float
) -> None:
    if operation := _OPERATIONS.get(outcome.route):
        span.update_name(f"{operation} {outcome.model}")
    url, usage, first_token_at = URL(result.worker), result.usage, result.first_token_at
    attributes = {
        "server.address": url.host,
        "server.port": url.port,
        "http.response.status_code": result.status,
        "gen_ai.operation.name": operation,
        "gen_ai.provider.name": "vllm",
        "gen_ai.request.model": outcome.model,
        "gen_ai.conversation.id": outcome.conversation,
        "gen_ai.response.id": result.response_id,
        "gen_ai.response.time_to_first_chunk": first_token_at and first_token_at - sent_at,
        "gen_ai.usage.input_tokens": usage and usage.prompt_tokens,
        "gen_ai.usage.output_tokens": first_token_at and result.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage and usage.cached_tokens,
        "warmgate.route_reason": result.reason,
        "warmgate.prefill_worker": result.prefill and result.prefill.worker,
        "warmgate.predicted_cached_tokens": result.predicted_cached_tokens,
    }
    _set_known(span, attributes)
    if result.failure:
        _set_error(span, "worker_failed", result.failure.cause)
    elif result.status and result.status >= 400:
        _set_error(span, str(result.status))


def _set_known(span: Span, attributes: Mapping[str, Any]) -> None:
    span.set_attributes({key: value for key, value in attributes.items() if value is not None})


def _set_error(span: Span, kind: str, description: str | None = None) -> None:
    span.set_attribute("error.type", kind)
    span.set_status(StatusCode.ERROR, description)


def _resource() -> Resource:
    resource = Resource.create({"service.version": VERSION})
    if str(resource.attributes["service.name"]).startswith("unknown_service"):
        return resource.merge(Resource({"service.name": "warmgate"}))
    return resource


def _exporter(use_grpc: bool) -> SpanExporter:
    if use_grpc:
        from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as over_grpc

        return over_grpc.OTLPSpanExporter()
    from opentelemetry.exporter.otlp.proto.http import trace_exporter as over_http

    return over_http.OTLPSpanExporter()
