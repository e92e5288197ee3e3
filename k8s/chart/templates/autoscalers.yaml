{{- if .Values.autoscaling.enabled -}}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "warmgate.metadata" (list . .Release.Name) | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ .Release.Name }}}
  minReplicas: {{ int .Values.gateway.replicas }}
  {{- toYaml .Values.gateway.autoscaling | nindent 2 }}
{{- range include "warmgate.pools" . | fromJsonArray }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "warmgate.metadata" (list $ .name) | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: StatefulSet, name: {{ .name }}}
  minReplicas: {{ int .replicas }}
  {{- toYaml .autoscaling | nindent 2 }}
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
{{- end }}
{{- end }}
