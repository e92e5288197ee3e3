{{- if include "warmgate.runsValkey" . }}
{{- $name := include "warmgate.valkey" . }}
{{- if not .Values.valkey.secret }}
{{- $stored := lookup "v1" "Secret" .Release.Namespace $name }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "warmgate.metadata" (list . $name) | nindent 2 }}
data:
  password: {{ dig "data" "password" (randAlphaNum 40 | b64enc) $stored | quote }}
---
{{- end }}
# One server is enough: while it is away, the gateways go on serving.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "warmgate.metadata" (list . $name) | nindent 2 }}
spec:
  replicas: 1
  serviceName: {{ $name }}
  selector:
    matchLabels:
      {{- include "warmgate.selector" $name | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "warmgate.selector" $name | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      {{- with .Values.valkey.podSpec }}{{ toYaml . | nindent 6 }}{{ end }}
      containers:
        - name: valkey
          image: {{ .Values.valkey.image }}
          command: [valkey-server]
          # Only keys that expire are evicted. Usage and cordons never expire.
          args: [
            --dir, /data,
            --appendonly, "yes",
            --maxmemory, 512mb,
            --maxmemory-policy, volatile-lru,
            --requirepass, "$(VALKEY_PASSWORD)",
          ]
          env:
            - name: VALKEY_PASSWORD
              valueFrom:
                secretKeyRef: {name: {{ include "warmgate.valkeySecret" . }}, key: password}
          ports:
            - {name: valkey, containerPort: 6379}
          readinessProbe:
            tcpSocket: {port: valkey}
          livenessProbe:
            tcpSocket: {port: valkey}
            failureThreshold: 6
          resources:
            requests: {cpu: 100m, memory: 640Mi}
            limits: {memory: 1280Mi}  # a rewrite of the log forks the process
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        {{- include "warmgate.claim" .Values.valkey.storage | nindent 8 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "warmgate.metadata" (list . $name) | nindent 2 }}
spec:
  selector:
    {{- include "warmgate.selector" $name | nindent 4 }}
  ports:
    - {name: valkey, port: 6379}
---
# Summaries quote conversations, and whoever can write here can cordon workers.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "warmgate.metadata" (list . $name) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "warmgate.selector" $name | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              {{- include "warmgate.selector" .Release.Name | nindent 14 }}
      ports:
        - port: 6379
{{- end }}
