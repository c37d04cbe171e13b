apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
spec:
  # No replicas here: the autoscaler sets them, and each apply would undo that.
  selector:
    matchLabels: {app: executor-pool-worker}
  template:
    metadata:
      labels: {app: executor-pool-worker}
    spec:
      terminationGracePeriodSeconds: 310  # the longest timeout of a write, 300 s by default, plus 10 s
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      volumes:
        - {name: tmp, emptyDir: {}}
      containers:
        - name: worker
          image: executor-pool
          command: [executor-pool, worker, "tools:registry", --concurrency, "64", --grace, "25"]
          env:
            - {name: EXECUTOR_POOL_LOG_FORMAT, value: json}
            # On an empty Redis, no call starts before the recorder is up.
            - {name: EXECUTOR_POOL_REQUIRE_AUDIT, value: "true"}
            - name: EXECUTOR_POOL_REDIS_URL
              valueFrom:
                secretKeyRef: {name: executor-pool, key: EXECUTOR_POOL_REDIS_URL}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {memory: 1Gi}
          startupProbe:
            exec:
              command: [executor-pool, health]
            periodSeconds: 5
            timeoutSeconds: 10
            failureThreshold: 24
          livenessProbe:
            exec:
              # A restart does not mend Redis, and would lose the outcomes that the worker holds for it.
              command: [executor-pool, health, --allow-outage]
            periodSeconds: 30
            timeoutSeconds: 20
            failureThreshold: 3
