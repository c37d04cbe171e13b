--@include backoff
--@include outcomes
-- Asks a write's reconcile function what became of it, and settles the write by the answer.
--
-- "It happened" is believed at once. "It did not" is believed only if it was asked the tool's `reconcile_after`
-- after the attempt was over: a frozen worker may yet send its request, and a provider may yet book one that timed out.

do
  local SHORTEST_PAUSE, LONGEST_PAUSE = 2 * SECOND, 30 * SECOND

  local function wait_of(action) return (catalog.rules(lanes.tool_of(action)) or NONE).reconcile_after or 60 * SECOND end

  follow_ups.on('in_doubt', function(action)
    local tool = (catalog.rules(lanes.tool_of(action)) or NONE).reconcile
    if not (tool and catalog.rules(tool)) or action.replayed_by or actions.load(action.id .. '-r') then return end
    lifecycle.create(
      {id = action.id .. '-r', tool = tool, planner = action.planner, tenant = action.tenant, user = action.user,
        run_id = action.run_id, internal = true, reconciles = action.id, lost_worker = action.lease and action.worker,
        idempotency_key = action.idempotency_key or action.id,
        revision = catalog.rules(tool).revision, uses = action.uses, lane = action.lane, circuit = action.circuit,
        subjects = action.subjects, acts_in = runs.refs_above(action)},
      {input = actions.payload(action, 'input'), shown_input = actions.payload(action, 'shown_input')}, nil,
      function(asker) holds.place(asker, 'backoff', now + math.min(SHORTEST_PAUSE, wait_of(action))) end)
  end)

  -- What a read with a tool's key once returned may be older than the write, so each question reads anew.
  hooks.add('parent', {meets = function(item, holder)
    local action = item.action
    return holder.status == 'succeeded' and catalog.rules(action.tool).effect == 'read'
      and (actions.load(action.parent) or NONE).reconciles ~= nil
  end})

  -- A live worker names the leases that it still works on. A frozen one is silent, but its connection
  -- stays open. A killed one and one that is cut off look alike, so they get the tool's timeout,
  -- unless a worker on the same machine reports that the process is gone.
  local function may_still_run(action)
    if not action.lease then return false end
    if call('EXISTS', prefix .. 'lingers:' .. action.lease) == 1 then return true end
    if tonumber(call('ZSCORE', prefix .. 'workers', action.worker) or 0) > now then return false end
    local listeners = redis.pcall('PUBSUB', 'NUMSUB', prefix .. 'alive:' .. action.worker)[2]
    local timeout = (catalog.rules(lanes.tool_of(action)) or NONE).timeout or 300 * SECOND
    return (listeners or 0) > 0 or now < action.started_at + timeout
  end

  -- When to ask again, or nil if a question asked at `asked_at` came late enough.
  local function too_early(action, asked_at)
    action.over_at = not may_still_run(action) and (action.over_at or now) or nil
    actions.save(action)
    local pause = math.max(SHORTEST_PAUSE, now - action.ended_at)  -- so that a late booking is heard of soon
    if not action.over_at then return now + math.min(LONGEST_PAUSE, pause) end
    local believed_from = action.over_at + wait_of(action)
    if asked_at < believed_from then return math.min(believed_from, now + pause) end
  end

  follow_ups.on('answered', function(asker, outcome)
    local action = actions.load(asker.reconciles)
    local may_change = action and (action.status == 'unknown'
      or (action.status == 'failed' and outcome.kind ~= 'refused' and (action.resolution or NONE).by ~= 'late outcome'))
    if not may_change then return end
    local again_at = outcome.kind == 'refused' and too_early(action, asker.started_at)
    if again_at then
      if asker.cancel then return end
      lifecycle.set_status(asker, 'queued')
      asker.attempts, asker.lease, asker.interrupted = asker.attempts - 1, nil, true
      holds.place(asker, 'backoff', math.ceil(again_at))
      journal.add('handed_back', asker, actions.save(asker))
      return true
    end
    local decision = {by = 'reconcile', at = now}
    action.untrusted = action.untrusted or asker.untrusted
    if outcome.kind == 'refused' then return lifecycle.amend(action, 'failed', {error = outcome.error}, decision) end
    outcomes.succeed_after_all(action, {output = outcome.output, shown_output = outcome.shown_output,
      output_lost = outcome.output_lost}, decision)
  end)
end
