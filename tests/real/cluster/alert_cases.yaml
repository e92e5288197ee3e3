# For `promtool test rules`. Each alert has a model that fires it, beside others that stay quiet.
rule_files: [rules.yaml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'warmgate_healthy_workers{namespace="a", model="dead", pod="1"}', values: 2x4 0x10}
      - {series: 'warmgate_healthy_workers{namespace="a", model="half", pod="1"}', values: 0x15}
      - {series: 'warmgate_healthy_workers{namespace="a", model="half", pod="2"}', values: 1x15}
      - {series: 'warmgate_ready{namespace="a"}', values: 1x15}
      - {series: 'warmgate_healthy_workers{namespace="b", model="only"}', values: 1x4 0x10}
      - {series: 'warmgate_ready{namespace="b"}', values: 1x4 0x10}
      - {series: 'warmgate_ready{namespace="never"}', values: _x5 0x10}
    alert_rule_test:
      - {alertname: WarmgateNoHealthyWorker, eval_time: 6m}
      - alertname: WarmgateNoHealthyWorker
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: a, model: dead}
            exp_annotations: {summary: No worker can serve dead.}
          - exp_labels: {severity: critical, namespace: b, model: only}
            exp_annotations: {summary: No worker can serve only.}
          - exp_labels: {severity: critical, namespace: never}
            exp_annotations: {summary: No worker can serve any model.}

  - interval: 1m
    input_series:
      - {series: 'warmgate_ready{pod="1"}', values: 1x2 stale}
      - {series: 'warmgate_ready{pod="2"}', values: 1x10 stale}
    alert_rule_test:
      - {alertname: WarmgateDown, eval_time: 10m}
      - alertname: WarmgateDown
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: No gateway reports metrics.}

  - interval: 1m
    input_series:
      - {series: 'warmgate_requests_total{model="m", status="200"}', values: 0+94x20}
      - {series: 'warmgate_requests_total{model="m", status="502"}', values: 0+6x20}
      - {series: 'warmgate_requests_total{model="refusing", status="400"}', values: 0+96x20}
      - {series: 'warmgate_requests_total{model="refusing", status="502"}', values: 0+4x20}
      - {series: 'warmgate_requests_total{model="idle", status="502"}', values: 0+1x20}
    alert_rule_test:
      - {alertname: WarmgateRequestsFailing, eval_time: 4m}
      - alertname: WarmgateRequestsFailing
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, model: m}
            exp_annotations: {summary: Over 5% of the requests for m fail.}

  - interval: 1m
    input_series:
      - {series: 'warmgate_config_valid{pod="1"}', values: 1x20}
      - {series: 'warmgate_config_valid{pod="2"}', values: 1x9 0x10}
    alert_rule_test:
      - {alertname: WarmgateConfigRejected, eval_time: 9m}
      - alertname: WarmgateConfigRejected
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The config file has a mistake, and a new gateway could not start with it.

  - interval: 1m
    input_series:
      - {series: 'warmgate_budget_utilization_sum{model="m"}', values: 0+72x60}
      - {series: 'warmgate_budget_utilization_count{model="m"}', values: 0+100x60}
      - {series: 'warmgate_budget_utilization_sum{model="under"}', values: 0+68x60}
      - {series: 'warmgate_budget_utilization_count{model="under"}', values: 0+100x60}
      - {series: 'warmgate_budget_utilization_sum{model="idle"}', values: 0+1x60}
      - {series: 'warmgate_budget_utilization_count{model="idle"}', values: 0+1x60}
    alert_rule_test:
      - {alertname: WarmgateMeanInputHigh, eval_time: 25m}
      - alertname: WarmgateMeanInputHigh
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning, model: m}
            exp_annotations: {summary: The mean prompt for m takes over 70% of the budget.}

  - interval: 1m
    input_series:
      - {series: 'warmgate_budget_utilization_bucket{model="m", le="0.9"}', values: 0+94x60}
      - {series: 'warmgate_budget_utilization_bucket{model="m", le="1.0"}', values: 0+100x60}
      - {series: 'warmgate_budget_utilization_bucket{model="m", le="+Inf"}', values: 0+100x60}
      - {series: 'warmgate_budget_utilization_count{model="m"}', values: 0+100x60}
      - {series: 'warmgate_budget_utilization_bucket{model="under", le="0.9"}', values: 0+96x60}
      - {series: 'warmgate_budget_utilization_bucket{model="under", le="1.0"}', values: 0+100x60}
      - {series: 'warmgate_budget_utilization_bucket{model="under", le="+Inf"}', values: 0+100x60}
      - {series: 'warmgate_budget_utilization_count{model="under"}', values: 0+100x60}
    alert_rule_test:
      - {alertname: WarmgateP95InputHigh, eval_time: 25m}
      - alertname: WarmgateP95InputHigh
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning, model: m}
            exp_annotations: {summary: Over 5% of the prompts for m take over 90% of the budget.}

  - interval: 1m
    input_series:
      - {series: 'warmgate_pool_at_quota_total{model="m", pool="history"}', values: 0+55x90}
      - {series: 'warmgate_pool_tokens_count{model="m", pool="history"}', values: 0+100x90}
      - {series: 'warmgate_pool_at_quota_total{model="m", pool="retrieval"}', values: 0+45x90}
      - {series: 'warmgate_pool_tokens_count{model="m", pool="retrieval"}', values: 0+100x90}
    alert_rule_test:
      - {alertname: WarmgatePoolAtQuota, eval_time: 55m}
      - alertname: WarmgatePoolAtQuota
        eval_time: 80m
        exp_alerts:
          - exp_labels: {severity: warning, model: m, pool: history}
            exp_annotations: {summary: Most requests for m fill the quota of history.}

  # After two hours `m` has four times the summaries, and `busy` four times the traffic too.
  - interval: 1m
    input_series:
      - {series: 'warmgate_summaries_total{model="m"}', values: 0+5x120 620+20x60}
      - {series: 'warmgate_input_tokens_count{model="m"}', values: 0+100x180}
      - {series: 'warmgate_summaries_total{model="busy"}', values: 0+5x120 620+20x60}
      - {series: 'warmgate_input_tokens_count{model="busy"}', values: 0+100x120 12400+400x60}
    alert_rule_test:
      - {alertname: WarmgateSummarySpike, eval_time: 120m}
      - alertname: WarmgateSummarySpike
        eval_time: 150m
        exp_alerts:
          - exp_labels: {severity: warning, model: m}
            exp_annotations:
              summary: Summaries for m are over three times as frequent as before.

  # After two hours the hit rate goes from 80% to 55% for `m`, and to 65% for `dip`.
  - interval: 1m
    input_series:
      - {series: 'warmgate_cached_tokens_total{model="m"}', values: 0+80x120 9655+55x60}
      - {series: 'warmgate_reported_prompt_tokens_total{model="m"}', values: 0+100x180}
      - {series: 'warmgate_input_tokens_count{model="m"}', values: 0+10x180}
      - {series: 'warmgate_cached_tokens_total{model="dip"}', values: 0+80x120 9665+65x60}
      - {series: 'warmgate_reported_prompt_tokens_total{model="dip"}', values: 0+100x180}
      - {series: 'warmgate_input_tokens_count{model="dip"}', values: 0+10x180}
    alert_rule_test:
      - {alertname: WarmgateHitRateFell, eval_time: 120m}
      - alertname: WarmgateHitRateFell
        eval_time: 155m
        exp_alerts:
          - exp_labels: {severity: warning, model: m}
            exp_annotations: {summary: The hit rate of m has fallen by over a quarter.}

  - interval: 1m
    input_series:
      - {series: 'warmgate_count_drift_tokens_bucket{model="m", le="0.0"}', values: 0+98x30}
      - {series: 'warmgate_count_drift_tokens_bucket{model="m", le="1.0"}', values: 0+100x30}
      - {series: 'warmgate_count_drift_tokens_count{model="m"}', values: 0+100x30}
      - {series: 'warmgate_count_drift_tokens_bucket{model="exact", le="0.0"}', values: 0+100x30}
      - {series: 'warmgate_count_drift_tokens_count{model="exact"}', values: 0+100x30}
    alert_rule_test:
      - {alertname: WarmgateCountDrift, eval_time: 10m}
      - alertname: WarmgateCountDrift
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, model: m}
            exp_annotations: {summary: Over 1% of the token counts for m differ from the workers'.}

  - interval: 1m
    input_series:
      - {series: 'warmgate_fallback_requests_total{model="m", reason="no_worker"}', values: 0+3x5 15x15}
      - {series: 'warmgate_fallback_requests_total{model="m", reason="tool_loop"}', values: 0+9x20}
      - {series: 'warmgate_fallback_requests_total{model="past", reason="overloaded"}', values: 7x20}
    alert_rule_test:
      - alertname: WarmgateFallingBack
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, model: m}
            exp_annotations: {summary: Requests for m are going to a fallback.}
      - {alertname: WarmgateFallingBack, eval_time: 15m}

  - interval: 1m
    input_series:
      - {series: 'warmgate_quota_utilization{tenant="red", period="day", pod="1"}', values: 0.5x4 0.85x10}
      - {series: 'warmgate_quota_utilization{tenant="red", period="day", pod="2"}', values: 0.5x4 0.85x10}
      - {series: 'warmgate_quota_utilization{tenant="red", period="month", pod="1"}', values: 0.79x15}
      - {series: 'warmgate_usage_store_up{pod="1"}', values: 1x2 0x12}
      - {series: 'warmgate_usage_store_up{pod="2"}', values: 1x15}
    alert_rule_test:
      - {alertname: WarmgateQuotaNearlyUsed, eval_time: 4m}
      - alertname: WarmgateQuotaNearlyUsed
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, tenant: red, period: day}
            exp_annotations: {summary: red has used 80% of its quota for the day.}
      - {alertname: WarmgateUsageNotStored, eval_time: 6m}
      - alertname: WarmgateUsageNotStored
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Usage cannot be stored, and is lost if a gateway goes with its disk.

  - interval: 1m
    input_series:
      - {series: 'warmgate_shared_state_down{namespace="a", pod="1"}', values: 0x4 1x10}
      - {series: 'warmgate_shared_state_down{namespace="a", pod="2"}', values: 0x15}
      - {series: 'warmgate_shared_state_down{namespace="restarted"}', values: 0x6 1 0x8}
    alert_rule_test:
      - {alertname: WarmgateSharedStateDown, eval_time: 6m}
      - alertname: WarmgateSharedStateDown
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: a}
            exp_annotations:
              summary: A replica cannot reach Valkey, so the replicas do not act as one gateway.
