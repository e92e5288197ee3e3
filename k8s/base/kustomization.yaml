apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: warmgate
resources:
  - namespace.yaml
  - rbac.yaml
  - network.yaml
  - gateway.yaml
  - valkey.yaml
  - workers.yaml
configMapGenerator:
  - name: warmgate
    files:
      - warmgate.yaml
    options:
      # The gateway reloads the file. A new name at each edit would restart it instead.
      disableNameSuffixHash: true
