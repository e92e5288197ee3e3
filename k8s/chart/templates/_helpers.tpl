{{/* An object's name and labels, from (list $ NAME). */}}
{{- define "warmgate.metadata" -}}
name: {{ index . 1 | quote }}
labels:
  app.kubernetes.io/part-of: warmgate
  app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
{{- end }}

{{/* The label that selects the pods of the workload with this name. */}}
{{- define "warmgate.selector" -}}
app.kubernetes.io/name: {{ quote . }}
{{- end }}

{{- define "warmgate.valkey" -}}
{{ .Values.valkey.name | default (printf "%s-valkey" .Release.Name) }}
{{- end }}

{{/* Not empty if the replicas share their state through the chart's Valkey. */}}
{{- define "warmgate.sharesState" -}}
{{- if and (dig "sharedState" "enabled" true .Values.AsMap) (not .Values.config.shared_state) }}true{{ end }}
{{- end }}

{{- define "warmgate.runsValkey" -}}
{{- if or (include "warmgate.sharesState" .) .Values.valkey.enabled }}true{{ end }}
{{- end }}

{{- define "warmgate.valkeySecret" -}}
{{ .Values.valkey.secret | default (include "warmgate.valkey" .) | quote }}
{{- end }}

{{/*
The worker pools as a JSON list, one for each model and role. A pool is `workers` with the model's
overrides, and has a `name`. In a split model it also has a `role`, and the other pool as its `peer`.
*/}}
{{- define "warmgate.pools" -}}
{{- $pools := list }}
{{- range .Values.models }}
  {{- $entry := kindIs "string" . | ternary (dict "model" .) . }}
  {{- $pool := mergeOverwrite (deepCopy $.Values.workers) (omit $entry "prefill" | deepCopy) }}
  {{- $slug := regexReplaceAll "[^a-z0-9]+" (printf "%s-%s" $.Release.Name (base $pool.model) | lower) "-" }}
  {{- /* A StatefulSet's name has at most 52 characters, and "-prefill" takes eight. */}}
  {{- $name := $pool.name | default (trunc 44 $slug | trimSuffix "-") }}
  {{- $pools = append $pools (set $pool "name" $name) }}
  {{- if hasKey $entry "prefill" }}
    {{- $prefill := dict "name" (printf "%s-prefill" $name) "role" "prefill" "peer" $name }}
    {{- $pools = append $pools (mergeOverwrite (deepCopy $pool) (deepCopy $entry.prefill) $prefill) }}
    {{- $_ := mergeOverwrite $pool (dict "role" "decode" "peer" $prefill.name) }}
  {{- end }}
{{- end }}
{{- $taken := list .Release.Name (include "warmgate.valkey" .) }}
{{- range $pools }}
  {{- if has .name $taken }}
    {{- fail (printf "models: the name %s is taken, so give %s a `name` of its own" .name .model) }}
  {{- end }}
  {{- $taken = append $taken .name }}
{{- end }}
{{- toJson $pools }}
{{- end }}

{{/* The gateway's config file: `config`, with the workers' Services and models, and Valkey. */}}
{{- define "warmgate.config" -}}
{{- $config := deepCopy .Values.config }}
{{- $given := dig "discovery" "kubernetes" dict $config | default dict }}
{{- $decode := concat .Values.services ($given.services | default list) }}
{{- $prefill := concat .Values.prefillServices ($given.prefill_services | default list) }}
{{- range include "warmgate.pools" . | fromJsonArray }}
  {{- if eq (.role | default "") "prefill" }}
    {{- $prefill = append $prefill .name }}
  {{- else }}
    {{- $decode = append $decode .name }}
    {{- /* A gateway forgets a model whose workers are long gone, and its alert ends, unless it is named. */}}
    {{- $flag := join " " .args | regexFind `--served[-_]model[-_]name[= ]\S+` }}
    {{- $served := regexReplaceAll `^[^= ]+.` $flag "" | default .model }}
    {{- if .replicas }}{{ $config = merge $config (dict "models" (dict $served dict)) }}{{ end }}
  {{- end }}
{{- end }}
{{- if and .Values.models $given.namespace (ne $given.namespace .Release.Namespace) }}
  {{- fail "config.discovery.kubernetes.namespace: the workers of `models` run in the release's namespace" }}
{{- end }}
{{- if $decode }}
  {{- $found := dict "services" $decode }}
  {{- if $prefill }}{{ $_ := set $found "prefill_services" $prefill }}{{ end }}
  {{- $config = mergeOverwrite $config (dict "discovery" (dict "kubernetes" $found)) }}
{{- else if or $given $prefill (not (or $config.workers (dig "discovery" "dns" list $config))) }}
  {{- fail "set `services` to the Services of your vLLM workers, or `models` to run workers" }}
{{- end }}
{{- $url := printf "valkey://%s:6379/0" (include "warmgate.valkey" .) }}
{{- $server := dict "url" $url "password" (dict "env" "WARMGATE_VALKEY_PASSWORD") }}
{{- if include "warmgate.sharesState" . }}{{ $_ := set $config "shared_state" $server }}{{ end }}
{{- if .Values.valkey.enabled }}
  {{- $config = mergeOverwrite (dict "context_budget" (dict "summaries" true)) $config }}
  {{- $store := $config.summary_store | default dict }}
  {{- if not (or $store.url $store.path) }}{{ $_ := set $config "summary_store" (merge $store $server) }}{{ end }}
{{- end }}
{{- toYaml $config }}
{{- end }}

{{- define "warmgate.port" }}{{ .Values.config.port | default 8080 | int }}{{ end }}
{{- define "warmgate.adminPort" }}{{ .Values.config.admin_port | default 8081 | int }}{{ end }}

{{/* A hash of what a running gateway cannot reload, as gateway/config/edits.py lists it. */}}
{{- define "warmgate.restartChecksum" -}}
{{- $config := include "warmgate.config" . | fromYaml }}
{{- $tls := $config.tls | default dict }}
{{- $fixed := pick $config "host" "port" "admin_port" "shared_state" "summary_store" }}
{{- $absent := list (empty $tls) (empty $tls.client_ca) (include "warmgate.listsTenants" . | empty) }}
{{- range list "tenant_header" "salt_secret" "admin_key" "worker_key" }}
  {{- $absent = append $absent (get $config . | empty) }}
{{- end }}
{{- list $fixed $absent | toJson | sha256sum }}
{{- end }}

{{/* Not empty if clients need a tenant's key. A list that has lost its last tenant still counts. */}}
{{- define "warmgate.listsTenants" -}}
{{- with .Values.config }}{{ if or .tenants (and .salt_secret (hasKey . "tenants")) }}true{{ end }}{{ end }}
{{- end }}

{{/* Refuses a route that anyone could use, from (list $ VALUE), unless the config allows that. */}}
{{- define "warmgate.requireKeys" -}}
{{- $config := (first .).Values.config }}
{{- $certificates := ($config.tls | default dict).client_ca }}
{{- if not (or (include "warmgate.listsTenants" (first .)) $config.tenant_header $config.worker_key $certificates $config.allow_anonymous) }}
  {{- fail (printf "%s: anyone who reaches it could generate, so set `config.tenants`, or `config.allow_anonymous: true` if that is meant" (last .)) }}
{{- end }}
{{- end }}

{{/* A probe of the gateway, from (list $ PATH). The kubelet has no client certificate. */}}
{{- define "warmgate.probe" -}}
{{- $tls := (first .).Values.config.tls | default dict }}
{{- if $tls.client_ca -}}
tcpSocket: {port: admin}
{{- else -}}
httpGet: {path: {{ index . 1 }}, port: admin{{ if $tls }}, scheme: HTTPS{{ end }}}
{{- end }}
{{- end }}

{{/* A pool's tool parser. Without one, vLLM refuses every request that lets the model choose a tool. */}}
{{- define "warmgate.toolParser" -}}
{{- $known := dict
  `^qwen/(qwen2\.5-[0-9.]+b-instruct|qwen3-[0-9]|qwq-32b)` "hermes"
  `^qwen/(qwen3-coder|qwen3\.5)-` "qwen3_coder"
  `^meta-llama/llama-3\.[123]-[0-9]+b-instruct` "llama3_json"
  `^openai/gpt-oss-` "openai"
}}
{{- $parser := .toolParser }}
{{- with join " " .args | regexFind `--tool[-_]call[-_]parser[= ]\S+` }}
  {{- $parser = regexReplaceAll `^[^= ]+.` . "" }}
{{- end }}
{{- range $pattern, $name := $known }}
  {{- if regexMatch $pattern (lower $.model) }}{{ $parser = $parser | default $name }}{{ end }}
{{- end }}
{{- required (printf "models: set `toolParser` for %s, to its --tool-call-parser in vLLM, or to `none` if it calls no tools" .model) $parser }}
{{- end }}

{{/* The flags of a pool's `vllm serve`, as a YAML list. */}}
{{- define "warmgate.workerArgs" -}}
{{- $flags := list
  "--scheduling-policy=priority"
  "--enable-prefix-caching"
  "--enable-prompt-tokens-details"
  `--kv-events-config={"enable_kv_cache_events": true, "endpoint": "tcp://*:5557", "replay_endpoint": "tcp://*:5657"}`
  (printf "--shutdown-timeout=%d" (int .drainSeconds))
  "--disable-access-log-for-endpoints=/health,/metrics,/v1/models"
}}
{{- $parser := include "warmgate.toolParser" . }}
{{- if ne $parser "none" }}
  {{- $flags = concat $flags (list "--enable-auto-tool-choice" (printf "--tool-call-parser=%s" $parser)) }}
{{- end }}
{{- with .role }}
  {{- $transfer := dict
    "prefill" (dict "kv_role" "kv_producer")
    "decode" (dict "kv_role" "kv_consumer" "kv_load_failure_policy" "recompute")
  }}
  {{- $flags = set (get $transfer .) "kv_connector" "NixlConnector" | toJson | printf "--kv-transfer-config=%s" | append $flags }}
{{- end }}
{{- $args := prepend .args .model }}
{{- range $flags }}
  {{- $name := splitList "=" . | first | trimPrefix "--" }}
  {{- if not (regexMatch (printf `(^| )--(no-)?%s([= ]|$)` $name) (join " " $.args | replace "_" "-")) }}
    {{- $args = append $args . }}
  {{- end }}
{{- end }}
{{- toYaml $args }}
{{- end }}

{{/*
A workload's `replicas`, from (list $ KIND NAME COUNT). Under an autoscaler it is the cluster's
present count, since an upgrade that removed the field would leave one pod.
*/}}
{{- define "warmgate.replicas" -}}
{{- if (first .).Values.autoscaling.enabled }}
  {{- with lookup "apps/v1" (index . 1) (first .).Release.Namespace (index . 2) -}}
replicas: {{ .spec.replicas }}
  {{- end }}
{{- else -}}
replicas: {{ last . | int }}
{{- end }}
{{- end }}

{{- define "warmgate.huggingfaceToken" -}}
- name: HF_TOKEN
  valueFrom:
    secretKeyRef: {name: {{ quote .Values.huggingfaceSecret }}, key: token, optional: true}
{{- end }}

{{/* The volume claim of a StatefulSet, from a `storage` value. */}}
{{- define "warmgate.claim" -}}
accessModes: [ReadWriteOnce]
{{- with .className }}
storageClassName: {{ quote . }}
{{- end }}
resources:
  requests: {storage: {{ .size }}}
{{- end }}

{{/* A PodDisruptionBudget, from (list $ NAME). */}}
{{- define "warmgate.disruptionBudget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "warmgate.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "warmgate.selector" (index . 1) | nindent 6 }}
{{- end }}

{{/* A PodMonitor and the policy that lets Prometheus in, from (list $ NAME ENDPOINT PORT). */}}
{{- define "warmgate.scrape" -}}
{{- $root := first . }}
{{- $name := index . 1 -}}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "warmgate.metadata" . | nindent 2 }}
    {{- with $root.Values.monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels:
      {{- include "warmgate.selector" $name | nindent 6 }}
  podMetricsEndpoints:
    {{- list (index . 2) | toYaml | nindent 4 }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "warmgate.metadata" (list $root (printf "%s-scrape" $name)) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "warmgate.selector" $name | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: {{ quote $root.Values.monitoring.namespace }}
          podSelector:
            matchLabels:
              app.kubernetes.io/name: prometheus
      ports:
        - port: {{ index . 3 }}
{{- end }}
