{{- $discovery := dig "discovery" "kubernetes" dict (include "warmgate.config" . | fromYaml) | default dict }}
{{- /* Releases of one name in several namespaces may follow the same Services. */}}
{{- $role := empty $discovery.namespace | ternary .Release.Name (printf "%s.%s" .Release.Name .Release.Namespace) -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "warmgate.metadata" (list . .Release.Name) | nindent 2 }}
{{- if $discovery }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "warmgate.metadata" (list . $role) | nindent 2 }}
  {{- with $discovery.namespace }}
  namespace: {{ quote . }}
  {{- end }}
rules:
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "warmgate.metadata" (list . $role) | nindent 2 }}
  {{- with $discovery.namespace }}
  namespace: {{ quote . }}
  {{- end }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ $role }}
subjects:
  - kind: ServiceAccount
    name: {{ .Release.Name }}
    {{- if $discovery.namespace }}
    namespace: {{ quote .Release.Namespace }}
    {{- end }}
{{- end }}
