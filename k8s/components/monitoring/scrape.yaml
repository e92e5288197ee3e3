apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: warmgate
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: warmgate
  podMetricsEndpoints:
    - port: admin
      interval: 15s
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: warmgate-scrape
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: warmgate
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: monitoring
          podSelector:
            matchLabels:
              app.kubernetes.io/name: prometheus
      ports:
        - port: 8081
