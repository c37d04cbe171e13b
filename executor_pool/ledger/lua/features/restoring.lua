--@include lasting_keys
--@include later
--@include outcomes
--@include repeats
-- Brings a ledger that has lost data in line with what the audit knows of an action.
--
-- What had ended gets that end. What may have run is not run again unless that is safe. Of an action that Redis lacks
-- and that needs nobody, only the keys come back, unless its run may yet be undone.

local restoring = {}
do
  local LOST = {code = 'lost', message = 'Redis lost the call. It had not started when the audit last heard of it.'}
  local LOST_INPUT = {code = 'lost', message = "Redis lost the call's arguments. It took no effect."}
  local LOST_WHILE_RUNNING = {code = 'lost_while_running', message = 'Redis lost its data while the call ran.'}
  local HISTORY = {'attempts', 'started_at', 'effect', 'worker', 'doubt', 'partial', 'idempotency_key', 'approval', 'changed',
    'cancel', 'cost', 'cost_reported', 'resolution', 'amended_at', 'writes', 'more_writes', 'lineage', 'has_inner', 'key_from',
    'judged', 'reviews', 'same_as', 'changed_to'}

  local function is_later(action, other)
    return action.submitted_at > other.submitted_at or (action.submitted_at == other.submitted_at and action.order > other.order)
  end

  -- Takes a key from whichever action has it here, unless that is a later one. A call that has got the key only
  -- because Redis had lost it is cancelled, if it has not started.
  local function clear_key(digest, action)
    local holder = keys.holder(digest)
    if not holder or holder.id == action.id then return true end
    if not (holder.ended_at or holder.first_started_at) and holder.submitted_at > request.known_until then
      holder.cancel = {by = 'restore', reason = 'its key belongs to ' .. action.id .. ', which Redis had lost.', at = now}
      lifecycle.finish(holder, 'cancelled', {error = lifecycle.cancellation(holder)})
    elseif not holder.ended_at or is_later(holder, action) then
      return false
    end
    keys.free(holder, digest)
    return true
  end

  local function tool_keys(action)
    local lapses_at = action.status ~= 'unknown' and remembered.key_lapses_at(action.tool, action.amended_at or action.ended_at)
    return not action.voided and (lapses_at or math.huge) > now and keys.may_have_taken_effect(action) and {action.tool_key, action.via_key} or NONE
  end

  local function take_tool_keys(action, is_stored)
    for _, digest in pairs(tool_keys(action)) do
      if clear_key(digest, action) then
        if is_stored then keys.hold(digest, action) else remembered.keep_tool_key(digest, action) end
      end
    end
  end

  -- `given.joiners` are the callers' keys that came to the action later, each with its time.
  local function take_callers_keys(action, given, is_stored)
    if action.status == 'rejected' or (action.voided and action.parent) then return end
    local callers = given.joiners or {}
    if action.caller_key then callers[action.caller_key] = action.submitted_at end
    for digest, came_at in pairs(callers) do
      local counts = action.status == 'unknown' or math.max(came_at, action.ended_at) + remembered.CALLERS_KEY_FOR > now
      if counts and clear_key(digest, action) then
        if is_stored and digest == action.caller_key then keys.hold(digest, action) end
        remembered.keep_callers_key(digest, action, came_at)
      end
    end
  end

  local function may_have_run(known)
    return (known.effect or 'read') ~= 'read' and (known.status == 'running' or known.deferred or known.doubt)
  end

  local function outcome_of(known, given)
    return {error = known.error, at = known.ended_at, output_lost = known.output_lost or given.output_lost,
      output = known.status == 'succeeded' and (given.output or actions.NO_OUTPUT) or nil}
  end

  local function take_input(action, given)
    local input = given.input or actions.NO_INPUT
    lifecycle.set_input(action, {input = input, shown_input = given.is_masked and input or nil})
  end

  -- Takes an open action out of its lane or its hold, and gives it the past that the audit knows. Its input is the
  -- audit's too if an approver or a worker's verdict may have changed that. Returns true if it is then masked.
  local function catch_up(action, known, given)
    local is_outdated = known.changed ~= action.changed or (known.reviews or NONE).round ~= (action.reviews or NONE).round
    if is_outdated then take_input(action, given) end
    if action.hold then holds.lift(action) elseif action.status == 'queued' then lanes.remove(action) end
    if action.status == 'running' then health.record(action) end
    call('HDEL', prefix .. 'stops', action.id)
    lifecycle.set_status(action, 'running', known.via)
    if known.first_started_at and not action.first_started_at then
      action.first_started_at = known.first_started_at
      budgets.note_start(action)
    end
    if known.tool_key ~= action.tool_key then keys.free(action, action.tool_key) end
    action.tool_key, action.via_key, action.lease = known.tool_key, known.via_key, known.lease
    action.caller_key = action.caller_key or known.caller_key
    for _, field in ipairs(HISTORY) do action[field] = known[field] end
    return is_outdated and given.is_masked
  end

  -- Ends an action that may have run. Its worker may still report. A reconcile function is asked, unless the input is masked.
  local function end_in_doubt(action, error, is_masked)
    if action.effect ~= 'write' and not action.deferred then
      action.doubt = true
      return lifecycle.finish(action, 'failed', {error = error})
    end
    lifecycle.finish(action, 'unknown', {error = error})
    if not is_masked then follow_ups.announce('in_doubt', action) end
  end

  -- This and the next return true if the action has got the audit's end.
  local function settle_open(action, known, given)
    if known.ended_at then
      catch_up(action, known, given)
      lifecycle.finish(action, known.status, outcome_of(known, given))
      return true
    end
    local is_up_to_date = known.status == action.status and known.lease == action.lease and known.attempts == action.attempts
    if is_up_to_date or (action.deferred and known.deferred) then return nil end
    if may_have_run(known) and (known.effect == 'write' or known.deferred) then
      local is_masked = catch_up(action, known, given)
      action.deferred = known.deferred
      return end_in_doubt(action, LOST_WHILE_RUNNING, is_masked)
    end
    action.doubt = (action.doubt or may_have_run(known)) and true or nil
    if known.cancel and not action.cancel then
      catch_up(action, known, given)
      action.doubt = may_have_run(known) and true or nil
      lifecycle.finish(action, 'cancelled', {error = lifecycle.cancellation(action)})
      return true
    end
    actions.save(action)
  end

  local function amend(action, known, given)
    if not known.ended_at or known.status == action.status or action.status == 'succeeded' then return nil end
    if known.status == 'succeeded' then
      outcomes.succeed_after_all(action, outcome_of(known, given), known.resolution)
    elseif action.status == 'unknown' and known.status == 'failed' then
      lifecycle.amend(action, 'failed', outcome_of(known, given), known.resolution)
    else
      return nil
    end
    return true
  end

  local function bring_back(action, given)
    take_input(action, given)
    if action.ended_at then
      actions.save(action)
      if not (action.replayed_by or action.dismissal) then lifecycle.list(action.status, action) end
      return repeats.list(action)
    end
    local error = may_have_run(action) and LOST_WHILE_RUNNING or LOST
    action.status = nil  -- it is not counted as open here
    action.effect = action.effect or (catalog.rules(action.tool) or NONE).effect or given.effect or 'write'
    -- The audit is always a little behind, so a call that was free to start may have.
    if action.effect ~= 'read' and not later.is_early(action) then return end_in_doubt(action, error, given.is_masked) end
    action.caller_key = nil  -- so that its caller can send it again
    lifecycle.finish(action, 'failed', {error = error})
  end

  -- Brings back a write, or an undo, for its run's undo to find. What the audit lacks in part is named there, and not undone.
  local function bring_back_for_undo(action, given)
    local is_whole = given.input and (action.status ~= 'succeeded' or (given.output and not given.output_lost))
    action.purged, action.recalled = not is_whole or nil, action.parent and true
    actions.set_payload(action, 'output', action.status == 'succeeded' and (is_whole and given.output or actions.NO_OUTPUT) or nil)
    bring_back(action, is_whole and given or NONE)
  end

  -- A torn ledger may have lost nothing, and its run may have rested since this write, which put that beyond an undo.
  local function was_let_go(known)
    local run = meta.torn and runs.get(known.run)
    return run and not run.rebuilt and (known.ended_at or now) + config.keep_idle_run < now and not keys.is_pinned_by(known, run.ref)
  end

  local function pin_to_runs(action)
    keys.pin(action, action.run)
    for caller in pairs(action.relied_on or NONE) do
      local run = runs.get(caller)
      if run and not run.rests then keys.pin(action, caller) end
    end
    actions.save(action)
  end

  -- A replay, a dismissal or an undo must not be made a second time, nor a write undone that others have joined.
  local function note_sequels(action, known, given)
    if action and action.ended_at then
      action.replayed_by, action.dismissal = action.replayed_by or known.replayed_by, action.dismissal or known.dismissal
      if action.replayed_by or action.dismissal then lifecycle.unlist(action.status, action) end
      for caller in pairs(known.relied_on or NONE) do undo.note_reliance(action, caller) end
      actions.save(action)
      keys.retain(action)
    end
    if known.status == 'succeeded' then repeats.update(known) end  -- it may have finished an earlier call's work
    local write = actions.load_whole(known.undoes)
    if write then
      write.undone_by = known.id
      actions.save(write)
      for _, outer in ipairs(known.status == 'succeeded' and inner_writes.above(write) or NONE) do
        outer.reversed = true
        actions.save(outer)
      end
    end
    for _, undone in ipairs(given.undone or NONE) do
      undone = actions.load_whole(undone.id) or undone
      for _, digest in pairs({undone.tool_key, undone.via_key}) do
        keys.free(undone, digest)
        call('SET', prefix .. 'undone:' .. digest, known.id, 'PX', whole(math.max(1, known.ended_at + config.keep_unknown - now)))
      end
      lasting_keys.void(undone)
    end
  end

  -- "unknown" for an action that somebody must settle, and "lost" for one that can be replayed.
  function restoring.verdict(action)
    if not (action and action.ended_at) or action.replayed_by or action.dismissal then return nil end
    return action.status == 'unknown' and 'unknown' or string.sub((action.error or NONE).code or '', 1, 4) == 'lost' and 'lost' or nil
  end

  -- Ends an open action whose record is all that Redis has of it. Returns the verdict.
  function restoring.give_up(action)
    if may_have_run(action) then
      end_in_doubt(action, LOST_WHILE_RUNNING, true)
    else
      keys.free(action, action.caller_key)  -- so that its caller can send it again
      action.caller_key = nil
      lifecycle.finish(action, 'failed', {error = LOST_INPUT})
    end
    return restoring.verdict(action)
  end

  -- For an ended action that Redis has, and whose keys it may have lost.
  function restoring.take_keys(action)
    if keys.is_lasting(action) then
      take_tool_keys(action, true)
      take_callers_keys(action, NONE, true)
    end
    keys.retain(action)
  end

  -- `given` is a `Recorded` (see operations/restorer.py). Returns the verdict, or "ended" if it has got the audit's end.
  function restoring.take(given)
    local known, has_got_end = given.action, false
    local action = actions.load_whole(known.id)
    if (meta.order or 0) + 0 < known.order then set_meta('order', known.order) end
    local had_ended = action and action.ended_at
    if action then
      if action.ended_at then has_got_end = amend(action, known, given) else has_got_end = settle_open(action, known, given) end
    else
      local is_in_run = given.concerns_undo and not was_let_go(known) and runs.revive_for(known)
      action = (given.is_needed or is_in_run) and known or nil
      if given.is_needed then bring_back(action, given) elseif action then bring_back_for_undo(action, given) end
      if is_in_run then pin_to_runs(action) end
    end
    local ended = action or known
    if ended.ended_at and keys.is_lasting(ended) then
      if not had_ended then take_tool_keys(ended, action) end
      take_callers_keys(ended, given, action)
    end
    note_sequels(action, known, given)
    return restoring.verdict(action) or has_got_end and 'ended' or nil
  end
end
