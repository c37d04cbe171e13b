apiVersion: apps/v1
kind: Deployment
metadata:
  name: recorder
spec:
  replicas: 1
  selector:
    matchLabels: {app: executor-pool-recorder}
  template:
    metadata:
      labels: {app: executor-pool-recorder}
    spec:
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      volumes:
        - {name: tmp, emptyDir: {}}
      containers:
        - name: recorder
          image: executor-pool
          command: [executor-pool, recorder]
          env:
            - {name: EXECUTOR_POOL_LOG_FORMAT, value: json}
            - name: EXECUTOR_POOL_REDIS_URL
              valueFrom:
                secretKeyRef: {name: executor-pool, key: EXECUTOR_POOL_REDIS_URL}
            - name: EXECUTOR_POOL_DATABASE_URL
              valueFrom:
                secretKeyRef: {name: executor-pool, key: EXECUTOR_POOL_DATABASE_URL}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 1Gi}
          # No liveness probe: the recorder rides out outages of Redis and its database by itself.
          readinessProbe:
            exec:
              command: [executor-pool, recorder, --check]
            initialDelaySeconds: 5
            periodSeconds: 30
            timeoutSeconds: 10
