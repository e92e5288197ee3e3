"""Compares the token ids that are worked out here with a worker's own."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta, timezone

from budget import InvalidRequestError
from budget.serving import PROBE_REQUESTS, ChatRequest, ChatTokenizer
from gateway.models.counting.tokenize import NoAnswerError, RefusedError, chat_body, tokenize
from gateway.workers.connections import Connections

ZONE_STEP_MINUTES = 15
"""Every time zone is a multiple of this from UTC, so a date can change only that often."""
_ZONES = tuple(
    timezone(timedelta(minutes=minutes))
    for minutes in sorted(range(-12 * 60, 14 * 60 + 1, ZONE_STEP_MINUTES), key=abs)
)

Ids = tuple[int, ...]
"""Empty where the request was refused."""


@dataclass(frozen=True, slots=True)
class Parity:
    answered: bool
    """Whether the worker gave token ids at all."""
    equal: bool
    detail: str
    tokenizer: ChatTokenizer | None = None
    """The one that was given, in the worker's time zone if they are equal."""
    theirs: tuple[Ids, ...] = ()


async def check_parity(
    tokenizer: ChatTokenizer | None,
    connections: Connections,
    worker: str,
    requests: Mapping[str, ChatRequest] = PROBE_REQUESTS,
) -> Parity:
    """Makes one call for each request. `requests` are keyed by what to call them in `detail`."""
    try:
        theirs = tuple([await _theirs(connections, worker, r) for r in requests.values()])
    except NoAnswerError as error:
        return Parity(False, False, f"the worker gave no token ids: {error}", tokenizer)
    if tokenizer is None:
        return Parity(True, False, "there is no tokenizer here", None, theirs)
    return await asyncio.to_thread(_compare, tokenizer, requests, theirs)


async def _theirs(connections: Connections, worker: str, request: ChatRequest) -> Ids:
    try:
        return tuple(await tokenize(connections, worker, chat_body(request)))
    except RefusedError:
        return ()


def _compare(
    tokenizer: ChatTokenizer, requests: Mapping[str, ChatRequest], theirs: tuple[Ids, ...]
) -> Parity:
    pairs = list(zip(requests.values(), theirs, strict=True))
    for zoned in (tokenizer, *map(tokenizer.in_zone, _ZONES if tokenizer.prints_date else ())):
        # What the worker refuses is never generated from, so its count cannot be wrong.
        if all(not ids or _ours(zoned, request) == ids for request, ids in pairs):
            if not any(theirs):
                return Parity(False, False, "the worker refuses to tokenize a chat", tokenizer)
            return Parity(True, True, "the token ids are the worker's", zoned, theirs)
    ours = [_ours(tokenizer, request) for request in requests.values()]
    differences = (d for d in zip(requests, ours, theirs, strict=True) if d[2] and d[1] != d[2])
    return Parity(True, False, _describe(*next(differences)), tokenizer, theirs)


def _ours(tokenizer: ChatTokenizer, request: ChatRequest) -> Ids:
    try:
        return tuple(tokenizer.prompt(request).ids)
    except InvalidRequestError:
        return ()


def _describe(name: str, ours: Ids, theirs: Ids) -> str:
    if not ours:
        return f"{name} cannot be rendered here, and can on the worker"
    if len(ours) == len(theirs):
        return f"{name} has other token ids here than on the worker"
    return f"{name} has {len(ours)} tokens here and {len(theirs)} on the worker"
