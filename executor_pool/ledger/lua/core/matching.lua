--@include hooks
--@include lifecycle
-- Finds out whether the ledger has a call already, by its keys. `item` is the call's `CallRequest` (see wire.py).

local matching = {}
do
  -- `is_same` for a holder of whose arguments only digests are left.
  local function has_digests_of(holder, action, may_ask)
    local sent, taken = remembered.digests(holder)
    local is_sent = sent == remembered.start_of(action.fingerprint)
    local values = action.judged and action.judged.stated or not action.unjudged and action.fingerprint
    if (values and taken == remembered.start_of(values)) or (is_sent and sent == taken) then return true end
    if is_sent then return 'submitted' end
    -- Another revision may have spelled them otherwise. An approver's change hides which one the holder was sent under.
    if not may_ask or action.judged or (holder.revision == action.revision and not holder.changed) then return false end
    return nil, encode({compare = holder.id, sent = sent, taken = (values or sent == taken) and taken or nil})
  end

  -- Whether the call is the holder's, as a `Likeness` (see wire.py); or else nil and a reply that has the planner
  -- compare the two. Fingerprints leave out defaults, so they tell only under one schema. No approver changes them.
  -- With `or_fallback`, a call of the tool that the holder has fallen back to may be the same too.
  function matching.is_same(holder, item, or_fallback)
    local action = item.action
    if holder.tool ~= action.tool and not (or_fallback and holder.via == action.tool) then return false end
    if action.cached and holder.tool_key == action.tool_key then return true end
    local verdict = (item.compared or NONE)[holder.id]
    if holder.purged and not verdict then return has_digests_of(holder, action, verdict == nil) end
    if verdict ~= nil then return verdict end
    local is_alike = holder.fingerprint == action.fingerprint
      or (holder.judged and action.judged and holder.terms == item.terms and holder.judged.stated == action.judged.stated)
    -- A worker gives a call that takes up another's work the defaults of that one.
    local may_run_otherwise = holder.via or holder.changed or (holder.judged and (holder.key_from or holder.resumes))
    if is_alike and holder.revision == action.revision and not may_run_otherwise then return true end
    item.asked_about = holder.id
    return nil, '{"compare":' .. encode(holder.id) .. member('input', actions.payload(holder, 'input')) .. '}'
  end

  function matching.conflict(holder, whose)
    return {code = 'key_conflict', message = whose .. ' already belongs to a call of ' .. holder.tool
      .. ' with other arguments (' .. holder.status .. '). Send the same arguments to get its result.'}
  end

  -- Looks up the caller's key. Returns the action to join; or nil, a question to the planner, and
  -- the action that keeps the key from this call.
  function matching.by_caller_key(item)
    local action = item.action
    local holder = keys.callers_action(action.caller_key)
    if not holder or hooks.ask('frees_key', item, holder) then return nil end
    -- A rejection spends no key: only the run that met it gets it again.
    local is_free = holder.status == 'rejected' and not holder.replay_of
    if is_free and not keys.is_pinned_by(holder, action.run) then return nil end
    -- A key that was made of the call itself leads to the same call, unless a replay has corrected that.
    local same, question = item.any_arguments or (item.derived_key and not holder.replay_of), nil
    if not same then same, question = matching.is_same(holder, item) end
    return same and holder or nil, question, not is_free and holder or nil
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

  -- A call in doubt lends its key to the same call, if the tool is safe to repeat.
  local function may_repeat(holder, action, same)
    return same and holder.ended_at and holder.status ~= 'succeeded' and holder.status ~= 'unknown'
      and catalog.rules(action.tool).effect ~= 'write'
  end

  -- Looks up the tool's key. Returns the action to join; or nil, a question to the planner, and the error that
  -- rejects the call. If all three are nil the call may take `action.tool_key`, perhaps on loan from `action.key_from`.
  function matching.by_tool_key(item)
    local action = item.action
    local holder, digest = tool_key_holder(item)
    if not holder then return nil end
    local verdict = hooks.ask('meets', item, holder)
    if verdict then return nil, nil, verdict ~= true and verdict or nil end
    local same, question = matching.is_same(holder, item, true)
    if question then return nil, question end
    if may_repeat(holder, action, same == true) or (holder.ended_at and hooks.ask('borrows_key', item, holder, same == true)) then
      action.key_from, action.tool_key = holder.id, digest
      if same == true then action.idempotency_key = holder.idempotency_key or holder.id end
      return nil
    end
    if same then return holder end
    return nil, nil, matching.conflict(holder, "The tool's key for these arguments")
  end

  -- Has the call share the holder's outcome. `how` names what led to it: "caller_key", "tool_key", or
  -- "repeat" where a feature has found it.
  function matching.join(holder, item, how)
    local action = item.action
    item.joined_by = how
    follow_ups.announce('joined', holder, item)
    if action.run then keys.pin(holder, action.run) end
    -- If the holder has a replay, the caller's key would lead on to that, which may be another call.
    if how ~= 'caller_key' and action.caller_key and keys.last_replay(holder) == holder then
      keys.add_callers(action.caller_key, holder)
    end
    if holder.ended_at then keys.retain_payloads(holder) end  -- the retention may have grown since it ended
    journal.add('joined', holder, actions.save(holder))
    journal.attach('data', encode({planner = action.planner, run = action.run, tenant = action.tenant, user = action.user,
      subjects = item.own_subjects, key = action.key, by = how}))
  end
end
