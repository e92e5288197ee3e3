image:
  # No image is published: build k8s/Dockerfile and push it to your registry.
  repository: warmgate
  # The default is the chart's appVersion.
  tag: ""

# Services of vLLM workers that already run, and of those among them that only prefill.
services: []
prefillServices: []

# Models to run workers for. An entry is a hub name, or a map that overrides `workers`:
#   - model: Qwen/Qwen3-8B
#     name: qwen                      # of the StatefulSet; the default is RELEASE-qwen3-8b
#     args: [--max-model-len=32768]
#     prefill: {replicas: 1}          # adds prefill workers, and overrides this entry for them
models: []

# The gateway's config file. The chart adds `discovery.kubernetes`, the names of `models`, and
# Valkey's address and password.
config:
  host: 0.0.0.0
  drain_delay_seconds: 10
  timeouts:
    drain_seconds: 300
  # Load balancers drop a stream that stays silent through a long queue or prefill. This is longer
  # than the queue's 30 s, since a refusal after a heartbeat can no longer be a 429.
  heartbeat_seconds: 40

# A Secret whose key `token` opens gated models. It need not exist.
huggingfaceSecret: huggingface

gateway:
  replicas: 2
  # A Secret to mount at /etc/warmgate-secrets. It need not exist. The default is the release's name.
  secret: ""
  # Like a route, a type other than ClusterIP needs keys in `config`, or `config.allow_anonymous`.
  service:
    type: ClusterIP
    annotations: {}
  resources:
    # No CPU limit: throttling would stall every stream of the process at once.
    requests: {cpu: "1", memory: 1Gi}
    limits: {memory: 2Gi}
  autoscaling:
    maxReplicas: 8
    metrics:
      - type: Resource
        resource:
          name: cpu
          target: {type: Utilization, averageUtilization: 60}
  env: []
  volumes: []
  volumeMounts: []
  podLabels: {}
  podAnnotations: {}
  # More fields of the pod's spec, such as nodeSelector, affinity and imagePullSecrets.
  podSpec:
    securityContext:
      runAsNonRoot: true
      runAsUser: 10001
      runAsGroup: 10001
      fsGroup: 10001
      seccompProfile: {type: RuntimeDefault}

# Defaults for each entry of `models`.
workers:
  image: vllm/vllm-openai:v0.36.0
  replicas: 2
  # vLLM's --tool-call-parser, or `none` for a model that calls no tools. The chart knows that of
  # Qwen 2.5 to 3.5, Llama 3.1 to 3.3 and gpt-oss, and asks for any other.
  toolParser: ""
  # Flags of `vllm serve`. One that the chart also sets replaces the chart's.
  args: []
  # How long a stopping worker's open requests may go on.
  drainSeconds: 300
  resources:
    requests: {cpu: "4", memory: 24Gi}
    limits: {memory: 32Gi, nvidia.com/gpu: 1}
  # Each worker's volume for weights and compiled kernels. It takes a `className` too.
  storage: {size: 50Gi}
  autoscaling:
    maxReplicas: 8
    # GPU use is near 100% under any load, and the queue is 0 until it is too late.
    metrics:
      - type: Pods
        pods:
          metric: {name: vllm_open_requests}
          target: {type: AverageValue, averageValue: "16"}
  env: []
  volumes: []
  volumeMounts: []
  podLabels: {}
  podAnnotations: {}
  podSpec:
    tolerations:
      - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
    securityContext:
      runAsNonRoot: true
      runAsUser: 2000  # the image's `vllm` user
      runAsGroup: 0
      fsGroup: 0
      fsGroupChangePolicy: OnRootMismatch
      seccompProfile: {type: RuntimeDefault}

# A Gateway API route to the gateway's Service. Like `ingress`, it needs keys in `config`, or
# `config.allow_anonymous`.
httpRoute:
  enabled: false
  parentRefs: []
  hostnames: []
  # For a whole reply, streamed or not. Proxies' own defaults are as short as 15 s.
  timeout: 1h

# An Ingress, for controllers that read ingress-nginx's annotations.
ingress:
  enabled: false
  className: nginx
  host: ""
  tlsSecret: ""
  annotations:
    nginx.ingress.kubernetes.io/proxy-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-request-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-http-version: "1.1"
    # The gateway has its own limit, and its refusal is JSON.
    nginx.ingress.kubernetes.io/proxy-body-size: "0"
    # An unstreamed reply is silent until it is complete.
    nginx.ingress.kubernetes.io/proxy-read-timeout: "3600"

# A PodMonitor, the alerts, and a dashboard for Grafana's sidecar.
monitoring:
  enabled: false
  # Where Prometheus runs.
  namespace: monitoring
  # The labels by which Prometheus selects PodMonitors and rules.
  labels: {}
  # More fields of the gateway's endpoint in the PodMonitor, such as tlsConfig.
  endpoint: {interval: 15s}

# Scales the gateways and each model's workers, from `replicas` to their `autoscaling.maxReplicas`.
autoscaling:
  enabled: false

# The replicas act as one gateway, through a Valkey server. The chart runs it, unless
# `config.shared_state` names your own.
sharedState:
  enabled: true

# The chart's Valkey server.
valkey:
  # Turns summaries on, and keeps them in this server.
  enabled: false
  # A Secret with the key `password`. By default the chart makes one. Give your own with Argo CD or
  # `helm template`, which would make a new password each time.
  secret: ""
  # The default is RELEASE-valkey.
  name: ""
  image: valkey/valkey:8.1
  storage: {size: 4Gi}
  podSpec:
    securityContext:
      runAsNonRoot: true
      runAsUser: 999
      runAsGroup: 999
      fsGroup: 999
      seccompProfile: {type: RuntimeDefault}
