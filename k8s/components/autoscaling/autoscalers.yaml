apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: warmgate
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: warmgate}
  minReplicas: 2
  maxReplicas: 8
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 60}
---
# By open requests. GPU use is near 100% under any load, and the queue is 0 until it is too late.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: vllm
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: StatefulSet, name: vllm}
  minReplicas: 2
  maxReplicas: 8
  metrics:
    - type: External
      external:
        metric: {name: warmgate_worker_in_flight}
        target: {type: AverageValue, averageValue: "16"}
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
