# Demand is the actions that run plus those that could start now. What waits on a limit, a backoff,
# a pause or an approval is left out, since more workers would not help it.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: worker
spec:
  scaleTargetRef:
    name: worker
  minReplicaCount: 0
  maxReplicaCount: 20
  pollingInterval: 5
  cooldownPeriod: 300
  fallback:  # while Flower does not answer, calls must still run; from no workers, that takes KEDA 2.19
    failureThreshold: 3
    replicas: 2
    behavior: currentReplicasIfHigher  # or it would cut a busy pool down to two
  triggers:
    - type: metrics-api
      metricType: AverageValue
      metadata:
        url: http://flower.executor-pool.svc:5555/pool/demand?queue=default
        valueLocation: demand
        targetValue: "48"  # three quarters of a worker's --concurrency
