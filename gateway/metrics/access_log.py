"""The access log has one line for each request, however it ended."""

from typing import Any

from gateway.base.log import log
from gateway.request.record import RequestRecord


def log_request(record: RequestRecord) -> None:
    result = record.result
    fields: dict[str, Any] = {
        "request_id": record.request_id,
        "conversation": record.conversation,
        "route": record.route,
        "model": record.model,
        "status": record.status,
        "error_code": record.error_code,
        "worker": result.worker or None,
        "attempts": len(record.attempts),
        "seconds": round(record.ended_at - record.started_at, 4),
    }
    if record.trace_id:
        fields["trace_id"] = record.trace_id
    if result.reason:
        fields["route_reason"] = result.reason
    if record.attempts and (prefill := record.attempts[0].prefill):
        fields |= {"prefill_worker": prefill.worker, "split": result.is_split}
    if record.miss:
        fields["miss_cause"] = record.miss.main_cause
    if record.tenant.name:
        fields["tenant"] = record.tenant.label
    if result.first_token_at is not None:
        fields["first_token_seconds"] = round(result.first_token_at - record.started_at, 4)
    if count := record.count:
        fields |= {
            "original_tokens": count.original_tokens,
            "prompt_tokens": count.prompt_tokens,
            "budget_tokens": count.budget_tokens,
            "pools": {pool: use.tokens for pool, use in record.pools.items()},
            "cuts": {cut.step: cut.saved_tokens for cut in count.cuts},
            "predicted_cached_tokens": result.predicted_cached_tokens,
        }
    if count and count.recalled_tokens:
        fields["recalled_tokens"] = count.recalled_tokens
    if record.prepared and record.prepared.deep_cut:
        fields["trimmed_on_miss"] = record.prepared.deep_cut.turn
    if count and result.first_token_at is not None:
        fields["output_tokens"] = result.output_tokens
    if result.estimated_output_tokens:
        fields["output_estimated"] = True
    if count and (usage := result.usage):
        fields |= {
            "cached_tokens": usage.cached_tokens,
            "drift_tokens": usage.prompt_tokens - count.prompt_tokens,
        }
    log("request", **fields)
