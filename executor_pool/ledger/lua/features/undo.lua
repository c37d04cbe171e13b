--@include inner
--@include replays
-- Undoing a write is an action of its tool's undo function. It has the id "<id>-u", so it is made only
-- once. A run's undos stand in one line, and so go on in their order whatever becomes of the planner.

local undo = {}
do
  local function create(action, id, tool, more)
    local function with_output(input, output) return '{"undone":' .. (output or 'null') .. ',' .. string.sub(input, 2) end
    local input, output = actions.payload(action, 'input'), actions.payload(action, 'output')
    local shown_input, shown_output = actions.payload(action, 'shown_input'), actions.payload(action, 'shown_output')
    local undoer = {id = id, tool = tool, planner = action.planner, tenant = action.tenant, user = action.user, run = action.run,
      run_id = action.run_id, ancestors = action.ancestors, subjects = action.subjects, internal = true, undoes = action.id,
      idempotency_key = action.id .. '-u', revision = catalog.rules(tool).revision, uses = action.uses, lane = action.lane,
      circuit = action.circuit, replay_of = more.replay_of, replay = more.replay}
    budgets.charge(undoer, 1, 0, 0)  -- but never refused: a run that has used up its budget must still clean up
    lifecycle.create(undoer, {input = with_output(input, output),
      shown_input = (shown_input or shown_output) and with_output(shown_input or input, shown_output or output)},
      nil, more.line and function() ordered.join(undoer, {more.line}, undoer.order) end)
    return undoer
  end

  local function function_of(action)
    local tool = (catalog.rules(lanes.tool_of(action)) or NONE).undo
    return tool and catalog.rules(tool) and tool
  end

  -- Why the write cannot be undone, as an error.
  local function obstacle(action)
    if not action.ended_at then return {code = 'not_ended', message = 'The call has not ended. Wait for it or cancel it, and undo again.'} end
    if action.status ~= 'succeeded' then
      return {code = 'outcome_unknown', message = 'The call may or may not have taken effect. Settle it, and undo again.'}
    end
    if not function_of(action) then return {code = 'no_undo', message = 'The tool ' .. action.tool .. ' has no undo function.'} end
    if action.purged then return {code = 'no_undo', message = 'Its arguments and output are no longer kept.'} end
    return policy.refusal(action.planner, runs.chain(action.run), action.tool, 'write', true)
  end

  -- Whether the action may have changed something that is its run's to undo.
  function undo.concerns(action, ref)
    local effect = action.effect or (catalog.rules(action.tool) or NONE).effect
    return action.run == ref and effect ~= 'read' and not action.internal and not inner.is_part_of_undo(action)
      and (not action.replayed_by or action.status == 'succeeded')
      and (not action.ended_at or action.status == 'succeeded' or action.status == 'unknown' or action.doubt)
  end

  -- Returns the action that undoes it, or nil and an error.
  function undo.begin(action, ref)
    local undoer = actions.load(action.undone_by)
    if undoer then return undoer end
    local error = action.undone_by and {code = 'no_undo', message = 'Its undo has run, and is no longer kept.'} or obstacle(action)
    if error then return nil, error end
    action.undone_by = action.id .. '-u'
    actions.save(action)
    return create(action, action.undone_by, function_of(action), {line = '|' .. ref})
  end

  -- Replays an undo that did not succeed. Returns its replay, or nil and why there is none.
  function undo.replay(failed, id, signature)
    local action = actions.load(failed.undoes)
    local error = not action and {message = 'The call that it undoes is no longer kept.'} or obstacle(action)
    if error then return nil, error.message end
    action.undone_by = id
    actions.save(action)
    local replay = create(action, id, function_of(action), {replay_of = failed.id, replay = signature})
    replays.take_over(failed, replay, signature)
    return replay
  end

  -- What was undone may be asked for again. `undone:<tool's key>` names the undo, for the provider's key of that call.
  follow_ups.on('ended', function(undoer)
    local action = undoer.undoes and undoer.status == 'succeeded' and actions.load(undoer.undoes)
    if not (action and action.tool_key) then return end
    keys.pass_on(action, nil)
    call('SET', prefix .. 'undone:' .. action.tool_key, undoer.id, 'PX', config.keep_unknown)
  end)

  -- Under the key of the call that was undone, a provider would only repeat its old answer.
  hooks.add('tool_key', {prepares = function(item)
    local action = item.action
    if action.replay_of or action.key_from or not catalog.rules(action.tool).undo then return end
    local undoer = call('GET', prefix .. 'undone:' .. action.tool_key)
    if undoer then action.idempotency_key = string.sub(redis.sha1hex(action.idempotency_key .. undoer), 1, 32) end
  end})

  -- An outer call that runs anew makes again the inner calls that were undone.
  hooks.add('parent', {frees_key = function(item, holder)
    return holder.parent ~= item.action.parent and (actions.load(holder.undone_by) or NONE).status == 'succeeded'
  end})
end
