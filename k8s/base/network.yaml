# Written from k8s/chart by `python k8s/render`.
# Anyone may reach the gateway's public port. Its admin port stays closed.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: "warmgate"
  labels:
    app.kubernetes.io/part-of: warmgate
    app.kubernetes.io/instance: "warmgate"
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: "warmgate"
  policyTypes: [Ingress]
  ingress:
    - ports:
        - port: 8080
---
# A vLLM key leaves some routes open, and KV events carry prompt tokens.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: "vllm"
  labels:
    app.kubernetes.io/part-of: warmgate
    app.kubernetes.io/instance: "warmgate"
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: "vllm"
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: "warmgate"
      ports:
        - port: 8000
        - port: 5557
        - port: 5657
