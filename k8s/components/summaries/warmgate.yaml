host: 0.0.0.0
discovery:
  kubernetes:
    services: [vllm]
# The pod's terminationGracePeriodSeconds must exceed these two together.
drain_delay_seconds: 10
timeouts:
  drain_seconds: 300
# Load balancers drop a stream that stays silent through a long queue or prefill.
heartbeat_seconds: 40
context_budget:
  summaries: true
summary_store:
  url: valkey://valkey:6379/0
