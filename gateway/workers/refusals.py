"""A worker's refusal of a request is known only by its message, in any API."""

import re

import msgspec

from gateway.request.outcome import HttpReply

# vLLM checks the length at several stages. The last message is for a prompt that fills the window.
_TOO_LONG = re.compile(
    r"This model's maximum context length is|Input length \(\d+\) exceeds model's maximum"
    r"|The engine prompt length \d+ exceeds|The decoder prompt \(length \d+\)"
    r"|max_tokens must be at least 1, got 0"
)


class _Error(msgspec.Struct):
    message: str


class _Refusal(msgspec.Struct):
    error: _Error


def match_refusal(pattern: re.Pattern[str], reply: HttpReply) -> re.Match[str] | None:
    """Match the opening of a 400's message. The rest of it can quote the client."""
    if reply.status != 400:
        return None
    try:
        return pattern.match(msgspec.json.decode(reply.body, type=_Refusal).error.message)
    except (ValueError, RecursionError):
        return None


def says_too_long(reply: HttpReply) -> bool:
    """Whether the prompt was too long. The length in the message may be only a lower bound."""
    return bool(match_refusal(_TOO_LONG, reply))
