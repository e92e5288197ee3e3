"""The errors that the gateway reports to its operator and to its clients."""

from collections.abc import Mapping
from dataclasses import dataclass, field


class UsageError(Exception):
    """A flag, file or setting is wrong. The command prints the message and exits."""


@dataclass(eq=False)
class ApiError(Exception):
    """The gateway refuses a request with this error. Each API formats it in its own way."""

    status: int
    code: str
    message: str
    param: str | None = None
    details: Mapping[str, int] = field(default_factory=dict)
    retry_after_seconds: int | None = None
    forbids_retry: bool = False

    def __str__(self) -> str:
        return self.message


def invalid(message: str, param: str | None = None) -> ApiError:
    return ApiError(400, "invalid_request", message, param=param)


def unavailable(message: str) -> ApiError:
    return ApiError(503, "no_worker", message, retry_after_seconds=1)
