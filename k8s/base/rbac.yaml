# Written from k8s/chart by `python k8s/render`.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "warmgate"
  labels:
    app.kubernetes.io/part-of: warmgate
    app.kubernetes.io/instance: "warmgate"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "warmgate"
  labels:
    app.kubernetes.io/part-of: warmgate
    app.kubernetes.io/instance: "warmgate"
rules:
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: "warmgate"
  labels:
    app.kubernetes.io/part-of: warmgate
    app.kubernetes.io/instance: "warmgate"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: warmgate
subjects:
  - kind: ServiceAccount
    name: warmgate
