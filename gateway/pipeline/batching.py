"""A busy gateway asks workers for fewer, larger events, with vLLM's `stream_interval`."""

import time
from collections.abc import Callable, Mapping

import msgspec

EVENT_SECONDS = 0.06
"""An event holds this much of a generation, which leaves room under 100 ms for a slower engine."""
BUSY_LOAD = 0.6
CALM_LOAD = 0.2
"""Batching lowers the load that it reacts to, so it goes on until the load is far lower."""
SAMPLE_SECONDS = 0.5


def may_batch(fields: Mapping[str, object]) -> bool:
    """Some of vLLM's tool parsers lose the end of the arguments if a delta has several tokens."""
    may_call = fields.get("tools") or fields.get("tool_choice") not in (None, "none")
    return bool(fields.get("stream")) and "stream_interval" not in fields and not may_call


def batched_tokens(fields: Mapping[str, object], own_interval: int, events: int, steps: int) -> int:
    """Estimate a stream's tokens after a worker's `steps`, with those that it has yet to send."""
    interval = _whole_number(fields.get("stream_interval", own_interval))
    return min(events * interval, steps * _whole_number(fields.get("n")))


def _whole_number(value: object) -> int:
    """Return a field that vLLM has accepted, in any form that it takes, or 1 if there is none."""
    try:
        return msgspec.convert(value, int, strict=False)
    except msgspec.ValidationError:
        return 1


class Batching:
    """The load is the share of a core that the event loop's thread takes."""

    def __init__(self, cpu_clock: Callable[[], float] = time.thread_time) -> None:
        self._cpu_clock = cpu_clock
        self._sampled_at, self._cpu_seconds = time.monotonic(), cpu_clock()
        self._busy = False

    def stream_interval(self, token_seconds: float | None, now: float) -> int:
        """Return the tokens for each event of a new stream, on a worker of this speed."""
        if (elapsed := now - self._sampled_at) >= SAMPLE_SECONDS:
            before, self._cpu_seconds, self._sampled_at = self._cpu_seconds, self._cpu_clock(), now
            load = (self._cpu_seconds - before) / elapsed
            self._busy = load > (CALM_LOAD if self._busy else BUSY_LOAD)
        return max(1, int(EVENT_SECONDS / token_seconds)) if self._busy and token_seconds else 1
