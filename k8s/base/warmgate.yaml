host: 0.0.0.0
discovery:
  kubernetes:
    services: [vllm]
# The pod's terminationGracePeriodSeconds must exceed these two together.
drain_delay_seconds: 10
timeouts:
  drain_seconds: 300
# Load balancers drop a stream that stays silent through a long queue or prefill. This is longer
# than the queue's 30 s, since a refusal after a heartbeat can no longer be a 429.
heartbeat_seconds: 40
