"""The memory of recent requests, from which one request or one conversation can be looked up."""

import time
import zlib
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from datetime import UTC, datetime
from itertools import islice
from typing import Any, NamedTuple

import msgspec

from budget.serving import Mode
from gateway.base.printing import printable
from gateway.diagnostics.cut_messages import find_cut_messages
from gateway.request.outcome import RelayResult, RequestOutcome

MAX_REQUESTS = 10_000
MAX_BYTES = 32 << 20
MAX_TURNS_SHOWN = 200
_MAX_CUT_LISTS = 1024
_MAX_RESPONSE_ID_CHARACTERS = 300
_LAST_STEPS = 8

Report = dict[str, Any]


class Entry(NamedTuple):
    request_id: str
    conversation: str | None
    tenant: str | None
    conversation_path: str | None
    other_ids: tuple[str | None, ...]
    prompt_tokens: int
    uncached_tokens: int
    miss_cause: str | None
    ended_at: float
    """This is wall-clock time, which orders the entries of several replicas."""
    json: bytes


class RecentRequests:
    """A request is kept as JSON, so its size is known and it can hold on to no prompt.

    Requests come far more often than look-ups, so there is no index, and a look-up scans.
    """

    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        """`entries` are those that replicas have selected for a look-up."""
        self.open: dict[int, Callable[[], RequestOutcome]] = {}
        """The handler lists each request here until it has been accounted for."""
        self._entries = deque(sorted(entries, key=lambda entry: entry.ended_at))
        self._bytes = 0
        self._cut_lists: OrderedDict[Hashable, msgspec.Raw] = OrderedDict()

    def __len__(self) -> int:
        return len(self._entries)

    def add(self, outcome: RequestOutcome) -> None:
        entry = _entry(outcome, cut_messages=self._cut_messages(outcome))
        self._entries.append(entry)
        self._bytes += len(entry.json)
        while len(self._entries) > MAX_REQUESTS or self._bytes > MAX_BYTES:
            self._bytes -= len(self._entries.popleft().json)

    def related(self, wanted: str) -> list[Entry]:
        """Select the requests, open or ended, that have this id or whose conversation has."""
        entries = [
            entry
            for entry in self._entries
            if wanted in (entry.request_id, entry.conversation, entry.conversation_path)
            or wanted in entry.other_ids
        ]
        for outcome in (so_far() for so_far in self.open.values()):
            ids = outcome.request_id, outcome.trace_id, _response_id(outcome.result)
            if wanted in (*ids, outcome.conversation, _conversation_path(outcome)):
                entries.append(_entry(outcome, status=None, cut_messages=None))
        return [*map(_without_json, entries[:-MAX_TURNS_SHOWN]), *entries[-MAX_TURNS_SHOWN:]]

    def turns_of(self, *paths: str) -> list[Entry]:
        return [_without_json(entry) for entry in self._entries if entry.conversation_path in paths]

    def newest(self, count: int) -> list[Entry]:
        return list(islice(reversed(self._entries), count))

    def request(self, request_id: str) -> Report | None:
        """Return the newest request with this id, or else with this trace id or response id."""
        found = [entry for entry in self._entries if entry.request_id == request_id]
        found = found or [entry for entry in self._entries if request_id in entry.other_ids]
        if not (found and found[-1].json):
            return None
        return _decode(found[-1]) | {"requests_with_this_id": len(found)}

    def conversation(self, wanted: str) -> Report | None:
        """Return the conversation with this path, or else the newest with this id."""
        paths = [e.conversation_path for e in self._entries if e.conversation == wanted]
        if not paths or any(e.conversation_path == wanted for e in self._entries):
            paths = [wanted]
        if not (turns := [e for e in self._entries if e.conversation_path == paths[-1]]):
            return None
        same_id = sorted({path for path in paths if path and path != paths[-1]})
        last = (turn for turn in turns[-MAX_TURNS_SHOWN:] if turn.json)
        shown = sorted(map(_decode, last), key=lambda turn: turn["time"])
        return _totals(turns) | {"same_id": same_id, "turns": shown}

    def costs(self, count: int) -> dict[str, int]:
        """Return the conversations for which workers had to compute the most prompt tokens."""
        costs: dict[str, int] = {}
        for entry in self._entries:
            if (path := entry.conversation_path) and entry.prompt_tokens:
                costs[path] = costs.get(path, 0) + entry.uncached_tokens
        return dict(Counter(costs).most_common(count))

    def costliest_conversations(self, count: int) -> list[Report]:
        turns: dict[str | None, list[Entry]] = {path: [] for path in self.costs(count)}
        for entry in self._entries:
            if entry.conversation_path in turns:
                turns[entry.conversation_path].append(entry)
        return list(map(_totals, turns.values()))

    def latest(self, count: int) -> Iterator[Report]:
        return map(_decode, self.newest(count))

    def _cut_messages(self, outcome: RequestOutcome) -> msgspec.Raw | None:
        """A cut stays the same from one step to the next, so its list is made once."""
        prepared, chat, count = outcome.prepared, outcome.chat, outcome.count
        if not (prepared and chat and count and count.cuts and count.mode == Mode.TRIM):
            return None
        key = prepared.prefix.conversation_key, chat.fitted.cuts, chat.fitted.step_turns
        if (listed := self._cut_lists.pop(key, None)) is None:
            listed = msgspec.Raw(msgspec.json.encode(find_cut_messages(chat)))
        self._cut_lists[key] = listed
        if len(self._cut_lists) > _MAX_CUT_LISTS:
            self._cut_lists.popitem(last=False)
        return listed


def _entry(outcome: RequestOutcome, **more: Any) -> Entry:
    report, count, miss = _report(outcome) | more, outcome.count, outcome.miss
    return Entry(
        outcome.request_id,
        outcome.conversation,
        report["tenant"],
        report["conversation_path"],
        (outcome.trace_id, report["response_id"]),
        count.prompt_tokens if count and miss else 0,
        sum(miss.tokens_by_cause.values()) if miss else 0,
        report["miss_cause"],
        time.time(),
        # The encoder's own buffer can be half as large again as its content.
        bytes(memoryview(msgspec.json.encode(report))),
    )


def _report(outcome: RequestOutcome) -> Report:
    count, chat, miss, result = outcome.count, outcome.chat, outcome.miss, outcome.result
    usage, started_at = result.usage, outcome.started_at
    return {
        "request_id": outcome.request_id,
        "conversation": outcome.conversation,
        "conversation_path": _conversation_path(outcome),
        "trace_id": outcome.trace_id,
        "response_id": _response_id(result),
        "time": datetime.fromtimestamp(time.time() - time.monotonic() + started_at, UTC),
        "route": outcome.route,
        "model": outcome.model,
        **outcome.choice.report(),
        "tenant": outcome.tenant.label or None,
        "key": outcome.tenant.key_name or None,
        "status": outcome.status,
        "error_code": outcome.error_code,
        "error_details": outcome.error_details or None,
        "seconds": outcome.ended_at - started_at,
        "first_token_seconds": result.first_token_at and result.first_token_at - started_at,
        "phases": [{"name": p.name, "seconds": p.ended_at - p.started_at} for p in outcome.phases],
        "mode": count and count.mode,
        "exact": count and count.exact,
        "budget_tokens": count and count.budget_tokens,
        "original_tokens": count and count.original_tokens,
        "prompt_tokens": count and count.prompt_tokens,
        "cached_tokens": usage and usage.cached_tokens,
        "output_tokens": result.first_token_at and result.output_tokens,
        "lowered_limit_tokens": outcome.lowered_limit_tokens,
        "hit_limit": outcome.hit_limit,
        "miss_cause": miss and miss.main_cause,
        "uncached_tokens": miss and miss.tokens_by_cause,
        "prefix_changes": miss and list(map(printable, miss.changes)),
        "pools": outcome.pools,
        "cuts": count.cuts if count else (),
        "step_turns": chat.fitted.step_turns[-_LAST_STEPS:] if chat else (),
        "recalled_passages": chat and chat.fitted.recalled_passages,
        "recalled_tokens": chat and chat.fitted.recalled_tokens,
        "worker": result.worker or None,
        "route_reason": result.reason or None,
        "attempts": list(map(_attempt, outcome.attempts)),
    }


def _conversation_path(outcome: RequestOutcome) -> str | None:
    """Return `tenant/id`, since two tenants may use one id. Unlisted names are only hashed."""
    tenant = outcome.tenant
    if not (tenant.name and outcome.conversation):
        return outcome.conversation
    suffix = "" if tenant.name == tenant.label else f"{zlib.crc32(ascii(tenant.name).encode()):08x}"
    return f"{tenant.label}{suffix}/{outcome.conversation}"


def _response_id(result: RelayResult) -> str | None:
    found = result.response_id or result.reply_id
    return found and found[:_MAX_RESPONSE_ID_CHARACTERS]


def _without_json(entry: Entry) -> Entry:
    return entry._replace(json=b"")


def _attempt(attempt: RelayResult) -> Report:
    return {
        "worker": attempt.worker,
        "route_reason": attempt.reason,
        "predicted_cached_tokens": attempt.predicted_cached_tokens,
        "best_cached_tokens": attempt.best_cached_tokens,
        "status": attempt.status,
        "failure": attempt.failure and attempt.failure.cause,
        "prefill": attempt.prefill and _attempt(attempt.prefill),
    }


def _decode(entry: Entry) -> Report:
    return msgspec.json.decode(entry.json, type=Report)


def _totals(turns: list[Entry]) -> Report:
    causes: Counter[str | None] = Counter()
    for turn in turns:
        if turn.miss_cause != "new_text":
            causes[turn.miss_cause] += turn.uncached_tokens
    served = any(turn.miss_cause for turn in turns)
    return {
        "conversation": turns[0].conversation,
        "tenant": turns[0].tenant,
        "conversation_path": turns[0].conversation_path,
        "requests": len(turns),
        "prompt_tokens": sum(turn.prompt_tokens for turn in turns),
        "uncached_tokens": sum(turn.uncached_tokens for turn in turns),
        "miss_cause": max(+causes, key=causes.__getitem__, default="new_text" if served else None),
    }
