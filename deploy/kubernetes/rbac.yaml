# The worker itself needs nothing from Kubernetes. These are the rights of the tasks that it runs,
# and of their undo. Copy the Role and its binding to each namespace that tasks may change.
apiVersion: v1
kind: ServiceAccount
metadata: {name: backout, namespace: backout}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: backout, namespace: backout-apps}
rules:
  # Undoing a create needs delete, and undoing a delete needs create. Helm also needs secrets.
  - apiGroups: [""]
    resources: [configmaps, services]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [apps]
    resources: [deployments, deployments/scale]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: ["", apps]
    resources: [pods, replicasets]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: backout, namespace: backout-apps}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: backout}
subjects:
  - {kind: ServiceAccount, name: backout, namespace: backout}
---
# The uid of kube-system tells one cluster from another.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: backout-cluster-identity}
rules:
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [kube-system]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: backout-cluster-identity}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: backout-cluster-identity}
subjects:
  - {kind: ServiceAccount, name: backout, namespace: backout}
