--@include approval
--@include replays
--@include inner
--@include files
--@include undo
--@include schedules
-- Decides on one submitted call: it joins an action, is rejected, or becomes a new action.

local admission = {}
do
  -- The rest of Redis's memory is for what was accepted. Large calls stop first, so that small ones go on.
  local MEMORY_SHARE, MEMORY_SHARE_OF_LARGE, LARGE_INPUT = 0.8, 0.7, 16384

  local function refused(code, message) return encode({refused = code, message = message}) end

  local function memory_shortage(item)
    local share = #item.input > LARGE_INPUT and MEMORY_SHARE_OF_LARGE or MEMORY_SHARE
    return server.would_pass(share, 2 * #item.input) and 'Redis has used ' .. share * 100 .. '% of its maxmemory. Let the '
      .. 'backlog drain, give Redis more memory, or free what has ended with `executor-pool purge`.'
  end

  -- Whether the call is the holder's, as a `Likeness` (see wire.py); or else nil and a reply that has the planner
  -- compare the two. Fingerprints leave out defaults, so they tell only under one schema. No approver changes them.
  local function is_same(holder, item)
    local action = item.action
    if holder.tool ~= action.tool then return false end
    if action.cached and holder.tool_key == action.tool_key then return true end
    local verdict = (item.compared or NONE)[holder.id]
    if verdict ~= nil then return verdict end
    local is_alike = holder.fingerprint == action.fingerprint
    if holder.purged then return is_alike and (holder.changed and 'submitted' or true) end
    if is_alike and holder.revision == action.revision and not (holder.via or holder.changed) then return true end
    return nil, '{"compare":' .. encode(holder.id) .. member('input', actions.payload(holder, 'input')) .. '}'
  end

  local function conflict(holder, whose)
    return {code = 'key_conflict', message = whose .. ' already belongs to a call of ' .. holder.tool
      .. ' with other arguments (' .. holder.status .. '). Send the same arguments to get its result.'}
  end

  local function join(holder, item, how)
    local action = item.action
    if item.occurrence then schedules.move_on(item.occurrence, holder.id) end
    -- Or a late copy of this request would find the key freed, and start a call that nobody waits for.
    if not memory_shortage(item) then call('SET', actions.key(action.id), '>' .. holder.id, 'PX', LONGEST_IN_TRANSIT) end
    files.join(holder, action)
    if action.run then keys.pin(holder, action.run) end
    if action.parent then inner.keep(holder, action.parent) end
    -- The caller's key would lead on to the holder's replay, which may be another call.
    if how == 'tool_key' and action.caller_key and keys.last_replay(holder) == holder then
      keys.add_callers(action.caller_key, holder)
    end
    if holder.ended_at and holder.spilled then keys.retain(holder) end  -- the retention may have grown since it ended
    journal.add('joined', holder, actions.save(holder))
    journal.attach('data', encode({planner = action.planner, run = action.run, tenant = action.tenant, key = action.key, by = how}))
    return views.for_planner(holder, ',"duplicate":true')
  end

  -- The action that the tool's key leads to, under today's schema or as an earlier one spelled it.
  -- One that can no longer start in time gives the key up first.
  local function tool_key_holder(item)
    local action = item.action
    if action.cached then
      local holder = keys.holder(action.tool_key)
      local is_fresh = holder and not lifecycle.expire_if_late(holder) and not holder.purged and not holder.cancel
        and (not holder.ended_at or holder.ended_at + action.cached >= now)
      return is_fresh and holder or nil, action.tool_key
    end
    for i = 0, #(item.other_keys or NONE) do
      local digest = i == 0 and action.tool_key or item.other_keys[i]
      local holder = keys.holder(digest)
      if holder and lifecycle.expire_if_late(holder) then holder = keys.holder(digest) end
      if holder and (i == 0 or keys.may_be_respelled(holder, action.revision) or i <= item.exact_keys) then return holder, digest end
    end
  end

  -- A key in doubt is lent to a replay that somebody asked for, or to the same call of a tool that is safe to repeat.
  local function lends_key(holder, original, same)
    if not holder.ended_at or holder.status == 'succeeded' then return false end
    if original and (holder.id == original.id or holder == keys.lender(original)) then return true end
    return same and holder.status ~= 'unknown' and catalog.rules(holder.tool).effect ~= 'write'
  end

  local function forbidden(action, tool)
    return policy.refusal(action.planner, runs.chain(action.run), tool, catalog.rules(tool).effect)
  end

  local function suggestion(action, near)
    for _, tool in ipairs(near) do
      if catalog.rules(tool) and not forbidden(action, tool) then return " Did you mean '" .. tool .. "'?" end
    end
    return ' Use one of the tools that you were given.'
  end

  -- Returns the error that keeps the call from its run; or nil and a reply that names the run's tenant.
  local function enter_run(action, specs)
    local run, error = runs.open(specs)
    if not run then return error end
    if run.tenant and not action.tenant then return nil, encode({tenant = run.tenant}) end
    if run.tenant and run.tenant ~= action.tenant then
      return {code = 'forbidden', message = 'The run ' .. run.id .. ' is for another tenant than this call.'}
    end
    action.run = run.ref
    runs.note_tenant(run.ref, action.tenant)
    for i, ancestor in ipairs(runs.chain(run.ref)) do
      ancestor.closed_at = nil
      runs.add_subjects(action, ancestor.subjects)
      if i > 1 then
        action.ancestors = action.ancestors or {}
        action.ancestors[i - 1] = ancestor.ref
      end
    end
  end

  local function accept(item, original, rejection, key_is_free)
    local action = item.action
    local shortage = memory_shortage(item)
    if shortage then return refused('full', shortage) end
    if not rejection and (meta.open or 0) + 0 >= config.max_open then
      return refused('full', whole(config.max_open) .. ' actions are waiting or running. Let the backlog drain, '
        .. 'or raise EXECUTOR_POOL_MAX_OPEN on the workers.')
    end
    rejection = rejection or budgets.reserve(action)
    local fallback = action.fallback
    local follows_doubt = action.key_from or (original and (original.doubt or original.status == 'unknown'))
    if fallback and (follows_doubt or forbidden(action, fallback.tool) or catalog.oversized(fallback.tool, fallback.uses)) then
      action.fallback = nil
    end

    -- Only a run remembers a rejection under its key.
    if not key_is_free or (rejection and (original or not action.run)) then action.caller_key = nil end
    if action.caller_key then keys.hold(action.caller_key, action) end
    if action.tool_key and not rejection then
      keys.hold(action.tool_key, action)
      if not (original or action.key_from) then undo.renew_provider_key(action) end
    end
    action.start_at = item.delay and now + item.delay or item.start_at
    action.expires_at = item.expires_in and math.max(now, action.start_at or 0) + item.expires_in
    if item.occurrence then schedules.move_on(item.occurrence, action.id) end
    lifecycle.create(action, item, rejection, item.needs_approval and approval.ask)
    if rejection then return views.for_planner(action) end
    if original then replays.take_over(original, action, action.replay) end
    if action.status == 'awaiting_approval' then follow_ups.announce('awaits_approval', action) end
    return action.status == 'queued' and '"queued"' or views.for_planner(action)
  end

  function admission.submit(item)
    local action = item.action
    local known, joined = actions.load_or_joined(action.id)
    known = known or actions.load(joined)
    if known then return views.for_planner(known, joined and ',"duplicate":true') end

    local original, rejection, question
    if item.replay then
      local earlier, why
      original, earlier, why = replays.original(item)
      if not original then return earlier and views.for_planner(earlier, ',"duplicate":true') or refused('not_replayable', why) end
    end
    if item.occurrence then
      local is_due, open = schedules.is_due(item.occurrence)
      if not is_due then return refused('not_due', 'Another worker has submitted this occurrence.') end
      rejection = open and {code = 'skipped', message = 'The occurrence before it, ' .. open.id .. ', had not ended.'} or nil
    end
    if item.runs then rejection, question = enter_run(action, item.runs) end
    if question then return question end

    local fault = item.rejection
    if fault and fault.near then fault.message, fault.near = fault.message .. suggestion(action, fault.near), nil end

    local holder, same = keys.callers_action(action.caller_key), nil
    local key_is_free = not holder or (original and holder.id == original.id)
      or (action.parent and holder.parent ~= action.parent and undo.is_done(holder))
    if not key_is_free then
      -- A rejection spends no key: only the run that met it gets it again.
      key_is_free = holder.status == 'rejected' and not holder.replay_of
      if not key_is_free or keys.is_pinned_by(holder, action.run) then
        if item.any_arguments then same = true else same, question = is_same(holder, item) end
        if same or question then return question or join(holder, item, 'caller_key') end
      end
      if not key_is_free then rejection = rejection or fault or conflict(holder, 'This idempotency key') end
    end

    -- A planner learns nothing of a tool that it may not call, not even what was wrong with the call.
    if catalog.rules(action.tool) then rejection = forbidden(action, action.tool) or rejection end
    rejection = rejection or fault or catalog.oversized(action.tool, action.uses) or (action.parent and inner.admit(action))

    local digest
    holder = nil
    if action.tool_key and not rejection then holder, digest = tool_key_holder(item) end
    if holder and action.parent and inner.is_within(action, holder) then
      rejection = {code = 'would_deadlock', message = "The tool's key belongs to a call that this one is part of."}
    elseif holder then
      same, question = is_same(holder, item)
      if question then return question end
      if lends_key(holder, original, same == true) then
        action.key_from, action.tool_key = holder.id, digest
        if same == true then action.idempotency_key = holder.idempotency_key end
      elseif same then
        if original then replays.take_over(original, holder, action.replay) end
        return join(holder, item, 'tool_key')
      else
        rejection = conflict(holder, "The tool's key for these arguments")
      end
    end
    return accept(item, original, rejection, key_is_free)
  end
end
