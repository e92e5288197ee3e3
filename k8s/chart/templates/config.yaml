apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "warmgate.metadata" (list . .Release.Name) | nindent 2 }}
data:
  warmgate.yaml: |
    {{- include "warmgate.config" . | nindent 4 }}
