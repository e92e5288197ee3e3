{{- if .Values.monitoring.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "warmgate.metadata" (list . .Release.Name) | nindent 2 }}
    {{- with .Values.monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  {{- (.Files.Get "monitoring/alerts.yaml" | fromYaml).spec | toYaml | nindent 2 }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "warmgate.metadata" (list . (printf "%s-dashboard" .Release.Name)) | nindent 2 }}
    grafana_dashboard: "1"
data:
  warmgate.json: {{ .Files.Get "monitoring/dashboard.json" | toJson }}
{{- end }}
