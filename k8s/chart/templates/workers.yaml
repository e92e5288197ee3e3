{{- range include "warmgate.pools" . | fromJsonArray }}
---
# A StatefulSet gives each worker a model cache of its own, and rolls without a spare GPU.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "warmgate.metadata" (list $ .name) | nindent 2 }}
spec:
  {{- include "warmgate.replicas" (list $ "StatefulSet" .name .replicas) | nindent 2 }}
  serviceName: {{ .name }}
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "warmgate.selector" .name | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "warmgate.selector" .name | nindent 8 }}
        {{- with .podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      {{- with .podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      automountServiceAccountToken: false
      # A Service named vllm would set VLLM_PORT, which vLLM reads as a setting of its own.
      enableServiceLinks: false
      # More than the preStop pause and --shutdown-timeout together.
      terminationGracePeriodSeconds: {{ int .drainSeconds | add 30 }}
      {{- with .podSpec }}{{ toYaml . | nindent 6 }}{{ end }}
      containers:
        - name: vllm
          image: {{ .image }}
          command: [vllm, serve]
          args:
            {{- include "warmgate.workerArgs" . | nindent 12 }}
          env:
            - name: HOME
              value: /home/vllm
            {{- include "warmgate.huggingfaceToken" $ | nindent 12 }}
            {{- if .role }}
            - name: VLLM_NIXL_SIDE_CHANNEL_HOST
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            {{- end }}
            {{- with .env }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - {name: http, containerPort: 8000}
            - {name: kv-events, containerPort: 5557}
            - {name: kv-replay, containerPort: 5657}
          startupProbe:
            httpGet: {path: /health, port: http}
            failureThreshold: 180  # 30 minutes, for the first download
          livenessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            preStop:
              # Keeps serving until the gateways have seen the endpoint go.
              sleep: {seconds: 10}
          resources:
            {{- toYaml .resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: cache, mountPath: /home/vllm/.cache}
            - {name: shm, mountPath: /dev/shm}
            {{- with .volumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - name: shm
          emptyDir: {medium: Memory, sizeLimit: 8Gi}
        {{- with .volumes }}{{ toYaml . | nindent 8 }}{{ end }}
  volumeClaimTemplates:
    - metadata:
        name: cache
      spec:
        {{- include "warmgate.claim" .storage | nindent 8 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "warmgate.metadata" (list $ .name) | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "warmgate.selector" .name | nindent 4 }}
  ports:
    - {name: http, port: 8000, targetPort: http}
---
{{ include "warmgate.disruptionBudget" (list $ .name) }}
{{- end }}
