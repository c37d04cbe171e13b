# Each case has a series that must fire, and most have one beside it that must not.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="executor-pool"}', values: 1x4 0x9 stale}
    alert_rule_test:
      - {alertname: PoolMonitorDown, eval_time: 8m, exp_alerts: []}
      - alertname: PoolMonitorDown
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical, job: executor-pool}
            exp_annotations: {summary: "Flower cannot be scraped, so no other alert can fire."}
      - alertname: PoolMonitorDown
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, job: executor-pool}
            exp_annotations: {summary: "Flower cannot be scraped, so no other alert can fire."}

  - interval: 1m
    input_series:
      - {series: 'executor_pool_redis_up', values: 1 0 1 0 0 0}
    alert_rule_test:
      - {alertname: PoolRedisDown, eval_time: 1m, exp_alerts: []}
      - alertname: PoolRedisDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "The ledger does not answer."}

  - interval: 1m
    input_series:
      - {series: 'executor_pool_redis_problem{check="eviction"}', values: 1x9}
      - {series: 'executor_pool_redis_problem{check="persistence"}', values: 0x9}
      - {series: 'executor_pool_redis_problem{check="memory"}', values: 1x9}
    alert_rule_test:
      - alertname: PoolRedisUnsafe
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, check: eviction}
            exp_annotations: {summary: "Redis can lose actions through its eviction settings."}

  - interval: 1m
    input_series:
      - {series: 'executor_pool_redis_memory_bytes', values: 60x9 75x9 10x19}
      - {series: 'executor_pool_redis_memory_limit_bytes', values: 100x39}
      - {series: 'executor_pool_open_actions', values: 10x29 90x9}
      - {series: 'executor_pool_open_actions_limit', values: 100x39}
    alert_rule_test:
      - {alertname: PoolNearlyFull, eval_time: 9m, exp_alerts: []}
      - alertname: PoolNearlyFull
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "The pool will soon refuse submits."}
      - {alertname: PoolNearlyFull, eval_time: 29m, exp_alerts: []}
      - alertname: PoolNearlyFull
        eval_time: 36m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "The pool will soon refuse submits."}

  - interval: 1m
    input_series:
      - {series: 'executor_pool_tool_served{tool="waiting"}', values: 0x9}
      - {series: 'executor_pool_actions{tool="waiting",status="queued"}', values: 3x9}
      - {series: 'executor_pool_tool_paused{tool="waiting"}', values: 0x9}
      - {series: 'executor_pool_tool_served{tool="idle"}', values: 0x9}
      - {series: 'executor_pool_actions{tool="idle",status="queued"}', values: 0x9}
      - {series: 'executor_pool_tool_paused{tool="idle"}', values: 0x9}
      - {series: 'executor_pool_tool_served{tool="paused"}', values: 0x9}
      - {series: 'executor_pool_actions{tool="paused",status="queued"}', values: 3x9}
      - {series: 'executor_pool_tool_paused{tool="paused"}', values: 1x9}
    alert_rule_test:
      - {alertname: PoolToolUnserved, eval_time: 4m, exp_alerts: []}
      - alertname: PoolToolUnserved
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, tool: waiting}
            exp_annotations: {summary: "Calls of waiting wait, and no worker serves it."}

  - interval: 1m
    input_series:
      - {series: 'executor_pool_demand_slots{queue="busy"}', values: 500x15}
      - {series: 'executor_pool_slots{queue="busy"}', values: 64x15}
      - {series: 'executor_pool_demand_slots{queue="limited"}', values: 10x15}
      - {series: 'executor_pool_slots{queue="limited"}', values: 64x15}
    alert_rule_test:
      - {alertname: PoolShortOfWorkers, eval_time: 9m, exp_alerts: []}
      - alertname: PoolShortOfWorkers
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, queue: busy}
            exp_annotations: {summary: "The queue busy has work for more than twice its slots."}

  - interval: 1m
    input_series:
      - {series: 'executor_pool_actions{tool="slow",status="queued"}', values: 5000x30}
      - {series: 'executor_pool_attempt_seconds_count{tool="slow"}', values: 0+60x30}
      - {series: 'executor_pool_tool_paused{tool="slow"}', values: 0x30}
      - {series: 'executor_pool_tool_served{tool="slow"}', values: 1x30}
      - {series: 'executor_pool_actions{tool="fast",status="queued"}', values: 5000x30}
      - {series: 'executor_pool_attempt_seconds_count{tool="fast"}', values: 0+6000x30}
      - {series: 'executor_pool_tool_paused{tool="fast"}', values: 0x30}
      - {series: 'executor_pool_tool_served{tool="fast"}', values: 1x30}
      - {series: 'executor_pool_actions{tool="paused",status="queued"}', values: 5000x30}
      - {series: 'executor_pool_attempt_seconds_count{tool="paused"}', values: 0x30}
      - {series: 'executor_pool_tool_paused{tool="paused"}', values: 1x30}
      - {series: 'executor_pool_tool_served{tool="paused"}', values: 1x30}
    alert_rule_test:
      - {alertname: PoolBacklogSlow, eval_time: 10m, exp_alerts: []}
      - alertname: PoolBacklogSlow
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, tool: slow, status: queued}
            exp_annotations: {summary: "At its present pace, the backlog of slow takes over 30 minutes."}

  - interval: 1m
    input_series:
      - {series: 'executor_pool_tool_paused{tool="mail"}', values: 1x70}
      - {series: 'executor_pool_actions{tool="mail",status="queued"}', values: 2x70}
      - {series: 'executor_pool_tool_paused{tool="idle"}', values: 1x70}
      - {series: 'executor_pool_actions{tool="idle",status="queued"}', values: 0x70}
    alert_rule_test:
      - {alertname: PoolToolLeftPaused, eval_time: 50m, exp_alerts: []}
      - alertname: PoolToolLeftPaused
        eval_time: 61m
        exp_alerts:
          - exp_labels: {severity: warning, tool: mail}
            exp_annotations: {summary: "Calls of mail have waited on a pause for an hour."}

  - interval: 1m
    input_series:
      - {series: 'executor_pool_breaker_open{tool="search"}', values: 1x9}
      - {series: 'executor_pool_actions{tool="search",status="queued"}', values: 2x9}
      - {series: 'executor_pool_breaker_open{tool="idle"}', values: 1x9}
      - {series: 'executor_pool_actions{tool="idle",status="queued"}', values: 0x9}
    alert_rule_test:
      - {alertname: PoolBreakerOpen, eval_time: 4m, exp_alerts: []}
      - alertname: PoolBreakerOpen
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, tool: search}
            exp_annotations: {summary: "The breaker of search holds its calls back."}

  - interval: 1m
    input_series:
      - {series: 'executor_pool_actions_ended_total{tool="ill",status="failed"}', values: 0+5x30}
      - {series: 'executor_pool_actions_ended_total{tool="ill",status="succeeded"}', values: 0+10x30}
      - {series: 'executor_pool_actions_ended_total{tool="ill",status="rejected"}', values: 0+99x30}
      - {series: 'executor_pool_actions_ended_total{tool="well",status="failed"}', values: 0+5x30}
      - {series: 'executor_pool_actions_ended_total{tool="well",status="succeeded"}', values: 0+100x30}
      - {series: 'executor_pool_actions_ended_total{tool="rare",status="failed"}', values: 0+0.2x30}
    alert_rule_test:
      - {alertname: PoolToolFailing, eval_time: 5m, exp_alerts: []}
      - alertname: PoolToolFailing
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, tool: ill}
            exp_annotations: {summary: "Over 20% of the calls of ill fail."}

  - interval: 1m
    input_series:
      - {series: 'executor_pool_unsettled_actions{status="unknown"}', values: 2x15 0}
      - {series: 'executor_pool_unsettled_actions{status="failed"}', values: 9x16}
    alert_rule_test:
      - {alertname: PoolUnknownWrites, eval_time: 9m, exp_alerts: []}
      - alertname: PoolUnknownWrites
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, status: unknown}
            exp_annotations: {summary: "Writes that may or may not have taken effect: 2."}
      - {alertname: PoolUnknownWrites, eval_time: 16m, exp_alerts: []}

  - interval: 1m
    input_series:
      - {series: 'executor_pool_oldest_approval_seconds', values: 14000+60x15}
    alert_rule_test:
      - {alertname: PoolApprovalOverdue, eval_time: 5m, exp_alerts: []}
      - alertname: PoolApprovalOverdue
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "A call has awaited approval for over 4 hours."}

  - interval: 1m
    input_series:
      - {series: 'executor_pool_audit_up', values: 1x9 0x9 1x19}
      - {series: 'executor_pool_audit_behind_seconds', values: 1x29 300x9}
    alert_rule_test:
      - {alertname: PoolAuditBehind, eval_time: 9m, exp_alerts: []}
      - alertname: PoolAuditBehind
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "The audit is not keeping up with the journal."}
      - {alertname: PoolAuditBehind, eval_time: 29m, exp_alerts: []}
      - alertname: PoolAuditBehind
        eval_time: 36m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "The audit is not keeping up with the journal."}

  - interval: 1m
    input_series:
      - {series: 'executor_pool_audit_gaps', values: 1x9 2x400}
    alert_rule_test:
      - {alertname: PoolAuditGap, eval_time: 9m, exp_alerts: []}
      - alertname: PoolAuditGap
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "The audit has missed events."}
      - {alertname: PoolAuditGap, eval_time: 400m, exp_alerts: []}

  - interval: 1m
    input_series:
      - {series: 'executor_pool_redis_problem{check="replication"}', values: 0x9 1x19}
      - {series: 'executor_pool_redis_replicas', values: 1x9 0x19}
      - {series: 'executor_pool_redis_replicas_needed', values: 1x9 0x9 1x9}
    alert_rule_test:
      - {alertname: PoolUnprotected, eval_time: 12m, exp_alerts: []}
      - alertname: PoolUnprotected
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, check: replication}
            exp_annotations: {summary: "No replica confirms the pool's changes, so a failover may lose calls or repeat writes."}
      - {alertname: PoolLacksReplicas, eval_time: 16m, exp_alerts: []}
      - {alertname: PoolUnprotected, eval_time: 28m, exp_alerts: []}
      - alertname: PoolLacksReplicas
        eval_time: 22m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "Redis has fewer replicas than the pool waits for, so no write starts."}

  - interval: 1m
    input_series:
      - {series: 'executor_pool_lost_slots', values: 0x9 1x14 0x14 40 0x19}
      - {series: 'executor_pool_failing_workers', values: 0x39 1 0x19}
    alert_rule_test:
      - {alertname: PoolSlotsLost, eval_time: 15m, exp_alerts: []}
      - alertname: PoolSlotsLost
        eval_time: 22m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "Tools that do not stop are taking up workers' slots."}
      - {alertname: PoolSlotsLost, eval_time: 30m, exp_alerts: []}
      - alertname: PoolSlotsLost
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "Tools that do not stop are taking up workers' slots."}
      - {alertname: PoolSlotsLost, eval_time: 55m, exp_alerts: []}
