# The optional components. Copy this folder to start an overlay of your own.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: warmgate
resources:
  - ../base
components:
  - ../components/summaries
  - ../components/monitoring
  - ../components/autoscaling
  # Anyone who reaches the Ingress can generate, so add tenants to the config first.
  # - ../components/ingress
images:
  - name: warmgate
    newName: registry.example.com/warmgate
