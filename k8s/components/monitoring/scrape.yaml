# Written from k8s/chart by `python k8s/render`.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: "warmgate-scrape"
  labels:
    app.kubernetes.io/part-of: warmgate
    app.kubernetes.io/instance: "warmgate"
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: "warmgate"
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: "monitoring"
          podSelector:
            matchLabels:
              app.kubernetes.io/name: prometheus
      ports:
        - port: 8081
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: "warmgate"
  labels:
    app.kubernetes.io/part-of: warmgate
    app.kubernetes.io/instance: "warmgate"
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: "warmgate"
  podMetricsEndpoints:
    - interval: 15s
      port: admin
