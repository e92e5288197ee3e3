# Kustomize reads no file outside a folder of its own, so the monitoring component includes this one.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - alerts.yaml
configMapGenerator:
  - name: warmgate-dashboard
    files:
      - warmgate.json=dashboard.json
    options:
      disableNameSuffixHash: true
      labels:
        grafana_dashboard: "1"
