"""The errors that the gateway reports to its operator and to its clients."""

from collections.abc import Mapping


class UsageError(Exception):
    """A flag, file or setting is wrong. The command prints the message and exits."""


class ApiError(Exception):
    """The gateway refuses a request with this error. Each API formats it in its own way."""

    def __init__(
        self,
        status: int,
        code: str,
        message: str,
        *,
        param: str | None = None,
        details: Mapping[str, int] | None = None,
        retry_after_seconds: int | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.param = param
        self.details = details or {}
        self.retry_after_seconds = retry_after_seconds


def invalid(message: str, param: str | None = None) -> ApiError:
    return ApiError(400, "invalid_request", message, param=param)


def unavailable(message: str) -> ApiError:
    return ApiError(503, "no_worker", message, retry_after_seconds=1)
