# docs/operations.md says what to do for each alert. Test with: promtool test rules alerts.test.yml
groups:
  - name: executor-pool
    rules:
      - alert: PoolMonitorDown
        expr: up{job="executor-pool"} == 0 or absent(up{job="executor-pool"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Flower cannot be scraped, so no other alert can fire.

      - alert: PoolRedisDown
        expr: executor_pool_redis_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The ledger does not answer.

      - alert: PoolRedisUnsafe
        expr: executor_pool_redis_problem{check=~"eviction|persistence"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Redis can lose actions through its {{ $labels.check }} settings.

      # While Redis has too few replicas, PoolLacksReplicas fires in its place.
      - alert: PoolUnprotected
        expr: >-
          executor_pool_redis_problem{check="replication"} == 1
          unless ignoring (check) executor_pool_redis_replicas < executor_pool_redis_replicas_needed
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No replica confirms the pool's changes, so a failover may lose calls or repeat writes.

      - alert: PoolLacksReplicas
        expr: executor_pool_redis_replicas < executor_pool_redis_replicas_needed
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Redis has fewer replicas than the pool waits for, so no write starts.

      # A worker that has lost half its slots exits within seconds, so a single scrape counts.
      - alert: PoolSlotsLost
        expr: min_over_time(executor_pool_lost_slots[10m]) > 0 or max_over_time(executor_pool_failing_workers[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Tools that do not stop are taking up workers' slots.

      # Submits are refused from 80% of maxmemory, and at the limit of open actions.
      - alert: PoolNearlyFull
        expr: >-
          executor_pool_redis_memory_bytes / executor_pool_redis_memory_limit_bytes > 0.7
          or executor_pool_open_actions / executor_pool_open_actions_limit > 0.8
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The pool will soon refuse submits.

      # An idle pool may have no workers at all.
      - alert: PoolToolUnserved
        expr: >-
          executor_pool_tool_served == 0
          and ignoring (status) executor_pool_actions{status="queued"} > 0
          and executor_pool_tool_paused == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Calls of {{ $labels.tool }} wait, and no worker serves it.

      - alert: PoolShortOfWorkers
        expr: executor_pool_demand_slots > 2 * executor_pool_slots and executor_pool_slots > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The queue {{ $labels.queue }} has work for more than twice its slots.

      - alert: PoolBacklogSlow
        expr: >-
          executor_pool_actions{status="queued"} > 100
          and ignoring (status) (
            executor_pool_actions{status="queued"}
            > ignoring (status) 1800 * rate(executor_pool_attempt_seconds_count[10m])
          )
          and ignoring (status) executor_pool_tool_paused == 0
          and ignoring (status) executor_pool_tool_served == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: At its present pace, the backlog of {{ $labels.tool }} takes over 30 minutes.

      - alert: PoolToolLeftPaused
        expr: executor_pool_tool_paused == 1 and ignoring (status) executor_pool_actions{status="queued"} > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Calls of {{ $labels.tool }} have waited on a pause for an hour.

      # A breaker closes only on a success, so that of an idle tool may stay open.
      - alert: PoolBreakerOpen
        expr: executor_pool_breaker_open == 1 and ignoring (status) executor_pool_actions{status="queued"} > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The breaker of {{ $labels.tool }} holds its calls back.

      - alert: PoolToolFailing
        expr: >-
          sum without (status) (increase(executor_pool_actions_ended_total{status=~"failed|unknown"}[10m])) > 5
          and
          sum without (status) (rate(executor_pool_actions_ended_total{status=~"failed|unknown"}[10m]))
          / sum without (status) (rate(executor_pool_actions_ended_total{status=~"succeeded|failed|unknown"}[10m]))
          > 0.2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 20% of the calls of {{ $labels.tool }} fail.

      # The wait leaves time for a late outcome or a reconcile function.
      - alert: PoolUnknownWrites
        expr: executor_pool_unsettled_actions{status="unknown"} > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Writes that may or may not have taken effect: {{ $value }}."

      - alert: PoolApprovalOverdue
        expr: executor_pool_oldest_approval_seconds > 4 * 3600
        labels: {severity: warning}
        annotations:
          summary: A call has awaited approval for over 4 hours.

      - alert: PoolAuditBehind
        expr: executor_pool_audit_up == 0 or executor_pool_audit_behind_seconds > 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The audit is not keeping up with the journal.

      - alert: PoolAuditGap
        expr: executor_pool_audit_gaps > min_over_time(executor_pool_audit_gaps[6h])
        labels: {severity: warning}
        annotations:
          summary: The audit has missed events.
