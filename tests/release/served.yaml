# The routes, and the keys of JSON documents, that the manual of release fa94251 shows.
routes:
  public:
    - POST /v1/chat/completions
    - POST /v1/completions
    - POST /v1/budget
    - POST /v1/messages
    - POST /v1/messages/count_tokens
    - POST /v1/responses
    - GET /v1/responses/{id}
    - POST /v1/responses/{id}/cancel
    - GET /v1/models
    - POST /rerank
    - POST /v1/rerank
    - POST /v2/rerank
    - POST /score
    - POST /v1/score
    - POST /v1/embeddings
    - POST /tokenize
    - POST /detokenize
  admin:
    - GET /
    - GET /healthz
    - GET /readyz
    - GET /metrics
    - GET /status
    - GET /requests/request-1
    - GET /conversations/session-1
    - POST /workers/cordon
    - POST /workers/uncordon
status:
  .: [config, health, models, recent, version, workers]
  .config: [hash, problem]
  .health: [problems, state]
  .recent: [errors, tenants]
  .models.stub: [advice, counting, last_minute, miss_causes, prefix_changes, recent, split]
  .models.stub.advice[]: [setting, topic]
  .models.stub.counting: [method, observed_media_tokens, reason, verified]
  .models.stub.miss_causes:
    [budget_step, client_change, eviction, new_text, routed_elsewhere, template_rewrite, recall,
     config_change]
  .models.stub.split: [share]
  .workers[]: [problem]
log:
  request:
    .: [request_id, conversation, route, model, status, error_code, worker, attempts, seconds,
        tenant, first_token_seconds, route_reason, prefill_worker, split, miss_cause,
        original_tokens, prompt_tokens, budget_tokens, pools, cuts, predicted_cached_tokens,
        recalled_tokens, cached_tokens, output_tokens, drift_tokens]
  summary_written: {.: [entry]}
  config_reloaded: {.: [changed]}
  config_refused: {}
  prefill_failed: {}
  budget_warning: {}
replies:
  budget:
    .: [api, budget, cuts, messages, original_tokens, pools, prompt_tokens, recall, warnings,
        window]
    .pools: [history, retrieval, system_schema, tool_results, user_constraints]
    .pools.history: [original_tokens, quota, tokens]
  count_tokens:
    .: [input_tokens]
    .context_management: [original_input_tokens]
  models:
    .data[]: [id, max_model_len]
  overflow:
    .error: [budget, code, message, original_tokens, prompt_tokens, window]
  request:
    .: [request_id, conversation, trace_id, response_id, requests_with_this_id, time, route, model,
        tenant, status, error_code, error_details, seconds, first_token_seconds, phases,
        original_tokens, prompt_tokens, budget_tokens, exact, mode, pools, cuts, step_turns,
        cut_messages, recalled_passages, recalled_tokens, cached_tokens, output_tokens,
        uncached_tokens, miss_cause, prefix_changes, worker, route_reason, attempts]
    .cut_messages: [count, largest]
    .cut_messages.largest[]: [index, turn, role, tool, original_tokens, tokens]
    .attempts[]: [failure, prefill]
  conversation:
    .: [turns]
    .turns[]: [tenant]
