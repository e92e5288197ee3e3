"""Plain words for the fixed names that the status page shows. A name without any is shown as is."""

CAUSES = {
    "new_text": "No earlier request had sent this text.",
    "budget_step": "The prompt crossed a limit and was cut further, which changed its prefix.",
    "recall": "Cut text was quoted beside the question, and the last question's quotes went.",
    "eviction": "This text was sent before, but the worker no longer had it.",
    "routed_elsewhere": "Another worker held this text.",
    "template_rewrite": "The chat template wrote an earlier turn differently this time.",
    "client_change": "The client changed text that it had sent before.",
    "config_change": "A reload changed how this conversation's prompt is made.",
    "worker_loss": "The worker that held this text went down, restarted or was cordoned.",
    "unknown": "The gateway did not see the turns before this one. They may have gone through a "
    "replica that shares no state with it, or come before it started.",
}
MODEL_REASONS = {
    "no_worker": "which had no live worker",
    "overloaded": "which was overloaded",
    "worker_failed": "whose workers failed the request",
    "tool_loop": "since this tool loop had already moved here",
    "stored_response": "since the previous response is stored here",
}
ROUTE_REASONS = {
    "same_conversation": "it served the previous turn",
    "cached_prefix": "it held the prompt's prefix",
    "no_cached_prefix": "no worker held the prefix",
    "popular_prefix": "many conversations share the prefix, so they are spread",
    "cache_pressure": "the previous worker's cache was full",
    "overload": "the worker with the prefix was overloaded",
    "least_loaded": "it had the fewest requests",
    "round_robin": "it was next in turn",
    "prefix_hash": "the prompt's start hashes to it",
    "soonest_prefill": "it would finish the prefill soonest",
}
ERRORS = {
    "no_worker": "No worker could take it",
    "worker_failed": "The worker broke off or timed out",
    "overloaded": "The gateway's queue was full or too slow",
    "rate_limit_exceeded": "The tenant was over its token rate",
    "insufficient_quota": "The tenant had used its quota",
    "context_length_exceeded": "The prompt could not be made to fit",
    "invalid_request": "A field was malformed or refused",
    "invalid_api_key": "The API key was wrong",
    "model_not_found": "No worker serves the model that it named",
    "response_not_found": "No worker holds the stored response",
    "body_too_large": "The body was too large",
    "upload_timeout": "The body arrived too slowly",
    "unsupported_encoding": "The body's content encoding is not supported",
    "compaction_unsupported": "It asked the server to compact the conversation",
    "too_slow_to_count": "The prompt would take too long to count",
    "gateway_stopping": "The gateway was stopping",
    "store_down": "The summary store did not answer",
    "internal_error": "A fault in the gateway. The log says where",
    "question_for_user": "The gateway asked the user what to cut",
}


def explain_error(status: int, code: str | None) -> str:
    if code:
        return ERRORS.get(code, code)
    return "The client left" if status == 499 else f"The worker answered {status}"
