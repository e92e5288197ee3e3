"""The log has one JSON object on each line. Never pass it a prompt or a key."""

import logging
import traceback
from datetime import UTC, datetime
from typing import Literal

import msgspec

from gateway.base.log_writer import LogWriter

_STDERR = 2
_LEVELS = {"info": logging.INFO, "warning": logging.WARNING, "error": logging.ERROR}
_logger = logging.getLogger("warmgate")


def log(
    event: str,
    /,
    *,
    level: Literal["info", "warning", "error"] = "info",
    error: BaseException | None = None,
    **fields: object,
) -> None:
    if _logger.isEnabledFor(number := _LEVELS[level]):
        # `Logger.log` would walk the stack to find the caller, which the log does not show.
        failure = (type(error), error, error.__traceback__) if error else None
        record = logging.LogRecord(_logger.name, number, "", 0, event, (), failure)
        record.fields = fields
        _logger.handle(record)


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "event": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info and (error := record.exc_info[1]):
            # An exception's message can quote a prompt or a header, so only its stack is logged.
            frames = traceback.extract_tb(error.__traceback__)
            line["error"] = type(error).__name__
            line["at"] = [f"{frame.filename}:{frame.lineno}" for frame in frames]
        return msgspec.json.encode(line).decode()


def log_to_stderr() -> None:
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False
    handler = LogWriter(_STDERR)
    handler.setFormatter(JsonFormatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    _logger.setLevel(logging.INFO)
