"""Parity means that the gateway and a worker produce the same token ids."""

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
"""The ids are empty if the request was refused."""


@dataclass(frozen=True, slots=True)
class Parity:
    answered: bool
    """The worker returned some token ids."""
    equal: bool
    detail: str
    tokenizer: ChatTokenizer | None = None
    """The tokenizer that was checked is set to the worker's time zone if the ids match."""
    worker_ids: tuple[Ids, ...] = ()


async def check_parity(
    tokenizer: ChatTokenizer | None,
    connections: Connections,
    worker: str,
    requests: Mapping[str, ChatRequest] = PROBE_REQUESTS,
) -> Parity:
    """Tokenize each request here and on the worker. The keys name the requests in `detail`."""
    try:
        worker_ids = tuple([await _worker_ids(connections, worker, r) for r in requests.values()])
    except NoAnswerError as error:
        return Parity(False, False, f"the worker gave no token ids: {error}", tokenizer)
    if tokenizer is None:
        return Parity(True, False, "there is no tokenizer here", None, worker_ids)
    return await asyncio.to_thread(_compare, tokenizer, requests, worker_ids)


async def _worker_ids(connections: Connections, worker: str, request: ChatRequest) -> Ids:
    try:
        return tuple(await tokenize(connections, worker, chat_body(request)))
    except RefusedError:
        return ()


def _compare(
    tokenizer: ChatTokenizer, requests: Mapping[str, ChatRequest], worker_ids: tuple[Ids, ...]
) -> Parity:
    pairs = list(zip(requests.values(), worker_ids, strict=True))
    for zoned in (tokenizer, *map(tokenizer.in_zone, _ZONES if tokenizer.prints_date else ())):
        # What the worker refuses is never generated from, so its count cannot be wrong.
        if all(not ids or _local_ids(zoned, request) == ids for request, ids in pairs):
            if not any(worker_ids):
                return Parity(False, False, "the worker refuses to tokenize a chat", tokenizer)
            return Parity(True, True, "the token ids are the worker's", zoned, worker_ids)
    local_ids = [_local_ids(tokenizer, request) for request in requests.values()]
    rows = zip(requests, local_ids, worker_ids, strict=True)
    differences = ((name, local, ids) for name, local, ids in rows if ids and local != ids)
    return Parity(True, False, _describe(*next(differences)), tokenizer, worker_ids)


def _local_ids(tokenizer: ChatTokenizer, request: ChatRequest) -> Ids:
    try:
        return tuple(tokenizer.prompt(request).ids)
    except InvalidRequestError:
        return ()


def _describe(name: str, local_ids: Ids, worker_ids: Ids) -> str:
    if not local_ids:
        return f"{name} cannot be rendered here, and can on the worker"
    if len(local_ids) == len(worker_ids):
        return f"{name} has other token ids here than on the worker"
    return f"{name} has {len(local_ids)} tokens here and {len(worker_ids)} on the worker"
