apiVersion: v1
kind: Namespace
metadata:
  name: backout
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
# Where tasks may change things. Whoever may create a workload in a namespace can use every secret
# and service account there, so the workers do not share it.
apiVersion: v1
kind: Namespace
metadata:
  name: backout-apps
  labels:
    pod-security.kubernetes.io/enforce: baseline
