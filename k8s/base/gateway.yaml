# Written from k8s/chart by `python k8s/render`.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: "warmgate"
  labels:
    app.kubernetes.io/part-of: warmgate
    app.kubernetes.io/instance: "warmgate"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: "warmgate"
---
apiVersion: v1
kind: Service
metadata:
  name: "warmgate"
  labels:
    app.kubernetes.io/part-of: warmgate
    app.kubernetes.io/instance: "warmgate"
spec:
  type: ClusterIP
  selector:
    app.kubernetes.io/name: "warmgate"
  ports:
    - {name: http, port: 8080, targetPort: http}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: "warmgate"
  labels:
    app.kubernetes.io/part-of: warmgate
    app.kubernetes.io/instance: "warmgate"
spec:
  replicas: 2
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  selector:
    matchLabels:
      app.kubernetes.io/name: "warmgate"
  template:
    metadata:
      labels:
        app.kubernetes.io/name: "warmgate"
    spec:
      serviceAccountName: warmgate
      enableServiceLinks: false
      # More than drain_delay_seconds and timeouts.drain_seconds together.
      terminationGracePeriodSeconds: 330
      securityContext:
        fsGroup: 10001
        runAsGroup: 10001
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: "warmgate"
      containers:
        - name: warmgate
          image: warmgate:0.1.0
          args: [serve, --config, /etc/warmgate/warmgate.yaml]
          env:
            - name: HF_TOKEN
              valueFrom:
                secretKeyRef: {name: "huggingface", key: token, optional: true}
            # Without the Secret, the reference stays as it is written, and the gateway serves alone.
            - name: VALKEY_SECRET
              valueFrom:
                secretKeyRef: {name: "valkey", key: password, optional: true}
            - {name: WARMGATE_VALKEY_PASSWORD, value: "$(VALKEY_SECRET)"}
          ports:
            - {name: http, containerPort: 8080}
            - {name: admin, containerPort: 8081}
          startupProbe:
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
            timeoutSeconds: 2
          resources:
            limits:
              memory: 2Gi
            requests:
              cpu: "1"
              memory: 1Gi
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
      volumes:
        - name: config
          configMap: {name: warmgate}
        - name: secrets
          secret: {secretName: "warmgate", optional: true}
        - name: scratch
          emptyDir: {sizeLimit: 2Gi}
