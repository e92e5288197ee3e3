# Written from k8s/chart by `python k8s/render`.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: "warmgate"
  labels:
    app.kubernetes.io/part-of: warmgate
    app.kubernetes.io/instance: "warmgate"
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: warmgate}
  minReplicas: 2
  maxReplicas: 8
  metrics:
  - resource:
      name: cpu
      target:
        averageUtilization: 60
        type: Utilization
    type: Resource
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: "vllm"
  labels:
    app.kubernetes.io/part-of: warmgate
    app.kubernetes.io/instance: "warmgate"
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: StatefulSet, name: vllm}
  minReplicas: 2
  maxReplicas: 8
  metrics:
  - external:
      metric:
        name: warmgate_worker_in_flight
      target:
        averageValue: "16"
        type: AverageValue
    type: External
  behavior:
    scaleUp:
      stabilizationWindowSeconds: 60
      policies:
        - {type: Pods, value: 2, periodSeconds: 120}
    scaleDown:
      # A worker takes its cache with it, so they go slowly and one at a time.
      stabilizationWindowSeconds: 900
      policies:
        - {type: Pods, value: 1, periodSeconds: 600}
