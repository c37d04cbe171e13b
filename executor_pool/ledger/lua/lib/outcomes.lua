--@include lifecycle
--@include gates
--@include health
-- What follows from the way an attempt ended: the `effect` table.
--
-- An outcome is {kind, error, output, shown_output, report, delay, cool, limit, usage, cost, memory}.
--   returned   the tool returned            refused    it raised ToolError
--   retry      RetryLater or `retry_on`     bad_output it returned what cannot be kept
--   crashed    any other exception          timeout, cancelled, lost, shutdown: it was cut short
--   invalid    the tool's model refused the arguments
--   unstarted  the claim went stale, and the tool was never called

local outcomes = {}
do
  local MOST_LOSSES = 4
  local RECONCILE_AFTER = 2 * SECOND  -- lets a request that was cut off reach the provider first
  local BUCKETS = {5, 25, 100, 250, 1000, 2500, 10000, 60000}
  local VERDICTS = {returned = 'well', refused = 'well', bad_output = 'well', crashed = 'ill', timeout = 'ill'}
  local DOUBTFUL = {crashed = true, timeout = true, cancelled = true, lost = true, shutdown = true}

  local function requeue(action, outcome, event, delay)
    lifecycle.set_status(action, 'queued')
    action.retry_at, action.lease, action.error = delay and delay > 0 and now + delay or nil, nil, outcome.error
    lifecycle.enqueue(action)
    local state = outcome.report and actions.save(action, 'report', outcome.report) or actions.save(action)
    journal.add(event, action, state)
    journal.attach('report', outcome.report)
  end

  -- A change that may have happened must not be made again through another provider.
  function outcomes.can_fall_back(action)
    return action.fallback and not action.doubt and catalog.rules(action.fallback.tool)
  end

  function outcomes.fall_back(action, outcome)
    local fallback = action.fallback
    lanes.remove(action)
    lifecycle.set_status(action, 'queued', fallback.tool)
    action.uses, action.lane, action.revision = fallback.uses, fallback.lane, fallback.revision
    action.fallback, action.earlier_attempts = nil, action.attempts
    requeue(action, outcome, 'fell_back')
  end

  local function retry_or_fail(action, outcome)
    local left = (catalog.rules(lanes.tool_of(action)) or {max_attempts = 0}).max_attempts
      - (action.attempts - (action.earlier_attempts or 0))
    if outcome.kind == 'lost' then
      -- One loss is usually the machine's fault, and rerunning a whole worker's calls one by one
      -- would be slow. After a second, or before a last attempt, the call runs apart.
      action.losses = (action.losses or 0) + 1
      action.suspect = action.losses > 1 or left == 1 or nil
      if action.losses >= MOST_LOSSES then left = 0 end
    end
    if left > 0 then
      journal.count(lanes.tool_of(action), 'retries', 1)
      requeue(action, outcome, 'retrying', outcome.delay)
    elseif outcomes.can_fall_back(action) then
      outcomes.fall_back(action, outcome)
    else
      lifecycle.finish(action, 'failed', outcome)
    end
  end

  local function never_started(action, outcome)
    gates.correct(action, function() return 0 end)
    action.attempts = action.attempts - 1
    local tool = lanes.tool_of(action)
    if action.attempts == 0 and not action.interrupted then
      journal.count(tool, 'wait_ms', action.submitted_at - action.first_started_at)
      action.first_started_at, action.started_at = nil, nil
    end
    if action.cancel then
      lifecycle.finish(action, 'cancelled', {error = lifecycle.cancellation(action)})
    elseif outcome.kind == 'unstarted' then
      requeue(action, {error = action.error}, 'handed_back')
    elseif outcome.revision ~= action.revision and catalog.is_served(tool, action.revision) then
      -- Mid-deploy: a worker with the schema that the call was checked against is up.
      requeue(action, {}, 'handed_back', 250)
    else
      lifecycle.refuse(action, outcome.error)
    end
  end

  local function charge(action, outcome, ms)
    local extra = 0
    if outcome.cost then  -- what the tool reports replaces what it declared
      extra = outcome.cost - (action.cost_reported and 0 or action.cost or 0)
      action.cost, action.cost_reported = (action.cost or 0) + extra, true
    end
    budgets.charge(action, 0, extra, ms)
  end

  local function account(action, outcome)
    local tool, ms = lanes.tool_of(action), now - action.started_at
    charge(action, outcome, ms)
    if outcome.usage then gates.correct(action, function(limit) return outcome.usage[limit] end) end
    if outcome.cool then gates.cool(action, outcome.cool, outcome.limit) end
    journal.count(tool, 'attempts', 1)
    journal.count(tool, 'run_ms', ms)
    for _, bucket in ipairs(BUCKETS) do
      if ms <= bucket then return journal.count(tool, 'ms_' .. whole(bucket), 1) end
    end
  end

  local function remember(action, outcome)
    if not (outcome.memory and action.run and runs.get(action.run)) then return end
    local key = prefix .. 'run-memory:' .. action.run
    for name, json in pairs(outcome.memory) do
      if json == '' then call('HDEL', key, name) else call('HSET', key, name, json) end
    end
  end

  local function settle_original(action, outcome)
    local original = actions.load(action.reconciles)
    if not original or original.status ~= 'unknown' then return end
    lifecycle.amend(original, action.status, {error = outcome.error, output = outcome.output,
      shown_output = outcome.shown_output}, {by = 'reconcile', at = now})
  end

  local function decide(action, outcome)
    local kind, is_write = outcome.kind, action.effect == 'write'
    if is_write and DOUBTFUL[kind] then
      outcome.error.message = outcome.error.message .. ' It may or may not have taken effect. Do not repeat the call.'
      return lifecycle.finish(action, 'unknown', outcome)
    end
    if action.cancel and (not is_write or kind == 'retry') then
      return lifecycle.finish(action, 'cancelled', {error = lifecycle.cancellation(action), report = outcome.report})
    end
    if kind == 'returned' or (kind == 'bad_output' and is_write) then
      remember(action, outcome)
      outcome.error = nil
      lifecycle.finish(action, 'succeeded', outcome)
    else
      outcome.output, outcome.shown_output = nil, nil
      action.doubt = action.doubt or (DOUBTFUL[kind] and action.effect ~= 'read') or nil
      if kind == 'shutdown' then
        action.attempts, action.interrupted = action.attempts - 1, true
        return requeue(action, outcome, 'handed_back')
      end
      if kind ~= 'refused' and kind ~= 'bad_output' then return retry_or_fail(action, outcome) end
      lifecycle.finish(action, 'failed', outcome)
    end
    if action.reconciles and kind ~= 'bad_output' then settle_original(action, outcome) end
  end

  -- Applies the outcome of the attempt that holds the action's lease.
  function outcomes.apply(action, outcome)
    if action.cancel then call('HDEL', prefix .. 'stops', action.id) end
    local pushed_back = outcome.cool or outcome.alone
    health.record(lanes.tool_of(action), action,
      VERDICTS[outcome.kind] or (outcome.kind == 'retry' and not pushed_back and 'ill' or nil))
    if outcome.kind == 'unstarted' or outcome.kind == 'invalid' then return never_started(action, outcome) end
    account(action, outcome)
    action.logged, action.start_by = nil, nil
    decide(action, outcome)
  end

  -- The attempt of an `unknown` write has reported after all.
  function outcomes.apply_late(action, outcome)
    if DOUBTFUL[outcome.kind] then return end
    if outcome.cost then charge(action, outcome, 0) end
    local took_effect = outcome.kind == 'returned' or outcome.kind == 'bad_output'
    if took_effect then
      remember(action, outcome)
      outcome.error = nil
    else
      outcome.error = outcome.error or {code = 'worker_lost', message = 'The worker stalled before it started the call, so it did not run.'}
    end
    lifecycle.amend(action, took_effect and 'succeeded' or 'failed', outcome, {by = 'late outcome', at = now})
  end

  local function reconcile(action)
    local tool = (catalog.rules(lanes.tool_of(action)) or {}).reconcile
    if not (tool and catalog.rules(tool)) or action.replayed_by then return end
    local input = call('HMGET', actions.key(action.id), 'input', 'shown_input')
    lifecycle.create({id = action.id .. '-r', tool = tool, planner = action.planner, tenant = action.tenant,
      run_id = action.run_id, internal = true, reconciles = action.id, idempotency_key = action.idempotency_key or action.id,
      revision = catalog.rules(tool).revision, uses = action.uses, lane = action.lane, retry_at = now + RECONCILE_AFTER,
    }, input[1], input[2] or nil)
  end

  -- `lease:<lease>` holds, by action id, the gates whose concurrency each attempt takes up.
  local released = {}
  outcomes.held_by = memo(function(lease)
    released[lease] = {}
    return hash('lease:' .. lease)
  end)

  -- The attempt's code no longer runs: its shares come back, and it is safe to ask the provider.
  function outcomes.release(id, lease, action)
    local held = outcomes.held_by(lease)
    local shares = held[id]
    if not shares then return end
    held[id] = nil
    table.insert(released[lease], id)
    if shares ~= '' then gates.give_back_shares(id, lease, decode(shares)) end
    if action and action.status == 'unknown' and action.lease == lease then reconcile(action) end
  end

  on_reply(function()
    for lease, ids in pairs(released) do
      if #ids > 0 then call('HDEL', prefix .. 'lease:' .. lease, unpack(ids)) end
      if not next(outcomes.held_by(lease)) then call('ZREM', prefix .. 'leases', lease) end
    end
  end)
end
