# Written from k8s/chart by `python k8s/render`.
discovery:
  kubernetes:
    services:
    - vllm
drain_delay_seconds: 10
heartbeat_seconds: 40
host: 0.0.0.0
models:
  Qwen/Qwen3-8B: {}
shared_state:
  password:
    env: WARMGATE_VALKEY_PASSWORD
  url: valkey://valkey:6379/0
timeouts:
  drain_seconds: 300
