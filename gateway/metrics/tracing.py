"""Tracing is on when the standard `OTEL_*` variables ask for it. Only then does the SDK load."""

import os
from collections.abc import Mapping
from typing import Protocol

from gateway.base.log import log
from gateway.request.outcome import RequestOutcome


class RequestTrace(Protocol):
    @property
    def trace_id(self) -> str: ...

    def start_attempt(self) -> Mapping[str, str]:
        """Start an attempt's span, and return the headers that make it the worker's parent."""

    def end(self, outcome: RequestOutcome) -> None: ...


class Tracer(Protocol):
    def start(self, route: str, headers: Mapping[str, str]) -> RequestTrace: ...

    async def close(self) -> None: ...


def tracer_from_environment() -> Tracer | None:
    """A setting that cannot be followed is only logged, since it may be meant for the workers."""
    if not _wants_tracing():
        return None
    protocol = _otlp_setting("PROTOCOL") or "http/protobuf"
    if protocol not in ("grpc", "http/protobuf"):
        problem = f"the OTLP protocol is {protocol}, and must be grpc or http/protobuf"
        log("tracing_off", level="warning", problem=problem)
        return None
    try:
        from gateway.metrics.spans import OtlpTracer

        return OtlpTracer(use_grpc=protocol == "grpc")
    except ImportError:
        problem = "it needs: pip install 'warmgate[tracing]'"
    except Exception as error:  # noqa: BLE001 (the SDK has no error type for a bad variable)
        problem = f"the SDK refuses an OTEL_* variable: {error}"
    log("tracing_off", level="warning", problem=problem)
    return None


def _wants_tracing() -> bool:
    if os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true":
        return False
    if exporters := os.environ.get("OTEL_TRACES_EXPORTER"):
        return "otlp" in exporters.replace(",", " ").split()
    return bool(_otlp_setting("ENDPOINT"))


def _otlp_setting(name: str) -> str | None:
    for_traces = os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}")
    return for_traces or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}")
