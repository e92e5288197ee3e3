# Anyone may reach the gateway's public port. Its admin port stays closed.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "warmgate.metadata" (list . .Release.Name) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "warmgate.selector" .Release.Name | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - port: {{ include "warmgate.port" . }}
{{- range include "warmgate.pools" . | fromJsonArray }}
{{- /* Each data-parallel rank publishes its events on the next port. */}}
{{- $ranks := join " " .args | regexFind `(--data-parallel-size|-dp)[= ]\d+` | regexFind `\d+` | default 1 | int }}
---
# A vLLM key leaves some routes open, and KV events carry prompt tokens.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "warmgate.metadata" (list $ .name) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "warmgate.selector" .name | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              {{- include "warmgate.selector" $.Release.Name | nindent 14 }}
      ports:
        - port: 8000
        {{- range until $ranks }}
        - port: {{ add 5557 . }}
        - port: {{ add 5657 . }}
        {{- end }}
    {{- with .peer }}
    # NIXL chooses the ports of a transfer as it runs.
    - from:
        - podSelector:
            matchLabels:
              {{- include "warmgate.selector" . | nindent 14 }}
    {{- end }}
{{- end }}
