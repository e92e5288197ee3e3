"""The last phase of every request, however it ended: its metrics and its log line."""

from typing import Any

from gateway.reporting.log import log
from gateway.reporting.metrics import Metrics
from gateway.reporting.outcome import Outcome


def account(outcome: Outcome, metrics: Metrics, now: float) -> None:
    metrics.record(outcome)
    fields: dict[str, Any] = {
        "route": outcome.route,
        "model": outcome.model,
        "status": outcome.status,
        "error_code": outcome.error,
        "worker": outcome.worker,
        "attempts": outcome.attempts,
        "seconds": round(now - outcome.started_at, 4),
    }
    if outcome.first_byte_at is not None:
        fields["first_token_seconds"] = round(outcome.first_byte_at - outcome.started_at, 4)
    if count := outcome.count:
        fields |= {
            "original_tokens": count.original_tokens,
            "prompt_tokens": count.prompt_tokens,
            "budget_tokens": count.budget_tokens,
            "pools": {pool: use.tokens for pool, use in outcome.pools.items()},
            "cuts": {cut.step: cut.saved_tokens for cut in count.cuts},
            "predicted_cached_tokens": outcome.predicted_cached_tokens,
        }
    if count and (usage := outcome.usage):
        fields |= {
            "cached_tokens": usage.cached_tokens,
            "output_tokens": usage.output_tokens,
            "drift_tokens": usage.prompt_tokens - count.prompt_tokens,
        }
    log("request", **fields)
