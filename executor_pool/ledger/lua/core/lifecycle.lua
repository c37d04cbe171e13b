--@include holds
--@include follow_ups
--@include budgets
--@include results
--@include keys
-- Every change of an action's status passes through here.
-- `index:open` lists the open actions by age, and `index:<status>` the others by when they came to it.

local lifecycle = {}
do
  local MOST_LISTED = {succeeded = 10000, rejected = 10000, cancelled = 100000, expired = 100000}
  local IS_OPEN = {queued = true, running = true, awaiting_approval = true}
  local listed, unlisted
  on_begin(function() listed, unlisted = {}, {} end)

  local function counted_as(action)
    local tool = lanes.tool_of(action)
    return catalog.rules(tool) and tool or '?'  -- made-up names must not grow the counters
  end

  local function note(changes, index, id, value)
    local ids = changes[index]
    if ids then ids[id] = value else changes[index] = {[id] = value} end
  end

  function lifecycle.list(index, action)
    note(listed, index, action.id, whole(index == 'open' and action.order or now))
    if unlisted[index] then unlisted[index][action.id] = nil end
  end

  function lifecycle.unlist(index, action)
    note(unlisted, index, action.id, true)
    if listed[index] then listed[index][action.id] = nil end
  end

  function lifecycle.set_status(action, status, via)
    if action.status and not action.ended_at then journal.count(lanes.tool_of(action), action.status, -1) end
    action.status, action.via = status, via or action.via
    journal.count(IS_OPEN[status] and lanes.tool_of(action) or counted_as(action), status, 1)
  end

  -- When it must have started by, unless it has.
  function lifecycle.deadline(action) return not action.first_started_at and action.expires_at or nil end

  -- Replaces the input with `given.input` and `given.shown_input`.
  function lifecycle.set_input(action, given)
    actions.set_payload(action, 'input', given.input)
    actions.set_payload(action, 'shown_input', given.shown_input)
  end

  function lifecycle.journal_input(given)
    journal.attach_payload('input', given.shown_input or given.input, given.shown_input and 'shown_input' or 'input')
  end

  -- A large report has a field of its own, since the journal points to it.
  function lifecycle.set_report(action, report)
    if not report then return end
    action.report_at = #report > actions.SMALL and 'report ' .. whole(action.attempts) or 'report'
    actions.set_payload(action, action.report_at, report)
  end

  local function store(action, kind, outcome, was_never_open)
    if action.erasure then outcome = {output = outcome.output and actions.NO_OUTPUT} end  -- a late outcome brings nothing back
    if outcome.output then
      actions.set_payload(action, 'output', outcome.output)
      action.output_lost = outcome.output_lost
    end
    if outcome.shown_output then actions.set_payload(action, 'shown_output', outcome.shown_output) end
    lifecycle.set_report(action, outcome.report)
    follow_ups.announce('ended', action, was_never_open)
    results.send_end(action)
    local record = actions.save(action)
    keys.retain(action)
    if not action.replayed_by then lifecycle.list(action.status, action) end
    journal.add(kind, action, record)
    journal.attach_payload('output', outcome.shown_output or outcome.output, outcome.shown_output and 'shown_output' or 'output')
    journal.attach_payload('report', outcome.report, action.report_at)
  end

  local function with_warning(action, status, error)
    local warning = status == 'unknown' and ' It may or may not have taken effect. Do not repeat the call.'
      or (error and action.doubt and ' One of its attempts may have taken effect.')
    return warning and {code = error.code, message = error.message .. warning} or error
  end

  -- Ends an action. `outcome` is {error, output, shown_output, report}, with `at` for an end that the audit tells of.
  function lifecycle.finish(action, status, outcome)
    if action.hold then holds.lift(action) elseif action.status == 'queued' then lanes.remove(action) end
    if lifecycle.deadline(action) then clear_due('expire', action.id) end
    local was_open = action.status ~= nil
    if was_open then
      lifecycle.unlist('open', action)
      set_meta('open', meta.open - 1)
      if action.run then runs.count_open(action.run, -1) end
      if not action.first_started_at and not action.internal then budgets.charge(action, -1, -(action.cost or 0), 0) end
    end
    if not action.first_started_at then action.cost = nil end
    if status ~= 'unknown' then action.lease = nil end
    lifecycle.set_status(action, status)
    action.ended_at, action.error = outcome.at or now, outcome.at and outcome.error or with_warning(action, status, outcome.error)
    store(action, 'ended', outcome, not was_open)
  end

  -- Changes an end: `unknown` to either outcome, or a `failed` that its attempt proves wrong.
  function lifecycle.amend(action, status, outcome, decision)
    lifecycle.unlist(action.status, action)
    lifecycle.set_status(action, status)
    action.amended_at, action.error, action.resolution, action.doubt = now, outcome.error, decision, nil
    store(action, 'amended', outcome)
  end

  -- Records a new action with `given.input`, and ends it at once if there is a `rejection`.
  -- `admit(action)` may put it on hold; otherwise it goes to its lane.
  function lifecycle.create(action, given, rejection, admit)
    set_meta('order', (meta.order or 0) + 1)
    action.order, action.submitted_at, action.attempts = meta.order, now, 0
    if action.run then keys.pin(action, action.run) end
    lifecycle.set_input(action, given)
    if not rejection then
      lifecycle.set_status(action, 'queued')
      set_meta('open', (meta.open or 0) + 1)
      if action.run then runs.count_open(action.run, 1) end
      lifecycle.list('open', action)
      if admit then admit(action) end
      follow_ups.announce('accepted', action)
      if not action.hold then holds.send_on(action, true) end
      if action.expires_at then set_due('expire', action.id, action.expires_at) end
    end
    journal.add('submitted', action, actions.save(action))
    lifecycle.journal_input(given)
    if rejection then lifecycle.finish(action, 'rejected', {error = rejection}) end
  end

  -- Ends an action that may not start any more. `rejected` says that it never ran, and `failed` that it had no effect.
  function lifecycle.refuse(action, error)
    lifecycle.finish(action, action.doubt and 'unknown' or action.first_started_at and 'failed' or 'rejected', {error = error})
  end

  function lifecycle.expire_if_late(action)
    if action.ended_at then return false end
    local is_late = (lifecycle.deadline(action) or math.huge) <= now
    if holds.is_past_deadline(action) then
      holds.fall_due(action)
    elseif is_late then
      lifecycle.finish(action, 'expired', {error = {code = 'expired', message = 'The call could not start in time. It did not run.'}})
    end
    return action.ended_at ~= nil
  end

  function timers.expire(id)
    local action = actions.load(id)
    if action then lifecycle.expire_if_late(action) end
  end

  function lifecycle.cancellation(action)
    local reason = action.cancel.reason
    return {code = 'cancelled', message = 'The call was cancelled' .. (reason and ': ' .. reason or '.')}
  end

  -- Trimming a list for each call would cost more than adding to it.
  local trimmed = cached(function() return {} end)

  local function bound(index, key, added)
    local done = trimmed('')
    if MOST_LISTED[index] and (not done[index] or done[index] > 500) then
      call('ZREMRANGEBYRANK', key, '0', whole(-MOST_LISTED[index] - 1))
      done[index] = 0
    end
    done[index] = (done[index] or 0) + added
    call('PEXPIRE', key, whole(MOST_LISTED[index] and config.keep_keyed or config.keep_failed))
  end

  on_reply(function()
    for index, ids in next, listed do
      local key, entries = prefix .. 'index:' .. index, roomy()
      for id, score in next, ids do put(entries, score, id) end
      if #entries > 0 then call('ZADD', key, unpack(entries)) end
      if MOST_LISTED[index] or index == 'failed' then bound(index, key, #entries / 2) end
    end
    for index, ids in next, unlisted do
      local members = {}
      for id in next, ids do members[#members + 1] = id end
      if #members > 0 then call('ZREM', prefix .. 'index:' .. index, unpack(members)) end
    end
  end)
end
