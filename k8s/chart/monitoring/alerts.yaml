# docs/alerts.md says what to do about each. Ratios wait for 20 requests, so that a few cannot fire.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: warmgate
spec:
  groups:
    - name: warmgate-availability
      rules:
        - alert: WarmgateNoHealthyWorker
          # A gateway that has never met a worker knows no model.
          expr: |
            max by (namespace, model) (warmgate_healthy_workers) == 0
            or on (namespace)
            max by (namespace) (warmgate_ready) == 0
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: 'No worker can serve {{ or $labels.model "any model" }}.'
        - alert: WarmgateDown
          expr: absent(warmgate_ready)
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: No gateway reports metrics.
        - alert: WarmgateRequestsFailing
          expr: |
            sum by (namespace, model) (rate(warmgate_requests_total{status=~"5.."}[5m]))
              / sum by (namespace, model) (rate(warmgate_requests_total[5m])) > 0.05
            and sum by (namespace, model) (increase(warmgate_requests_total[5m])) >= 20
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: Over 5% of the requests for {{ or $labels.model "any model" }} fail.
        - alert: WarmgateFallingBack
          # A long tool loop can stay on a fallback after its model has recovered.
          expr: |
            sum by (namespace, model) (rate(
              warmgate_fallback_requests_total{reason=~"no_worker|overloaded|worker_failed"}[5m])) > 0
          for: 1m
          labels: {severity: warning}
          annotations:
            summary: Requests for {{ $labels.model }} are going to a fallback.
        - alert: WarmgateSharedStateDown
          expr: max by (namespace) (warmgate_shared_state_down) == 1
          for: 2m
          labels: {severity: warning}
          annotations:
            summary: A replica cannot reach Valkey, so the replicas do not act as one gateway.
        - alert: WarmgateConfigRejected
          expr: min by (namespace) (warmgate_config_valid) == 0
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: The config file has a mistake, and a new gateway could not start with it.
    - name: warmgate-budget
      rules:
        - alert: WarmgateMeanInputHigh
          expr: |
            sum by (namespace, model) (rate(warmgate_budget_utilization_sum[15m]))
              / sum by (namespace, model) (rate(warmgate_budget_utilization_count[15m])) > 0.7
            and sum by (namespace, model) (increase(warmgate_budget_utilization_count[15m])) >= 20
          for: 30m
          labels: {severity: warning}
          annotations:
            summary: The mean prompt for {{ $labels.model }} takes over 70% of the budget.
        - alert: WarmgateP95InputHigh
          expr: |
            histogram_quantile(0.95,
              sum by (namespace, model, le) (rate(warmgate_budget_utilization_bucket[15m]))) > 0.9
            and sum by (namespace, model) (increase(warmgate_budget_utilization_count[15m])) >= 20
          for: 30m
          labels: {severity: warning}
          annotations:
            summary: Over 5% of the prompts for {{ $labels.model }} take over 90% of the budget.
        - alert: WarmgatePoolAtQuota
          expr: |
            sum by (namespace, model, pool) (rate(warmgate_pool_at_quota_total[15m]))
              / sum by (namespace, model, pool) (rate(warmgate_pool_tokens_count[15m])) > 0.5
            and sum by (namespace, model, pool) (increase(warmgate_pool_tokens_count[15m])) >= 20
          for: 1h
          labels: {severity: warning}
          annotations:
            summary: Most requests for {{ $labels.model }} fill the quota of {{ $labels.pool }}.
        - alert: WarmgateSummarySpike
          # For each request, so that a busy morning is no spike.
          expr: |
            sum by (namespace, model) (rate(warmgate_summaries_total[15m]))
              / sum by (namespace, model) (rate(warmgate_input_tokens_count[15m]))
            > 3 * sum by (namespace, model) (rate(warmgate_summaries_total[6h] offset 1h))
              / sum by (namespace, model) (rate(warmgate_input_tokens_count[6h] offset 1h))
            and sum by (namespace, model) (increase(warmgate_summaries_total[15m])) >= 20
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: Summaries for {{ $labels.model }} are over three times as frequent as before.
    - name: warmgate-cache
      rules:
        - alert: WarmgateHitRateFell
          expr: |
            sum by (namespace, model) (rate(warmgate_cached_tokens_total[15m]))
              / sum by (namespace, model) (rate(warmgate_reported_prompt_tokens_total[15m]))
            < 0.75 * sum by (namespace, model) (rate(warmgate_cached_tokens_total[6h] offset 1h))
              / sum by (namespace, model) (rate(warmgate_reported_prompt_tokens_total[6h] offset 1h))
            and sum by (namespace, model) (increase(warmgate_input_tokens_count[15m])) >= 20
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: The hit rate of {{ $labels.model }} has fallen by over a quarter.
        - alert: WarmgateCountDrift
          expr: |
            sum by (namespace, model) (rate(warmgate_count_drift_tokens_bucket{le=~"0|0.0"}[15m]))
              / sum by (namespace, model) (rate(warmgate_count_drift_tokens_count[15m])) < 0.99
            and sum by (namespace, model) (increase(warmgate_count_drift_tokens_count[15m])) >= 20
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: Over 1% of the token counts for {{ $labels.model }} differ from the workers'.
    - name: warmgate-usage
      rules:
        - alert: WarmgateQuotaNearlyUsed
          # Every replica reports the whole service's share.
          expr: max by (namespace, tenant, period) (warmgate_quota_utilization) >= 0.8
          labels: {severity: warning}
          annotations:
            summary: '{{ $labels.tenant }} has used 80% of its quota for the {{ $labels.period }}.'
        - alert: WarmgateUsageNotStored
          expr: min by (namespace) (warmgate_usage_store_up) == 0
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: Usage cannot be stored, and is lost if a gateway goes with its disk.
