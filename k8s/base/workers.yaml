# Written from k8s/chart by `python k8s/render`.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: "vllm"
  labels:
    app.kubernetes.io/part-of: warmgate
    app.kubernetes.io/instance: "warmgate"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: "vllm"
---
apiVersion: v1
kind: Service
metadata:
  name: "vllm"
  labels:
    app.kubernetes.io/part-of: warmgate
    app.kubernetes.io/instance: "warmgate"
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: "vllm"
  ports:
    - {name: http, port: 8000, targetPort: http}
---
# A StatefulSet gives each worker a model cache of its own, and rolls without a spare GPU.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: "vllm"
  labels:
    app.kubernetes.io/part-of: warmgate
    app.kubernetes.io/instance: "warmgate"
spec:
  replicas: 2
  serviceName: vllm
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: "vllm"
  template:
    metadata:
      labels:
        app.kubernetes.io/name: "vllm"
    spec:
      automountServiceAccountToken: false
      # A Service named vllm would set VLLM_PORT, which vLLM reads as a setting of its own.
      enableServiceLinks: false
      # More than the preStop pause and --shutdown-timeout together.
      terminationGracePeriodSeconds: 330
      securityContext:
        fsGroup: 0
        fsGroupChangePolicy: OnRootMismatch
        runAsGroup: 0
        runAsNonRoot: true
        runAsUser: 2000
        seccompProfile:
          type: RuntimeDefault
      tolerations:
      - effect: NoSchedule
        key: nvidia.com/gpu
        operator: Exists
      containers:
        - name: vllm
          image: vllm/vllm-openai:v0.36.0
          command: [vllm, serve]
          args:
            - Qwen/Qwen3-8B
            - --max-model-len=32768
            - --reasoning-parser=qwen3
            - --scheduling-policy=priority
            - --enable-prefix-caching
            - --enable-prompt-tokens-details
            - '--kv-events-config={"enable_kv_cache_events": true, "endpoint": "tcp://*:5557",
              "replay_endpoint": "tcp://*:5657"}'
            - --shutdown-timeout=300
            - --disable-access-log-for-endpoints=/health,/metrics,/v1/models
            - --enable-auto-tool-choice
            - --tool-call-parser=hermes
          env:
            - name: HOME
              value: /home/vllm
            - name: HF_TOKEN
              valueFrom:
                secretKeyRef: {name: "huggingface", key: token, optional: true}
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
            limits:
              memory: 32Gi
              nvidia.com/gpu: 1
            requests:
              cpu: "4"
              memory: 24Gi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: cache, mountPath: /home/vllm/.cache}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - name: shm
          emptyDir: {medium: Memory, sizeLimit: 8Gi}
  volumeClaimTemplates:
    - metadata:
        name: cache
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 50Gi}
