--@include lanes
--@include budgets
--@include results
-- Every change of an action's status passes through here.

local lifecycle = {}
do
  local MOST_LISTED = {succeeded = 10000, rejected = 10000, cancelled = 100000, expired = 100000}
  local listed, unlisted = {}, {}

  local function counted_as(action)
    local tool = lanes.tool_of(action)
    return catalog.rules(tool) and tool or '?'  -- made-up names must not grow the counters
  end

  local function list(index, action)
    local entries = listed[index] or {}
    listed[index] = entries
    put(entries, whole(index == 'open' and action.order or now), action.id)
  end

  -- Takes effect after this script's additions, since it may undo one of them.
  function lifecycle.unlist(index, action)
    local ids = unlisted[index] or {}
    unlisted[index], ids[#ids + 1] = ids, action.id
  end

  function lifecycle.set_status(action, status, via)
    if action.status and not action.ended_at then journal.count(lanes.tool_of(action), action.status, -1) end
    if action.status == 'awaiting_approval' then lifecycle.unlist(action.status, action) end
    action.status, action.via = status, via or action.via
    local is_open = status == 'queued' or status == 'running' or status == 'awaiting_approval'
    journal.count(is_open and lanes.tool_of(action) or counted_as(action), status, 1)
  end

  function lifecycle.deadline(action)
    if action.first_started_at then return nil end
    local lapse = action.status == 'awaiting_approval' and action.submitted_at + config.approval_lapse or nil
    return lapse and math.min(lapse, action.expires_at or lapse) or action.expires_at
  end

  -- Puts an action in its lane, or on a timer until `retry_at`.
  function lifecycle.enqueue(action)
    if action.retry_at then set_due('retry', action.id, action.retry_at) else lanes.push(action) end
    local deadline = lifecycle.deadline(action)
    if deadline then set_due('expire', action.id, deadline) end
  end

  local function store(action, kind, outcome)
    local fields = {}
    put(fields, 'output', outcome.output)
    put(fields, 'shown_output', outcome.shown_output)
    put(fields, 'report', outcome.report)
    local state = actions.save(action, unpack(fields))
    actions.retain(action)
    if not action.replayed_by then list(action.status, action) end
    journal.add(kind, action, state)
    journal.attach('output', outcome.shown_output or outcome.output)
    journal.attach('report', outcome.report)
    results.send(action, 'action', state, outcome.output)
  end

  -- Ends an action. `outcome` is {error, output, shown_output, report}.
  function lifecycle.finish(action, status, outcome)
    if action.status == 'queued' then lanes.remove(action) end
    if action.retry_at then clear_due('retry', action.id) end
    if lifecycle.deadline(action) then clear_due('expire', action.id) end
    if action.status then
      lifecycle.unlist('open', action)
      set_meta('open', tonumber(meta.open) - 1)
      runs.count_open(action.run, -1)
      if not action.first_started_at then budgets.charge(action, -1, -(action.cost or 0), 0) end
    end
    if not action.first_started_at then action.cost = nil end
    lifecycle.set_status(action, status)
    action.ended_at, action.error, action.retry_at = now, outcome.error, nil
    store(action, 'ended', outcome)
  end

  -- `unknown` is the only end that can change.
  function lifecycle.amend(action, status, outcome, decision)
    lifecycle.unlist('unknown', action)
    lifecycle.set_status(action, status)
    action.amended_at, action.error, action.resolution = now, outcome.error, decision
    store(action, 'amended', outcome)
  end

  -- Records a new action, and ends it at once if `rejection` is given.
  function lifecycle.create(action, input, shown_input, rejection)
    set_meta('order', (tonumber(meta.order) or 0) + 1)
    action.order, action.submitted_at, action.attempts = meta.order, now, 0
    action.expires_at, action.expires_in = action.expires_in and now + action.expires_in, nil
    if action.run then actions.pin(action, action.run) end
    if not rejection then
      lifecycle.set_status(action, action.needs_approval and 'awaiting_approval' or 'queued')
      set_meta('open', (tonumber(meta.open) or 0) + 1)
      runs.count_open(action.run, 1)
      list('open', action)
      if action.needs_approval then
        list('awaiting_approval', action)
        set_due('expire', action.id, lifecycle.deadline(action))
      else
        lifecycle.enqueue(action)
      end
    end
    local state = actions.save(action, 'input', input)
    if shown_input then call('HSET', actions.key(action.id), 'shown_input', shown_input) end
    journal.add('submitted', action, state)
    journal.attach('input', shown_input or input)
    if rejection then lifecycle.finish(action, 'rejected', {error = rejection}) end
  end

  -- Ends an action that may not start any more: `rejected` says it never ran, so it must not have.
  function lifecycle.refuse(action, error)
    lifecycle.finish(action, action.first_started_at and 'failed' or 'rejected', {error = error})
  end

  function lifecycle.expire_if_late(action)
    local deadline = not action.ended_at and lifecycle.deadline(action)
    if not deadline or deadline > now then return false end
    lifecycle.finish(action, 'expired', {error = action.status == 'awaiting_approval'
      and {code = 'approval_expired', message = 'Nobody approved the call in time. It did not run.'}
      or {code = 'expired', message = 'The call could not start in time. It did not run.'}})
    return true
  end

  function lifecycle.cancellation(action)
    local reason = action.cancel.reason
    return {code = 'cancelled', message = 'The call was cancelled' .. (reason and ': ' .. reason or '.')}
  end

  on_reply(function()
    for index, entries in pairs(listed) do
      local key = prefix .. 'index:' .. index
      call('ZADD', key, unpack(entries))
      if MOST_LISTED[index] then
        call('ZREMRANGEBYRANK', key, '0', whole(-MOST_LISTED[index] - 1))
        call('PEXPIRE', key, whole(config.keep_keyed))
      elseif config['keep_' .. index] then
        call('PEXPIRE', key, config['keep_' .. index])
      end
    end
    for index, ids in pairs(unlisted) do call('ZREM', prefix .. 'index:' .. index, unpack(ids)) end
  end)
end
