# The values with which the chart gives the kustomize folders' manifests.
models:
  - model: Qwen/Qwen3-8B
    name: vllm
    args:
      - --max-model-len=32768
      - --reasoning-parser=qwen3
    autoscaling:
      # With one model, the gateways' count is the pool's, and the workers need no scrape.
      metrics:
        - type: External
          external:
            metric: {name: warmgate_worker_in_flight}
            target: {type: AverageValue, averageValue: "16"}
valkey: {name: valkey, secret: valkey}
ingress: {host: warmgate.example.com, tlsSecret: warmgate-tls}
