{{- with .Values.httpRoute }}
{{- if .enabled -}}
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  {{- include "warmgate.metadata" (list $ $.Release.Name) | nindent 2 }}
spec:
  parentRefs:
    {{- toYaml .parentRefs | nindent 4 }}
  {{- with .hostnames }}
  hostnames:
    {{- toYaml . | nindent 4 }}
  {{- end }}
  rules:
    - matches:
        - path: {type: PathPrefix, value: /}
      backendRefs:
        - {name: {{ $.Release.Name }}, port: 8080}
      timeouts:
        request: {{ .timeout }}
        backendRequest: {{ .timeout }}
{{- end }}
{{- end }}
{{- if .Values.httpRoute.enabled }}{{ include "warmgate.requireKeys" (list . "httpRoute") }}{{ end }}
