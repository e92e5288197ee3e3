"""Anthropic's and OpenAI's servers can compact a conversation on request. vLLM cannot."""

from gateway.base.errors import ApiError

THRESHOLD_IGNORED = "Compaction is not supported, so its threshold was ignored."


def compaction_refused(param: str | None = None) -> ApiError:
    """A client that got an ordinary reply would take it for the summary, and lose its history."""
    message = (
        "Compaction is not supported. Send the whole conversation and the gateway will fit it to "
        "the window, or ask the model for a summary in an ordinary request."
    )
    return ApiError(400, "compaction_unsupported", message, param=param)
