--@include matching
--@include reserve
-- Decides on one submitted call: it joins an action, is rejected, or becomes a new action.
-- Features have their say through hooks.lua.

local admission = {}
do
  -- The rest of Redis's memory is for what was accepted. Large calls stop first, so that small ones go on.
  local MEMORY_SHARE, MEMORY_SHARE_OF_LARGE, LARGE_INPUT = 0.8, 0.7, 16384
  local RECORD_BYTES = 1024
  local MEMORY_SHARE_OF_INNER = 0.95  -- an inner call is part of one that was accepted

  -- The reply for a call that was not recorded.
  function admission.refused(code, message) return encode({refused = code, message = message}) end

  local function memory_shortage(item)
    if item.action.parent and reserve.has_room(MEMORY_SHARE_OF_INNER, 2 * #item.input) then return nil end
    local share = #item.input > LARGE_INPUT and MEMORY_SHARE_OF_LARGE or MEMORY_SHARE
    return server.would_pass(share, 2 * #item.input) and 'Redis has used ' .. share * 100 .. '% of its maxmemory. Let the '
      .. 'backlog drain, give Redis more memory, or free what has ended with `executor-pool purge`.'
  end

  local function join(holder, item, how)
    -- Leaves a pointer under the call's id. Without it, a late copy of this request could find
    -- the key freed, and start a call that nobody waits for.
    if not memory_shortage(item) then call('SET', actions.key(item.action.id), '>' .. holder.id, 'PX', LONGEST_IN_TRANSIT) end
    matching.join(holder, item, how)
    return views.for_planner(holder, ',"duplicate":true')
  end

  local function forbidden(action, tool)
    return policy.refusal(action.planner, runs.chain(action.run), tool, catalog.rules(tool).effect, action.cleanup)
  end

  local function suggestion(action, near)
    for _, tool in ipairs(near) do
      if catalog.rules(tool) and not forbidden(action, tool) then return " Did you mean '" .. tool .. "'?" end
    end
    return ' Use one of the tools that you were given.'
  end

  -- Returns the error that keeps the call from its run; or nil and a reply that names the run's tenant, or has the planner wait.
  local function enter_run(action, specs)
    local run, error = runs.open(specs)
    runs.add_subjects(action, specs[#specs].subjects)
    if not run and error.code ~= 'forbidden' then return nil, encode({error = error}) end
    if not run then return error end
    if run.tenant and not action.tenant then return nil, encode({tenant = run.tenant}) end
    if run.tenant and run.tenant ~= action.tenant then
      return {code = 'forbidden', message = 'The run ' .. run.id .. ' is for another tenant than this call.'}
    end
    action.run = run.ref
    for i, ancestor in ipairs(runs.chain(run.ref)) do
      ancestor.closed_at = action.cleanup and ancestor.closed_at or nil
      runs.add_subjects(action, ancestor.subjects)
      if i > 1 then
        action.ancestors = action.ancestors or {}
        action.ancestors[i - 1] = ancestor.ref
      end
    end
  end

  local function accept(item, rejection)
    local action = item.action
    local shortage = memory_shortage(item)
    if shortage then return admission.refused('full', shortage) end
    if action.parent and server.would_pass(MEMORY_SHARE_OF_INNER, 0) then reserve.use(2 * #item.input + RECORD_BYTES, action.id) end
    if not (rejection or action.parent) and (meta.open or 0) + 0 >= config.max_open then
      return admission.refused('full', whole(config.max_open) .. ' actions are waiting or running. Let the backlog drain, '
        .. 'or raise EXECUTOR_POOL_MAX_OPEN on the workers.')
    end
    rejection = rejection or hooks.ask('permits', item) or budgets.reserve(action)

    -- Only a run remembers a rejection under its key.
    if rejection and (action.replay_of or not action.run) then action.caller_key = nil end
    if action.caller_key then keys.hold(action.caller_key, action) end
    if action.tool_key and not rejection then keys.hold(action.tool_key, action) end
    action.expires_at = item.expires_in and now + item.expires_in
    if item.features == NONE then
      lifecycle.create(action, item, rejection)
    else
      if not rejection then hooks.ask('prepares', item) end
      lifecycle.create(action, item, rejection, function() hooks.ask('admits', item) end)
      hooks.ask('recorded', item)
    end
    return action.status == 'queued' and '"queued"' or views.for_planner(action)
  end

  function admission.submit(item)
    local action = item.action
    local known, joined = actions.load_or_joined(action.id)
    known = known or actions.load(joined)
    if known then return views.for_planner(known, joined and ',"duplicate":true') end

    hooks.choose(item)
    local has_features = item.features ~= NONE
    local answer = has_features and hooks.ask('arrives', item)
    if answer then return answer end
    local rejection = item.objection
    local holder, question
    if item.runs then rejection, question = enter_run(action, item.runs) end
    if question then return question end

    local fault = item.rejection
    if fault and fault.near then fault.message, fault.near = fault.message .. suggestion(action, fault.near), nil end

    if action.caller_key then
      local other
      holder, question, other = matching.by_caller_key(item)
      if holder or question then return question or join(holder, item, 'caller_key') end
      if other then
        rejection, action.caller_key = rejection or fault or matching.conflict(other, 'This idempotency key'), nil
      end
    end

    -- A planner learns nothing of a tool that it may not call, not even what was wrong with the call.
    if catalog.rules(action.tool) then rejection = forbidden(action, action.tool) or rejection end
    rejection = rejection or fault or policy.omission(item) or catalog.oversized(action.tool, action.uses)
      or (has_features and hooks.ask('objects', item))

    if action.tool_key and not rejection then
      holder, question, rejection = matching.by_tool_key(item)
      if holder or question then return question or hooks.ask('would_join', item, holder) or join(holder, item, 'tool_key') end
    end
    if has_features and not rejection then
      holder, question = hooks.ask('finds', item)
      if holder or question then return question or join(holder, item, 'repeat') end
    end
    return accept(item, rejection)
  end
end
