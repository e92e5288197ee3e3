# Every optional component. Copy this folder to start an overlay of your own.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: warmgate
resources:
  - ../base
components:
  - ../components/summaries
  - ../components/monitoring
  - ../components/autoscaling
  - ../components/ingress
images:
  - name: warmgate
    newName: registry.example.com/warmgate
