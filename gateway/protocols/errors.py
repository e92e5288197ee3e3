"""The error that a client gets for each exception."""

from budget import ContextOverflowError, InvalidRequestError
from gateway.base.errors import ApiError, invalid
from gateway.base.log import log


def as_api_error(error: Exception) -> ApiError:
    match error:
        case ApiError():
            return error
        case InvalidRequestError():
            return invalid(str(error), error.param)
        case ContextOverflowError():
            counts = ("original_tokens", "prompt_tokens", "budget", "window")
            details = {name: getattr(error, name) for name in counts}
            code = "context_length_exceeded"
            return ApiError(400, code, str(error), param="messages", details=details)
    log("internal_error", level="error", error=error)
    return ApiError(500, "internal_error", "The gateway failed. Its log says where.")
