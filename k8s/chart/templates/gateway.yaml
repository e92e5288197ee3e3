{{- $name := .Release.Name }}
{{- $gateway := .Values.gateway }}
{{- $drain := addf .Values.config.drain_delay_seconds (dig "timeouts" "drain_seconds" 120 .Values.config) -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "warmgate.metadata" (list . $name) | nindent 2 }}
spec:
  {{- include "warmgate.replicas" (list . "Deployment" $name $gateway.replicas) | nindent 2 }}
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  selector:
    matchLabels:
      {{- include "warmgate.selector" $name | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "warmgate.selector" $name | nindent 8 }}
        {{- with $gateway.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      annotations:
        checksum/restart: {{ include "warmgate.restartChecksum" . | quote }}
        {{- with $gateway.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      serviceAccountName: {{ $name }}
      enableServiceLinks: false
      # More than drain_delay_seconds and timeouts.drain_seconds together.
      terminationGracePeriodSeconds: {{ ceil $drain | int | add 20 }}
      {{- with $gateway.podSpec }}{{ toYaml . | nindent 6 }}{{ end }}
      {{- if not (hasKey $gateway.podSpec "topologySpreadConstraints") }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "warmgate.selector" $name | nindent 14 }}
      {{- end }}
      containers:
        - name: warmgate
          image: {{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
          {{- with .Values.image.pullPolicy }}
          imagePullPolicy: {{ . }}
          {{- end }}
          args: [serve, --config, /etc/warmgate/warmgate.yaml]
          env:
            {{- include "warmgate.huggingfaceToken" . | nindent 12 }}
            {{- if include "warmgate.runsValkey" . }}
            # Without the Secret, the reference stays as it is written, and the gateway serves alone.
            - name: VALKEY_SECRET
              valueFrom:
                secretKeyRef: {name: {{ include "warmgate.valkeySecret" . }}, key: password, optional: true}
            - {name: WARMGATE_VALKEY_PASSWORD, value: "$(VALKEY_SECRET)"}
            {{- end }}
            {{- with $gateway.env }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - {name: http, containerPort: {{ include "warmgate.port" . }}}
            - {name: admin, containerPort: {{ include "warmgate.adminPort" . }}}
          startupProbe:
            {{ include "warmgate.probe" (list . "/healthz") }}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            {{ include "warmgate.probe" (list . "/healthz") }}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            {{ include "warmgate.probe" (list . "/readyz") }}
            periodSeconds: 2
            timeoutSeconds: 2
          resources:
            {{- toYaml $gateway.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            # No subPath: a file mounted that way never sees an edit.
            - {name: config, mountPath: /etc/warmgate, readOnly: true}
            - {name: secrets, mountPath: /etc/warmgate-secrets, readOnly: true}
            - {name: scratch, mountPath: /home/warmgate, subPath: home}
            - {name: scratch, mountPath: /tmp, subPath: tmp}
            {{- with $gateway.volumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - name: config
          configMap: {name: {{ $name }}}
        - name: secrets
          secret: {secretName: {{ $gateway.secret | default $name | quote }}, optional: true}
        - name: scratch
          emptyDir: {sizeLimit: 2Gi}
        {{- with $gateway.volumes }}{{ toYaml . | nindent 8 }}{{ end }}
---
{{- $service := $gateway.service | default dict }}
{{- $type := $service.type | default "ClusterIP" }}
{{- if ne $type "ClusterIP" }}{{ include "warmgate.requireKeys" (list . "gateway.service.type") }}{{ end }}
apiVersion: v1
kind: Service
metadata:
  {{- include "warmgate.metadata" (list . $name) | nindent 2 }}
  {{- with $service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ $type }}
  selector:
    {{- include "warmgate.selector" $name | nindent 4 }}
  ports:
    - {name: http, port: 8080, targetPort: http}
---
{{ include "warmgate.disruptionBudget" (list . $name) }}
