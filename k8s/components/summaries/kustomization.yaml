apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
configMapGenerator:
  - name: warmgate
    behavior: replace
    files:
      - warmgate.yaml
    options:
      disableNameSuffixHash: true
