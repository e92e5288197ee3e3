"""How a worker turns Messages and Responses requests into prompts, which `/tokenize` hides."""

from contextlib import suppress
from dataclasses import dataclass, replace

import aiohttp
import msgspec

from budget.serving import HARMONY_TOKEN, Json
from gateway.models.counting.tokenize import (
    TOKENIZE_SECONDS,
    NoAnswerError,
    RefusedError,
    text_body,
    tokenize,
)
from gateway.workers.connections import Connections

_FIRST, _LATER = "Be brief.", " Use metric units."
_QUESTION = {"role": "user", "content": "How far is it?"}
_HISTORY = [_QUESTION, {"role": "assistant", "content": "Far."}, _QUESTION]
_INLINE = {"system": _FIRST, "messages": [*_HISTORY, {"role": "system", "content": _LATER}]}
_MERGED = {"system": _FIRST + _LATER, "messages": _HISTORY}


@dataclass(frozen=True, slots=True)
class Conversion:
    merges_inline_system: bool | None = None
    """Whether Messages moves later system messages into the first. None if no worker has said."""
    uses_harmony: bool = False


class _Count(msgspec.Struct):
    input_tokens: int


async def probe_conversion(
    known: Conversion, connections: Connections, worker: str, model: str
) -> Conversion:
    """Return `known`, updated with whatever the worker answers."""

    async def count(request: Json) -> int:
        body = msgspec.json.encode({"model": model, **request})
        reply = await connections.post(f"{worker}/v1/messages/count_tokens", body, TOKENIZE_SECONDS)
        return msgspec.json.decode(reply, type=_Count).input_tokens

    with suppress(aiohttp.ClientError, TimeoutError, ValueError):
        known = replace(known, merges_inline_system=await count(_INLINE) == await count(_MERGED))
    with suppress(NoAnswerError, RefusedError):
        body = text_body(HARMONY_TOKEN, add_special_tokens=False)
        known = replace(known, uses_harmony=len(await tokenize(connections, worker, body)) == 1)
    return known
