apiVersion: v1
kind: ConfigMap
metadata: {name: backout, namespace: backout}
data:
  settings.toml: |
    [cluster]
    address = "temporal-frontend.temporal.svc:7233"
    namespace = "backout"

    [store]
    # The volume also holds the workspaces.
    quota_mb = 20000
    # Name your bucket, and its region or endpoint. Each pod gets a prefix of its own.
    url = "s3://YOUR-BUCKET/backout/{hostname}"
    region = "us-east-1"

    [audit]
    # The cluster as approvers reach it, for the commands that they paste from the web UI.
    # address = "temporal.example.com:7233"

    [history]
    # Steps' output stays out of history. Remote agents read it with the step query.
    output = false

    [approvers]
    # Until there is one, whoever can submit a task can also approve it.
    # captain = "ssh-ed25519 AAAA…"

    [worker]
    # Keep it below terminationGracePeriodSeconds.
    shutdown_seconds = 300
---
apiVersion: v1
kind: Service
metadata: {name: backout, namespace: backout}
spec:
  clusterIP: None
  # Metrics matter most when a worker is not ready.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: backout}
  ports:
    - {name: metrics, port: 9090}
---
# Each pod has its own home on its own volume, and a task queue named after it: backout-0, ...
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: backout, namespace: backout}
spec:
  serviceName: backout
  replicas: 1
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: backout}
  template:
    metadata:
      labels: {app.kubernetes.io/name: backout}
    spec:
      serviceAccountName: backout
      # A service called backout would otherwise add BACKOUT_ variables.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 330
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        # The default would open the home to the group, and change workspaces' modes, at each start.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: folders
          image: backout
          command: [sh, -ec]
          args:
            - |
              mkdir -p -m 700 home user work
              ln -sf /etc/backout/settings.toml home/settings.toml
          workingDir: /var/lib/backout
          volumeMounts:
            - {name: data, mountPath: /var/lib/backout}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      containers:
        - name: worker
          image: backout
          args:
            - --task-queue=$(POD_NAME)
            # This gives a shell in the pod to whoever can write to the Temporal namespace.
            - --accept-tasks=/var/lib/backout/work
          env:
            # A step could replace a file in the home, and with it the approvers.
            - {name: BACKOUT_SETTINGS, value: /etc/backout/settings.toml}
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
          envFrom:
            # TEMPORAL_API_KEY, or TEMPORAL_TLS_CLIENT_CERT_DATA and TEMPORAL_TLS_CLIENT_KEY_DATA.
            # It is required, so that no worker accepts tasks from an open cluster by default.
            - secretRef: {name: backout-temporal}
            # BACKOUT_STORE_KEY, BACKOUT_STORE_ACCESS_KEY_ID and BACKOUT_STORE_SECRET_ACCESS_KEY.
            - secretRef: {name: backout-store}
          ports:
            - {name: health, containerPort: 8080}
            - {name: metrics, containerPort: 9090}
          startupProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 20
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 15
            timeoutSeconds: 5
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {memory: 2Gi}
          volumeMounts:
            - {name: data, mountPath: /var/lib/backout}
            - {name: settings, mountPath: /etc/backout, readOnly: true}
            - {name: tmp, mountPath: /tmp}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      volumes:
        - {name: settings, configMap: {name: backout}}
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 40Gi}
