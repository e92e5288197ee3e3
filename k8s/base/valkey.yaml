# Written from k8s/chart by `python k8s/render`.
# Summaries quote conversations, and whoever can write here can cordon workers.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: "valkey"
  labels:
    app.kubernetes.io/part-of: warmgate
    app.kubernetes.io/instance: "warmgate"
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: "valkey"
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: "warmgate"
      ports:
        - port: 6379
---
apiVersion: v1
kind: Service
metadata:
  name: "valkey"
  labels:
    app.kubernetes.io/part-of: warmgate
    app.kubernetes.io/instance: "warmgate"
spec:
  selector:
    app.kubernetes.io/name: "valkey"
  ports:
    - {name: valkey, port: 6379}
---
# One server is enough: while it is away, the gateways go on serving.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: "valkey"
  labels:
    app.kubernetes.io/part-of: warmgate
    app.kubernetes.io/instance: "warmgate"
spec:
  replicas: 1
  serviceName: valkey
  selector:
    matchLabels:
      app.kubernetes.io/name: "valkey"
  template:
    metadata:
      labels:
        app.kubernetes.io/name: "valkey"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        fsGroup: 999
        runAsGroup: 999
        runAsNonRoot: true
        runAsUser: 999
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: valkey
          image: valkey/valkey:8.1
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
                secretKeyRef: {name: "valkey", key: password}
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
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 4Gi}
