"""Sums over the last few minutes of traffic, which show how the gateway is doing now."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from enum import StrEnum
from typing import Any, NamedTuple

from gateway.dashboard.totals import ratio
from gateway.request.outcome import CLIENT_LEFT, RequestOutcome

WINDOW_SECONDS = 300
HEADLINE_SECONDS = 60
_BUCKET_SECONDS = 10

_Tables = defaultdict[tuple[str, str], Counter[Any]]
"""A table of sums is found by its name and its model or tenant. No client chooses a key."""


class Ending(StrEnum):
    SERVED = "served"
    FAILED = "failed"
    REFUSED = "refused"
    ABANDONED = "abandoned"
    """The client left before the reply began."""


def ending(status: int, reply_began: bool) -> Ending:
    if status == CLIENT_LEFT:
        return Ending.SERVED if reply_began else Ending.ABANDONED
    return Ending.FAILED if status >= 500 else Ending.REFUSED if status >= 400 else Ending.SERVED


class WindowExport(NamedTuple):
    """A replica's tables, whatever they are, and its latest errors with their ages."""

    tables_by_seconds: dict[int, dict[tuple[str, str], dict[Any, Any]]]
    latest_errors: dict[tuple[int, str | None], tuple[str, float]]


class Window:
    def __init__(self) -> None:
        self._buckets: dict[int, _Tables] = {}
        self._latest_errors: dict[tuple[int, str | None], tuple[str, float]] = {}
        self._others: Sequence[WindowExport] = ()

    def export(self, now: float) -> WindowExport:
        spans = (HEADLINE_SECONDS, WINDOW_SECONDS)
        return WindowExport(
            {seconds: dict(self._sum(now, seconds)) for seconds in spans},
            {key: (request, now - at) for key, (request, at) in self._latest_errors.items()},
        )

    def joined(self, others: Sequence[WindowExport], now: float) -> "Window":
        """Return a window whose summaries include other replicas' exports."""
        whole = Window()
        whole._buckets, whole._others = self._buckets, others
        errors = whole._latest_errors = dict(self._latest_errors)
        for other in others:
            for key, (request, age) in other.latest_errors.items():
                if key not in errors or now - age > errors[key][1]:
                    errors[key] = request, now - age
        return whole

    def add(self, outcome: RequestOutcome) -> None:
        tables, model, result = self._bucket(outcome.ended_at), outcome.model, outcome.result
        ended_as = ending(outcome.status, result.first_token_at is not None)
        outcomes = tables["outcomes", ""]
        outcomes[ended_as] += 1
        outcomes["retried"] += ended_as is Ending.SERVED and len(outcome.attempts) > 1
        outcomes["fell_back"] += outcome.choice.is_fallback
        if ended_as is not Ending.SERVED:
            tables["errors", ""][outcome.status, outcome.error_code] += 1
            self._latest_errors[outcome.status, outcome.error_code] = (
                outcome.request_id,
                outcome.ended_at,
            )
        if tenant := outcome.tenant.label:
            tables["tenants", tenant][ended_as] += 1
        count, miss = outcome.count, outcome.miss
        if not (count and miss and result.first_token_at):
            return
        uncached = sum(miss.tokens_by_cause.values())
        if tenant:
            tables["tenants", tenant]["prompt_tokens"] += count.prompt_tokens
            tables["tenants", tenant]["uncached_tokens"] += uncached
        sums = tables["sums", model]
        sums["requests"] += 1
        sums["confirmed"] += bool(result.usage and result.usage.cached_tokens is not None)
        sums["prompt_tokens"] += count.prompt_tokens
        sums["uncached_tokens"] += uncached
        sums["budget_tokens"] += count.budget_tokens
        sums["first_token_us"] += int(1e6 * (result.first_token_at - outcome.started_at))
        sums["cut"] += count.prompt_tokens < count.original_tokens
        sums["split"] += result.is_split
        causes, pools = tables["causes", model], tables["pools", model]
        limits = tables["limits", model]
        for cause, tokens in miss.tokens_by_cause.items():
            causes[cause] += tokens
        for pool, use in outcome.pools.items():
            pools[pool] += use.tokens
            limits[pool] += use.quota or count.budget_tokens
        for cut in count.cuts:
            tables["cuts", model][cut.step] += 1
            tables["saved", model][cut.step] += cut.saved_tokens

    def summary(self, now: float, seconds: int = WINDOW_SECONDS) -> dict[str, Any]:
        tables = self._sum(now, seconds)
        outcomes = tables["outcomes", ""]
        return {
            "seconds": seconds,
            **_outcomes(outcomes),
            "retried": outcomes["retried"],
            "fell_back": outcomes["fell_back"],
            "errors": [
                {
                    "status": status,
                    "error_code": code,
                    "requests": requests,
                    "latest_request_id": self._latest_errors[status, code][0],
                    "latest_age_seconds": now - self._latest_errors[status, code][1],
                }
                for (status, code), requests in tables["errors", ""].most_common()
            ],
            "tenants": {
                tenant: {**_outcomes(sums), **_tokens(sums)}
                for (table, tenant), sums in sorted(tables.items())
                if table == "tenants"
            },
        }

    def model_summary(self, model: str, now: float, seconds: int) -> dict[str, Any]:
        """Sum up the requests that were counted and served."""
        tables = self._sum(now, seconds, model)
        sums = tables["sums", model]
        requests, limits = sums["requests"], tables["limits", model]
        return {
            "seconds": seconds,
            "requests": requests,
            **_tokens(sums),
            "hits_confirmed": sums["confirmed"] == requests,
            "budget_utilization": ratio(sums["prompt_tokens"], sums["budget_tokens"]),
            "mean_first_token_seconds": ratio(sums["first_token_us"] / 1e6, requests),
            "cut_share": ratio(sums["cut"], requests),
            "split_share": ratio(sums["split"], requests),
            "miss_causes": dict(tables["causes", model]),
            "pools": {
                pool: {"mean_tokens": tokens / requests, "utilization": ratio(tokens, limits[pool])}
                for pool, tokens in tables["pools", model].items()
            },
            "cuts": {
                step: {"requests": cut, "saved_tokens": tables["saved", model][step]}
                for step, cut in tables["cuts", model].most_common()
            },
        }

    def _bucket(self, now: float) -> _Tables:
        number = int(now // _BUCKET_SECONDS)
        if (tables := self._buckets.get(number)) is None:
            oldest = number - WINDOW_SECONDS // _BUCKET_SECONDS
            self._buckets = {n: kept for n, kept in self._buckets.items() if n > oldest}
            tables = self._buckets[number] = defaultdict(Counter)
        return tables

    def _sum(self, now: float, seconds: int, owner: str | None = None) -> _Tables:
        total: _Tables = defaultdict(Counter)
        oldest = (now - seconds) // _BUCKET_SECONDS
        parts = [other.tables_by_seconds[seconds] for other in self._others]
        parts += (dict(tables) for number, tables in self._buckets.items() if number > oldest)
        for tables in parts:
            for key, sums in tables.items():
                if owner in (None, key[1]):
                    total[key].update(sums)
        return total


def _outcomes(sums: Counter[Any]) -> dict[str, int]:
    counts = {kind.value: sums[kind] for kind in Ending}
    return {"requests": sum(counts.values()), **counts}


def _tokens(sums: Counter[Any]) -> dict[str, Any]:
    prompt = sums["prompt_tokens"]
    return {"prompt_tokens": prompt, "hit_rate": ratio(prompt - sums["uncached_tokens"], prompt)}
