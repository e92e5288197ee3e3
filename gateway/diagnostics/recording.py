"""A recording is a sample of chat requests for `warmgate replay`."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from math import inf
from threading import BoundedSemaphore
from typing import Any

import msgspec
from xxhash import xxh3_64_intdigest

from budget.serving import ChatRequest, text_of
from gateway.base.errors import UsageError
from gateway.base.log import log
from gateway.config import RecordingConfig

VERSION = 1
_MAX_QUEUED = 64
_WARNING_SECONDS = 60
_TASK_CHARS = 65_536


class RecordedRequest(msgspec.Struct, omit_defaults=True):
    version: int
    request: dict[str, Any]
    time: float | None = None
    """The request arrived this many seconds after the epoch."""
    scope: str = ""
    """Requests can share a cache only where this is equal."""
    output_tokens: int | None = None


class Recorder:
    """The recorder appends sampled requests to a file, from its own thread."""

    def __init__(self, config: RecordingConfig) -> None:
        self.config = config
        try:
            self._file = os.open(config.path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        except OSError as error:
            raise UsageError(f"recording.path: {config.path}: {error.strerror}") from None
        self._thread = ThreadPoolExecutor(1)
        self._slots = BoundedSemaphore(_MAX_QUEUED)
        self._stopped = False
        self._dropped_lines = 0
        self._warned_at = -inf

    def record(
        self, request: ChatRequest, scope: int, age_seconds: float, output: int | None
    ) -> None:
        """Queue a request for writing. If the disk cannot keep up, drop it and log that."""
        if self._stopped or not self._is_sampled(request):
            return
        if not self._slots.acquire(blocking=False):
            self._dropped_lines += 1
            self._warn_of_drops(_WARNING_SECONDS)
            return
        self._warn_of_drops(_WARNING_SECONDS)
        fields = {key: value for key, value in request.items() if key != "cache_salt"}
        arrived = round(time.time() - age_seconds, 3)
        self._thread.submit(
            self._write, RecordedRequest(VERSION, fields, arrived, f"{scope:016x}", output)
        )

    def close(self) -> None:
        self._warn_of_drops(0)
        self._thread.submit(os.close, self._file)
        self._thread.shutdown(wait=False)

    def _warn_of_drops(self, interval_seconds: float) -> None:
        """Log the lines dropped since the last warning, unless that is too recent."""
        if self._dropped_lines and time.monotonic() - self._warned_at >= interval_seconds:
            log(
                "recording_dropped",
                level="warning",
                path=str(self.config.path),
                lines=self._dropped_lines,
                cause="the disk is too slow",
            )
            self._dropped_lines, self._warned_at = 0, time.monotonic()

    def _is_sampled(self, request: ChatRequest) -> bool:
        """Sample by the first user message, so every turn and every replica decides alike."""
        task = next((text_of(m) for m in request["messages"] if m["role"] == "user"), "")
        digest = xxh3_64_intdigest(task[:_TASK_CHARS].encode(errors="replace"))
        return digest < self.config.sample * 2**64

    def _write(self, recorded: RecordedRequest) -> None:
        try:
            line, size = msgspec.json.encode(recorded) + b"\n", os.fstat(self._file).st_size
            if self._stopped or size + len(line) > self.config.max_bytes:
                self._stop("it has reached recording.max_bytes")
            elif os.write(self._file, line) < len(line):
                os.ftruncate(self._file, size)  # half a line would make the file unreadable
                self._stop("the disk is full")
        except OSError as error:
            self._stop(error.strerror)
        finally:
            self._slots.release()

    def _stop(self, cause: str | None) -> None:
        if not self._stopped:
            log("recording_stopped", level="warning", path=str(self.config.path), cause=cause)
        self._stopped = True
