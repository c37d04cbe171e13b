--@include files
--@include inner_writes
--@include replays
-- Undoing a write is an action of its tool's undo function. It has the id "<id>-u", so it is made only
-- once. A run's undos stand in one line, and so go on in their order whatever becomes of the planner.
--
-- An outer call's undo function reverses all that the call did, so its inner writes get no undos of their own.
-- `undone:<tool's key>` names the undo that freed that key.

local undo = {}
do
  local MOST_RELYING, MANY = 16, '*'

  local function create(action, id, tool, more)
    local function with_output(input, output) return '{"undone":' .. (output or 'null') .. ',' .. string.sub(input, 2) end
    local input, output = actions.payload(action, 'input'), actions.payload(action, 'output')
    local shown_input, shown_output = actions.payload(action, 'shown_input'), actions.payload(action, 'shown_output')
    if action.output_lost == 'all' then output, shown_output = nil, nil end  -- it is only a notice
    local undoer = {id = id, tool = tool, planner = action.planner, tenant = action.tenant, user = action.user, run = action.run,
      run_id = action.run_id, ancestors = action.ancestors, subjects = action.subjects, internal = true, undoes = action.id,
      idempotency_key = action.id .. '-u', revision = catalog.rules(tool).revision, uses = action.uses, lane = action.lane,
      circuit = action.circuit, replay_of = more.replay_of, replay = more.replay}
    budgets.charge(undoer, 1, 0, 0)  -- but never refused: a run that has used up its budget must still clean up
    if action.files then files.pass_to_action(action, undoer) end
    lifecycle.create(undoer, {input = with_output(input, output),
      shown_input = (shown_input or shown_output) and with_output(shown_input or input, shown_output or output)},
      nil, function() ordered.join_as_undo(undoer, more.line) end)
    return undoer
  end

  local function function_of(action)
    local tool = (catalog.rules(lanes.tool_of(action)) or NONE).undo
    return tool and catalog.rules(tool) and tool
  end

  local function is_within(ref, scope)
    for _, run in ipairs(runs.chain(ref)) do
      if run.ref == scope then return true end
    end
  end

  -- Whether a caller outside the run `scope` has made the write or been given its result.
  local function is_shared(write, scope)
    for caller in pairs(write.relied_on or NONE) do
      if not is_within(caller, scope) then return true end
    end
    return not is_within(write.run, scope)
  end

  local function has_undone_part(action)
    for _, write in ipairs((inner_writes.below(action))) do
      if write.undone_by then return true end
    end
    return action.reversed
  end

  -- Whether an outer call's undo has reversed the write, or will once it can be made.
  local function is_covered_by(write, outer)
    if outer.undone_by then
      local undoer = actions.load(outer.undone_by)
      return write.status == 'succeeded' and (not undoer or (write.amended_at or write.ended_at) <= undoer.submitted_at)
    end
    local may_succeed = not outer.ended_at or outer.status == 'succeeded' or (outer.status == 'unknown' and not outer.replayed_by)
    return write.status == 'succeeded' and may_succeed and function_of(outer) and not has_undone_part(outer)
  end

  -- The undo that has reversed the write: its own, or that of an outer call.
  local function undoer_of(write)
    if inner_writes.is_undone(write) then return write.undone_by end
    for _, outer in ipairs(inner_writes.above(write)) do
      if inner_writes.is_undone(outer) and is_covered_by(write, outer) then return outer.undone_by end
    end
  end

  local function unsettled(action, who)
    if not action.ended_at then return {code = 'not_ended', message = who .. ' has not ended. Wait for it or cancel it, and undo again.'} end
    if action.status == 'succeeded' then return nil end
    return {code = 'outcome_unknown', message = who .. ' may or may not have taken effect. Settle it, and undo again.'}
  end

  local SHARED = {code = 'shared', message = 'Another run or planner relies on it. Undo that run first, and then this one again.'}

  local function obstacle_nearby(action, scope)
    if has_undone_part(action) then return {code = 'no_undo', message = 'Its inner calls are undone one by one, since some were already.'} end
    for _, write in ipairs((inner_writes.below(action))) do
      local is_pending = not write.ended_at or (write.status == 'unknown' and not write.replayed_by)
      if is_pending and function_of(write) then return unsettled(write, 'Its inner call of ' .. write.tool) end
      if write.status == 'succeeded' and is_shared(write, scope) then return SHARED end
    end
    for _, outer in ipairs(inner_writes.above(action)) do
      if outer.status == 'succeeded' and outer.relied_on and is_shared(outer, scope) then return SHARED end
    end
  end

  -- Why the write cannot be undone for the run `scope`, as an error.
  local function obstacle(action, scope)
    if action.status ~= 'succeeded' then return unsettled(action, 'The call') end
    if not function_of(action) then return {code = 'no_undo', message = 'The tool ' .. action.tool .. ' has no undo function.'} end
    local is_masked = actions.payload(action, 'input') == actions.payload(action, 'shown_input')
    if action.purged or is_masked then return {code = 'no_undo', message = 'Its arguments and output are no longer kept.'} end
    return policy.refusal(action.planner, runs.chain(action.run), action.tool, 'write', true)
      or is_shared(action, scope) and SHARED or obstacle_nearby(action, scope)
  end

  local function may_need_undo(action)
    local effect = action.effect or (catalog.rules(action.tool) or NONE).effect
    return effect ~= 'read' and not action.program and not action.internal and not action.cleanup
      and (not action.replayed_by or action.status == 'succeeded')
      and (not action.ended_at or action.status == 'succeeded' or action.status == 'unknown' or action.doubt)
  end

  -- Whether the action may have changed something that this run has made or relies on.
  function undo.concerns(action, ref) return (action.relied_on or NONE)[ref] or (action.run == ref and may_need_undo(action)) end

  -- Undoes the write for the run `scope`. Returns one of the replies that the operation `undo` lists.
  function undo.begin(action, scope)
    for caller in pairs(action.relied_on or NONE) do
      if is_within(caller, scope) then
        action.relied_on[caller] = nil
        actions.save(action)
      end
    end
    if not (is_within(action.run, scope) and may_need_undo(action)) then return NONE end
    if actions.load(action.undone_by) then return {undo = action.undone_by} end
    for _, outer in ipairs(function_of(action) and not action.undone_by and inner_writes.above(action) or NONE) do
      if is_within(outer.run, scope) and is_covered_by(action, outer) then return {covered_by = outer.id} end
    end
    local error = action.undone_by and {code = 'no_undo', message = 'Its undo has run, and is no longer kept.'} or obstacle(action, scope)
    if error then return {error = error} end
    action.undone_by = action.id .. '-u'
    actions.save(action)
    return {undo = create(action, action.undone_by, function_of(action), {line = scope}).id}
  end

  -- Replays an undo that did not succeed. Returns its replay, or nil and why there is none.
  function undo.replay(failed, id, signature)
    local action = actions.load(failed.undoes)
    local error = not action and {message = 'The call that it undoes is no longer kept.'}
      or obstacle(action, action.ancestors and action.ancestors[#action.ancestors] or action.run)
    if error then return nil, error.message end
    action.undone_by = id
    actions.save(action)
    local replay = create(action, id, function_of(action), {replay_of = failed.id, replay = signature})
    replays.take_over(failed, replay, signature)
    return replay
  end

  local function free_keys(write, undoer_id)
    for _, digest in pairs({write.tool_key or nil, write.via_key}) do
      keys.free(write, digest)
      call('SET', prefix .. 'undone:' .. digest, undoer_id, 'PX', config.keep_unknown)
    end
  end

  -- What was undone may be asked for again. So may an outer call whose inner writes were.
  follow_ups.on('ended', function(undoer)
    local write = undoer.undoes and undoer.status == 'succeeded' and actions.load(undoer.undoes)
    if not write then return end
    free_keys(write, undoer.id)
    local outers = inner_writes.above(write)
    for _, outer in ipairs(outers) do
      outer.reversed = true
      actions.save(outer)
    end
    for _, outer in ipairs(outers) do
      if outer.status == 'succeeded' and not inner_writes.any_stands(outer) then keys.pass_on(outer, nil) end
    end
    inner_writes.reassess_above(write)
  end)

  -- Has a sub-run kept for as long as its ancestors, whose undo covers it.
  local function note_write(action)
    for _, run in ipairs(action.ancestors and runs.chain(action.run) or NONE) do run.wrote = true end
  end

  -- `caller` is the ref of another run, or the name of another planner. The write must be saved afterwards.
  function undo.note_reliance(write, caller)
    if not may_need_undo(write) then return end
    local relied_on, count = write.relied_on or {}, 0
    for _ in pairs(relied_on) do count = count + 1 end
    write.relied_on, relied_on[(count < MOST_RELYING or relied_on[caller]) and caller or MANY] = relied_on, true
  end

  follow_ups.on('joined', function(holder, item)
    local action = item.action
    local caller = action.run or action.planner ~= holder.planner and action.planner
    if not (holder.run and caller) or caller == holder.run then return end
    undo.note_reliance(holder, caller)
    if holder.relied_on then note_write(action) end
  end)

  hooks.add('runs', {prepares = function(item)
    if item.action.ancestors and catalog.rules(item.action.tool).effect ~= 'read' then note_write(item.action) end
  end})

  -- Under the key of the call that was undone, a provider would only repeat its old answer.
  local function renew_provider_key(action, undoer_id)
    action.idempotency_key = string.sub(redis.sha1hex(action.idempotency_key .. undoer_id), 1, 32)
  end

  hooks.add('tool_key', {
    meets = function(item, holder)
      if holder.status ~= 'succeeded' or holder.cached then return nil end
      item.undone_by = undoer_of(holder)
      if item.undone_by then
        free_keys(holder, item.undone_by)
        return true
      end
      local undoer = actions.load(holder.undone_by)
      return undoer and (not undoer.ended_at or undoer.status == 'unknown') and {code = 'key_conflict',
        message = "The tool's key belongs to a call that is being undone (" .. undoer.status .. '). Call again once that is settled.'}
    end,
    prepares = function(item)
      local action = item.action
      if action.replay_of or action.key_from or not (item.undone_by or action.parent or catalog.rules(action.tool).undo) then return end
      local undoer_id = call('GET', prefix .. 'undone:' .. action.tool_key)
      if undoer_id then renew_provider_key(action, undoer_id) end
    end,
  })

  hooks.add('parent', {
    arrives = function(item)
      local outer = actions.load(item.action.parent) or NONE
      item.action.cleanup = (outer.undoes or outer.cleanup or outer.acts_in) and true or nil
    end,
    -- An outer call that runs anew makes again the inner calls that were undone, in whole or in part.
    frees_key = function(item, holder)
      local action = item.action
      if holder.parent == action.parent or holder.status ~= 'succeeded' then return false end
      local undoer_id = undoer_of(holder)
      if undoer_id and action.idempotency_key and not action.tool_key then renew_provider_key(action, undoer_id) end
      if not undoer_id and holder.reversed and not action.tool_key then action.resumes = holder.id end
      return undoer_id or holder.reversed
    end,
  })
end
