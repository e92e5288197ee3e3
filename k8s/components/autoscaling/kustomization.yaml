apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - autoscalers.yaml
patches:
  # Otherwise each apply would undo the autoscalers' work.
  - target: {kind: Deployment, name: warmgate}
    patch: '[{"op": "remove", "path": "/spec/replicas"}]'
  - target: {kind: StatefulSet, name: vllm}
    patch: '[{"op": "remove", "path": "/spec/replicas"}]'
