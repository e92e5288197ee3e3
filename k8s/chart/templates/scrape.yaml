{{- if .Values.monitoring.enabled }}
{{- $endpoint := dict "port" "admin" }}
{{- if .Values.config.tls }}{{ $_ := set $endpoint "scheme" "https" }}{{ end }}
{{- $endpoint = mergeOverwrite $endpoint .Values.monitoring.endpoint }}
{{- include "warmgate.scrape" (list . .Release.Name $endpoint (include "warmgate.adminPort" .)) }}
{{- /* The workers' autoscalers read vLLM's own metrics. */}}
{{- if .Values.autoscaling.enabled }}
{{- range include "warmgate.pools" . | fromJsonArray }}
---
{{ include "warmgate.scrape" (list $ .name (dict "port" "http" "interval" "15s") 8000) }}
{{- end }}
{{- end }}
{{- end }}
