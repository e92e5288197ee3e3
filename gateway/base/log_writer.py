"""A thread writes the log, so that a reader who has stopped cannot stop the event loop."""

import logging
import os
import select
import threading
import time
from contextlib import suppress

MAX_PENDING_BYTES = 2**20
BATCH_SECONDS = 0.02
"""The thread rests this long after each write, so that a busy gateway writes in batches."""
CLOSE_SECONDS = 1


class LogWriter(logging.Handler):
    """A line that finds `MAX_PENDING_BYTES` waiting is dropped and counted."""

    def __init__(self, descriptor: int) -> None:
        super().__init__()
        self.dropped_lines = 0
        self._descriptor = descriptor
        self._pending = bytearray()
        self._changed = threading.Condition()
        self._closing = False
        self._thread = threading.Thread(target=self._run, name="log", daemon=True)
        self._thread.start()

    def emit(self, record: logging.LogRecord) -> None:
        line = f"{self.format(record)}\n".encode()
        with self._changed:
            if len(self._pending) >= MAX_PENDING_BYTES:
                self.dropped_lines += 1
            else:
                self._pending += line
                self._changed.notify()

    def close(self) -> None:
        """Wait briefly for the last lines. `logging` calls this when the process exits."""
        with self._changed:
            self._closing = True
            self._changed.notify()
        self._thread.join(CLOSE_SECONDS)
        super().close()

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._pending or self._closing)
                lines, self._pending = self._pending, bytearray()
            if not lines:
                return
            with suppress(OSError):  # a closed pipe, or a full disk
                self._write(lines)
            with self._changed:
                self.dropped_lines += lines.count(b"\n")
            time.sleep(BATCH_SECONDS)

    def _write(self, lines: bytearray) -> None:
        """Remove from `lines` what has been written."""
        while lines:
            # A pipe keeps a small write whole, among those of the workers that `launch` starts.
            end = lines.rfind(b"\n", 0, select.PIPE_BUF) + 1 or len(lines)
            try:
                del lines[: os.write(self._descriptor, lines[:end])]
            except BlockingIOError:  # the parent process made it non-blocking
                time.sleep(BATCH_SECONDS)


def dropped_log_lines() -> int:
    return sum(h.dropped_lines for h in logging.root.handlers if isinstance(h, LogWriter))
