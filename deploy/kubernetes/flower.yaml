apiVersion: apps/v1
kind: Deployment
metadata:
  name: flower
spec:
  replicas: 1
  selector:
    matchLabels: {app: executor-pool-flower}
  template:
    metadata:
      labels: {app: executor-pool-flower}
    spec:
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      volumes:
        - {name: tmp, emptyDir: {}}
      containers:
        - name: flower
          image: executor-pool
          command: [executor-pool, flower, --host, 0.0.0.0, --port, "5555"]
          env:
            - {name: EXECUTOR_POOL_LOG_FORMAT, value: json}
            - name: EXECUTOR_POOL_REDIS_URL
              valueFrom:
                secretKeyRef: {name: executor-pool, key: EXECUTOR_POOL_REDIS_URL}
            - name: EXECUTOR_POOL_DATABASE_URL
              valueFrom:
                secretKeyRef: {name: executor-pool, key: EXECUTOR_POOL_DATABASE_URL}
            - name: FLOWER_BASIC_AUTH
              valueFrom:
                secretKeyRef: {name: executor-pool, key: FLOWER_BASIC_AUTH}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: 100m, memory: 384Mi}
            limits: {memory: 1Gi}
          ports:
            - {name: http, containerPort: 5555}
          readinessProbe:
            httpGet: {path: /healthcheck, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthcheck, port: http}
            initialDelaySeconds: 30
            periodSeconds: 20
            timeoutSeconds: 10
---
apiVersion: v1
kind: Service
metadata:
  name: flower
spec:
  selector: {app: executor-pool-flower}
  ports:
    - {name: http, port: 5555, targetPort: http}
