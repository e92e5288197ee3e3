"""The access log has one line for each request, however it ended."""

from typing import Any

from gateway.base.log import log
from gateway.request.charge import charge_of
from gateway.request.outcome import RequestOutcome


def log_request(outcome: RequestOutcome) -> None:
    result = outcome.result
    fields: dict[str, Any] = {
        "request_id": outcome.request_id,
        "conversation": outcome.conversation,
        "route": outcome.route,
        "model": outcome.model,
        **outcome.choice.report(),
        "status": outcome.status,
        "error_code": outcome.error_code,
        "worker": result.worker or None,
        "attempts": len(outcome.attempts),
        "seconds": round(outcome.ended_at - outcome.started_at, 4),
    }
    if outcome.trace_id:
        fields["trace_id"] = outcome.trace_id
    if result.reason:
        fields["route_reason"] = result.reason
    if outcome.attempts and (prefill := outcome.attempts[0].prefill):
        fields |= {"prefill_worker": prefill.worker, "split": result.is_split}
    if outcome.miss:
        fields["miss_cause"] = outcome.miss.main_cause
    fields |= outcome.tenant.log_fields()
    if charge := charge_of(outcome):
        fields["charge"] = charge.figures()
    if result.first_token_at is not None:
        fields["first_token_seconds"] = round(result.first_token_at - outcome.started_at, 4)
    if count := outcome.count:
        fields |= {
            "original_tokens": count.original_tokens,
            "prompt_tokens": count.prompt_tokens,
            "budget_tokens": count.budget_tokens,
            "pools": {pool: use.tokens for pool, use in outcome.pools.items()},
            "cuts": {cut.step: cut.saved_tokens for cut in count.cuts},
            "predicted_cached_tokens": result.predicted_cached_tokens,
        }
    if count and count.recalled_tokens:
        fields["recalled_tokens"] = count.recalled_tokens
    if outcome.prepared and outcome.prepared.deep_cut:
        fields["trimmed_on_miss"] = outcome.prepared.deep_cut.turn
    if count and result.first_token_at is not None:
        fields["output_tokens"] = result.output_tokens
    if outcome.lowered_limit_tokens is not None:
        fields["lowered_limit_tokens"] = outcome.lowered_limit_tokens
    if outcome.hit_limit:
        fields["hit_limit"] = True
    if result.estimated_output_tokens:
        fields["output_estimated"] = True
    if count and (usage := result.usage):
        fields |= {
            "cached_tokens": usage.cached_tokens,
            "drift_tokens": usage.prompt_tokens - count.prompt_tokens,
        }
    log("request", **fields)
