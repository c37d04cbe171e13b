--@include lifecycle
--@include gates
--@include health
--@include backoff
--@include approval
--@include connections
--@include deferred
--@include memory
--@include fallback
--@include programs
-- What follows from the way an attempt ended: the `effect` table.
--
-- An outcome is {kind, error, output, shown_output, report, delay, cool, limit, usage, cost, memory, memory_fault}.
--   returned   the tool returned            refused    it raised ToolError
--   retry      RetryLater or `retry_on`     bad_output it returned what cannot be kept
--   crashed    any other exception          timeout, cancelled, lost, shutdown: it was cut short
--   invalid    the tool's model refused the arguments
--   deferred   it raised Deferred, with `defer`    asks  it called require_approval, with `question`
--   waits      it is a program, and waits for its calls
--   unstarted  the claim went stale, and the tool was never called; or, with `error`, its server is down
--   unconnected  the user must first connect an account, which `credential` names, so the tool was never called
--   unauthorized the tool raised CredentialRefused about the version in `credential`

local outcomes = {}
do
  local MOST_LOSSES = 4
  local LONGEST_PAUSE = 30 * SECOND  -- between the tries of a call whose server is down
  local BUCKETS = {5, 25, 100, 250, 1000, 2500, 10000, 60000}
  local VERDICTS = {returned = 'well', refused = 'well', deferred = 'well', bad_output = 'well', retry = 'ill', crashed = 'ill', timeout = 'ill'}
  local UNCALLED = {unstarted = true, invalid = true, unconnected = true}
  local DOUBTFUL = {crashed = true, timeout = true, cancelled = true, lost = true, shutdown = true}

  local function requeue(action, outcome, event, delay)
    lifecycle.set_status(action, 'queued')
    action.lease, action.error = nil, outcome.error
    if delay and delay > 0 then holds.place(action, 'backoff', now + delay) else holds.send_on(action) end
    if lifecycle.deadline(action) then set_due('expire', action.id, action.expires_at) end
    lifecycle.set_report(action, outcome.report)
    journal.add(event, action, actions.save(action))
    journal.attach_payload('report', outcome.report, action.report_at)
  end

  -- Sends the action to its fallback, if it may go there. Says whether it did.
  function outcomes.fall_back(action, outcome)
    local has_switched, obstacle = fallback.switch(action)
    if obstacle and outcome.error then
      outcome.error = {code = outcome.error.code, message = outcome.error.message .. ' It did not fall back. ' .. obstacle.message}
    end
    if not has_switched then return false end
    requeue(action, outcome, 'fell_back')
    return true
  end

  -- Ends an action that gets no more attempts. A tool's word that nothing happened covers no earlier attempt.
  local function give_up(action, outcome)
    local is_refusal = outcome.kind == 'refused' or outcome.kind == 'retry'
    lifecycle.finish(action, is_refusal and action.doubt and 'unknown' or 'failed', outcome)
  end

  local function retry_or_fail(action, outcome)
    local left = (catalog.rules(lanes.tool_of(action)) or {max_attempts = 0}).max_attempts
      - (action.attempts - (action.earlier_attempts or 0))
    if outcome.kind == 'lost' then
      -- One loss is usually the machine's fault, and rerunning a whole worker's calls one by one
      -- would be slow. After a second, or before a last attempt, the call runs apart.
      action.losses = (action.losses or 0) + 1
      action.suspect = action.losses > 1 or left == 1 or nil
      if action.suspect then inner.borrow_anew(action) end
      if action.losses >= MOST_LOSSES then left = 0 end
    end
    if left > 0 then
      journal.count(lanes.tool_of(action), 'retries', 1)
      requeue(action, outcome, 'retrying', outcome.delay)
    elseif not outcomes.fall_back(action, outcome) then
      give_up(action, outcome)
    end
  end

  -- Takes an attempt off the count. If it was the first, the action counts as never having started.
  local function take_back(action)
    action.attempts = action.attempts - (action.deferred and 0 or 1)
    if action.attempts == 0 and not action.interrupted then
      journal.count(lanes.tool_of(action), 'wait_ms', math.max(action.submitted_at, action.start_at or 0) - action.first_started_at)
      action.first_started_at, action.started_at = nil, nil
      budgets.note_taken_back(action)
    end
  end

  local function ask_person(action, outcome)
    local role = outcome.question.role
    follow_ups.announce('asks', action)
    take_back(action)
    if action.cancel and action.deferred then return deferred.abandon(action) end
    if action.cancel then return lifecycle.finish(action, 'cancelled', {error = lifecycle.cancellation(action)}) end
    if approval.is_unknown(role) then
      return lifecycle.refuse(action, {code = 'unknown_role', message = 'The call needs the approval of ' .. role
        .. ', and the policy has no such role. Add it under [approvers].'})
    end
    approval.ask(action, outcome.question)
    if lifecycle.deadline(action) then set_due('expire', action.id, action.expires_at) end
    lifecycle.set_report(action, outcome.report)
    journal.add('held', action, actions.save(action))
    journal.attach_payload('report', outcome.report, action.report_at)
    follow_ups.announce('awaits_approval', action)
  end

  local function wait_for_connection(action, lack)
    if not connections.wait(action, lack) then return requeue(action, {error = action.error}, 'handed_back') end
    lifecycle.set_status(action, 'queued')
    action.lease = nil
    if lifecycle.deadline(action) then set_due('expire', action.id, action.expires_at) end
    journal.add('held', action, actions.save(action))
    follow_ups.announce('awaits_connection', action)
  end

  -- The attempt does not count. The next one refreshes the credential or, after a second refusal, asks the user.
  local function retry_unauthorized(action, outcome)
    follow_ups.announce('asks', action)
    take_back(action)
    if action.cancel and action.deferred then return deferred.abandon(action) end
    if action.cancel then return lifecycle.finish(action, 'cancelled', {error = lifecycle.cancellation(action)}) end
    outcome.credential.count = (action.refusals and action.refusals.count or 0) + 1
    action.refusals = outcome.credential
    requeue(action, outcome, 'handed_back')
  end

  local function never_started(action, outcome)
    gates.correct(action, function() return 0 end)
    take_back(action)
    local tool = lanes.tool_of(action)
    if action.cancel and not action.deferred then
      lifecycle.finish(action, 'cancelled', {error = lifecycle.cancellation(action)})
    elseif outcome.kind == 'unstarted' and outcome.error then
      local waited = now - math.max(action.submitted_at, action.start_at or 0)
      requeue(action, outcome, 'handed_back', math.min(LONGEST_PAUSE, SECOND + math.floor(waited / 8)))
    elseif outcome.kind == 'unstarted' then
      requeue(action, {error = action.error}, 'handed_back', outcome.delay)
    elseif outcome.kind == 'unconnected' then
      wait_for_connection(action, outcome.credential)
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
      extra = outcome.cost - (action.cost_reported and (action.via_cost or 0) or action.cost or 0)
      action.cost, action.cost_reported, action.via_cost = (action.cost or 0) + extra, true, action.via_cost and 0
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
    for i = 1, #BUCKETS do
      if ms <= BUCKETS[i] then return journal.count(tool, 'ms_' .. whole(BUCKETS[i]), 1) end
    end
  end

  local function decide(action, outcome)
    local kind, is_write = outcome.kind, action.effect == 'write'
    if is_write and DOUBTFUL[kind] then return lifecycle.finish(action, 'unknown', outcome) end
    action.lease = nil
    if kind == 'unauthorized' then return retry_unauthorized(action, outcome) end
    action.refusals = nil
    if kind == 'asks' then return ask_person(action, outcome) end
    if kind == 'waits' and not action.cancel then return programs.wait(action, outcome) end
    if kind == 'deferred' or (action.deferred and (kind == 'retry' or DOUBTFUL[kind])) then
      run_memory.keep(action, outcome)
      return deferred.defer(action, outcome.defer, outcome)
    end
    if action.deferred and kind == 'refused' then action.doubt = nil end  -- this is its word on the work itself
    local is_verdict = kind == 'returned' or kind == 'refused' or kind == 'bad_output'
    if action.internal and is_verdict and follow_ups.announce('answered', action, outcome) then return end
    local is_cancelled = action.cancel and (not is_write or kind == 'retry' or (kind == 'refused' and action.cancel.told))
    if not is_cancelled and (kind == 'returned' or (kind == 'bad_output' and is_write)) then
      local lost = run_memory.keep(action, outcome)
      if lost and action.effect == 'read' then return lifecycle.finish(action, 'failed', {error = lost, report = outcome.report}) end
      action.doubt, outcome.error = nil, nil
      return lifecycle.finish(action, 'succeeded', outcome)
    end
    outcome.output, outcome.shown_output = nil, nil
    action.doubt = action.doubt or (action.effect ~= 'read' and not action.program and kind ~= 'refused' and kind ~= 'retry') or nil
    if is_cancelled then
      lifecycle.finish(action, 'cancelled', {error = lifecycle.cancellation(action), report = outcome.report})
    elseif kind == 'shutdown' then
      action.attempts, action.interrupted = action.attempts - 1, true
      requeue(action, outcome, 'handed_back')
    elseif is_verdict then
      give_up(action, outcome)
    else
      retry_or_fail(action, outcome)
    end
  end

  -- Applies the outcome of the attempt that holds the action's lease.
  function outcomes.apply(action, outcome)
    if action.cancel then call('HDEL', prefix .. 'stops', action.id) end
    local pushed_back = outcome.cool or outcome.alone
    health.record(action, not pushed_back and VERDICTS[outcome.kind] or nil)
    local has_returned = outcome.kind == 'returned' or outcome.kind == 'bad_output'
    local completion = action.completed and not has_returned and decode(actions.payload(action, 'completion'))
    if UNCALLED[outcome.kind] and not completion then return never_started(action, outcome) end
    account(action, outcome)
    action.logged, action.start_by = nil, nil
    if not completion then return decide(action, outcome) end
    if outcome.kind == 'deferred' then run_memory.keep(action, outcome) end
    completion.report = outcome.report
    deferred.complete(action, completion)
  end

  -- Fingerprints change with a deploy, but an uncorrected replay shows the provider its original's key.
  local function is_same_call(one, other) return (one.idempotency_key or one.id) == (other.idempotency_key or other.id) end

  -- What was to take the place of a write must not start, now that the write has succeeded after all.
  -- An attempt that runs, or a job that one has started, is left to end, since stopping it would only put it in doubt.
  local function call_off(successor, action)
    if not successor or successor.ended_at or successor.cancel or successor.deferred then return end
    if successor.status == 'running' and successor.effect ~= 'write' then return end
    successor.cancel = {by = 'late outcome', reason = action.id .. ' has succeeded after all.', at = now}
    if successor.status == 'running' then return actions.save(successor) end
    lifecycle.finish(successor, 'cancelled', {error = lifecycle.cancellation(successor)})
  end

  -- The tool's key comes back, or will once the call that has taken it since has come to nothing.
  local function reclaim_key(action, digest)
    call_off(keys.holder(digest), action)
    local holder = keys.holder(digest)
    if not holder then
      keys.hold(digest, action)
      keys.pass_on(action, action)
    elseif holder ~= action then
      holder.key_from = action.id
      actions.save(holder)
    end
  end

  -- The callers' keys that went on to a replay come back, if that has come to nothing.
  local function reclaim_callers(action, replay)
    if not replay or not replay.ended_at or replay.status == 'succeeded' or replay.status == 'unknown'
        or not is_same_call(replay, action) then
      return
    end
    lifecycle.unlist(replay.status, replay)
    replay.replayed_by = action.id
    actions.save(replay)
    keys.retain(replay)
    actions.save(action)
  end

  -- Changes an end to `succeeded`, on whoever's word.
  function outcomes.succeed_after_all(action, outcome, decision)
    local replay = keys.last_replay(actions.load(action.replayed_by))
    lifecycle.amend(action, 'succeeded', outcome, decision)
    if action.tool_key then reclaim_key(action, action.tool_key) end
    if action.via_key then reclaim_key(action, action.via_key) end
    if replay and (is_same_call(replay, action) or replay.tool_key == action.tool_key) then call_off(replay, action) end
    reclaim_callers(action, replay)
  end

  -- Whether a completion can still change the action's end. A success outranks a verdict that was reached without it.
  function outcomes.takes_completion(action, completion)
    local by = (action.resolution or NONE).by
    return not action.completed
      and (action.status == 'unknown' or (action.status == 'failed' and by and by ~= 'late outcome' and not completion.error))
  end

  function outcomes.complete_late(action, completion)
    local decision = {by = 'completion', at = now}
    action.completed = completion.token
    if completion.error then return lifecycle.amend(action, 'failed', completion, decision) end
    outcomes.succeed_after_all(action, completion, decision)
  end

  -- The attempt of a write that was given up has reported after all. Its success outranks any verdict.
  function outcomes.apply_late(action, outcome)
    local took_effect = outcome.kind == 'returned' or outcome.kind == 'bad_output'
    if outcome.kind == 'deferred' then
      local early = outcome.defer.digest and jobs.file(action, outcome.defer.digest, actions.time_left(action))
      return early and outcomes.takes_completion(action, early) and outcomes.complete_late(action, early)
    end
    if DOUBTFUL[outcome.kind] or action.status == 'succeeded' or not (took_effect or action.status == 'unknown') then return end
    if action.deferred and not (took_effect or outcome.kind == 'refused') then return end
    if outcome.cost then charge(action, outcome, 0) end
    local decision = {by = 'late outcome', at = now}
    action.lease = nil
    if took_effect then
      run_memory.keep(action, outcome)
      outcome.error = nil
      return outcomes.succeed_after_all(action, outcome, decision)
    end
    outcome.error = outcome.error or {code = 'worker_lost', message = 'The worker stalled before it started the call, so it did not run.'}
    lifecycle.amend(action, 'failed', outcome, decision)
  end
end
