apiVersion: v1
kind: ServiceAccount
metadata:
  name: warmgate
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: warmgate
rules:
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: warmgate
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: warmgate
subjects:
  - kind: ServiceAccount
    name: warmgate
