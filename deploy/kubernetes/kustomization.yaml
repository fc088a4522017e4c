# kubectl apply -k deploy/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespaces.yaml
  - rbac.yaml
  - worker.yaml
images:
  # Where you pushed the image that deploy/Dockerfile builds.
  - {name: backout, newName: registry.example.com/backout, newTag: 0.1.0}
