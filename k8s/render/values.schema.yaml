# The chart's values. Rendering adds the gateway's own schema under `config`.
$schema: https://json-schema.org/draft/2020-12/schema
type: object
additionalProperties: false
properties:
  global: &map {type: object}  # Helm gives it to a subchart
  enabled: &switch {type: boolean}  # a parent chart's condition
  image:
    type: object
    additionalProperties: false
    properties:
      repository: &text {type: string, minLength: 1}
      tag: &optional {type: string}
      pullPolicy: {enum: [Always, IfNotPresent, Never]}
  services: &services
    type: array
    uniqueItems: true
    items: &name {type: string, pattern: "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$", maxLength: 63}
  prefillServices: *services
  huggingfaceSecret: *text
  gateway:
    type: object
    additionalProperties: false
    properties:
      secret: *optional
      service:
        type: object
        additionalProperties: false
        properties:
          type: {enum: [ClusterIP, NodePort, LoadBalancer]}
          annotations: &strings {type: object, additionalProperties: {type: string}}
      <<: &workload
        replicas: {type: integer, minimum: 0}
        resources:
          type: object
          additionalProperties: false
          properties:
            requests: *map
            limits: *map
            claims: &maps {type: array, items: *map}
        autoscaling:
          type: object
          additionalProperties: false
          properties:
            maxReplicas: {type: integer, minimum: 1}
            metrics: *maps
        env: *maps
        volumes: *maps
        volumeMounts: *maps
        podLabels: *strings
        podAnnotations: *strings
        podSpec: &podSpec
          type: object
          additionalProperties: false
          properties:
            affinity: *map
            dnsConfig: *map
            hostAliases: *maps
            imagePullSecrets: *maps
            initContainers: *maps
            nodeSelector: *strings
            priorityClassName: *text
            resourceClaims: *maps
            runtimeClassName: *text
            schedulerName: *text
            securityContext: *map
            tolerations: *maps
            topologySpreadConstraints: *maps
  workers: &workers
    type: object
    additionalProperties: false
    properties: &worker
      <<: *workload
      image: *text
      toolParser: *optional
      args: {type: array, items: {type: string}}
      drainSeconds: {type: integer, minimum: 0}
      storage: &storage
        type: object
        additionalProperties: false
        properties:
          size: {type: string, pattern: "^[0-9.]+[KMGT]i?$"}
          className: *text
  models:
    type: array
    items:
      type: [string, object]
      minLength: 1
      additionalProperties: false
      required: [model]
      properties:
        <<: *worker
        model: *text
        name: {<<: *name, maxLength: 44}
        prefill: *workers
  httpRoute:
    type: object
    additionalProperties: false
    properties:
      enabled: *switch
      parentRefs: {type: array, items: {type: object, required: [name]}}
      hostnames: {type: array, items: *text}
      timeout: {type: string, pattern: "^([0-9]{1,5}(h|m|s|ms)){1,4}$"}
    if: &enabled {properties: {enabled: {const: true}}}
    then: {properties: {parentRefs: {minItems: 1}}}
  ingress:
    type: object
    additionalProperties: false
    properties:
      enabled: *switch
      className: *text
      host: *optional
      tlsSecret: *optional
      annotations: *strings
    if: *enabled
    then: {properties: {host: *text}}
  monitoring:
    type: object
    additionalProperties: false
    properties:
      enabled: *switch
      namespace: *name
      labels: *strings
      endpoint: *map
  autoscaling:
    type: object
    additionalProperties: false
    properties:
      enabled: *switch
  sharedState:
    type: object
    additionalProperties: false
    properties:
      enabled: *switch
  valkey:
    type: object
    additionalProperties: false
    properties:
      enabled: *switch
      secret: *optional
      name: *optional
      image: *text
      storage: *storage
      podSpec: *podSpec
