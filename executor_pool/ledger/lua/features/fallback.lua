--@include inner_writes
-- Fallbacks: another tool takes over a call whose attempts have run out, or whose breaker is open.
-- The call then holds that tool's key beside its own, and that tool's cost replaces the declared one.

local fallback = {}
do
  -- A change that may have happened must not be made again through another provider.
  hooks.add('fallback', {prepares = function(item)
    local action, original, tool = item.action, item.original, item.action.fallback.tool
    local follows_doubt = action.key_from or action.resumes or (original and (keys.may_have_taken_effect(original)))
    if follows_doubt or policy.refusal(action.planner, runs.chain(action.run), tool, catalog.rules(tool).effect, action.cleanup)
        or catalog.oversized(tool, action.fallback.uses) then
      action.fallback = nil
    end
  end})

  local function key_conflict(action, tool, digests)
    for _, digest in ipairs(digests or NONE) do
      local holder = keys.holder(digest)
      if holder and holder ~= action then
        return {code = 'key_conflict', message = 'The key of ' .. tool .. ' for these arguments belongs to another call ('
          .. holder.status .. ').'}
      end
    end
  end

  -- Gives the action the key and the cost of the tool that it falls back to, from `terms.tool_keys` and `terms.cost`.
  -- Returns the error that stands against that, with nothing changed.
  function fallback.adopt(action, tool, terms)
    local digest = (terms.tool_keys or NONE)[1]
    local error = digest ~= action.via_key and key_conflict(action, tool, terms.tool_keys)
    if not error and terms.cost and terms.cost ~= action.via_cost and action.via_cost ~= 0 then
      local declared = action.via_cost or not action.cost_reported and action.cost or 0
      error = budgets.add_cost(action, terms.cost - declared)
      if not error then action.via_cost = terms.cost end
    end
    if error or not digest or digest == action.via_key then return error or nil end
    keys.free(action, action.via_key)
    action.via_key = digest
    keys.hold(digest, action)
  end

  -- Makes the action a queued call of its fallback, in no lane yet. Otherwise it returns false, with nothing
  -- changed, and perhaps the error that stands against that.
  function fallback.switch(action)
    local terms = action.fallback
    if not terms or action.doubt or action.deferred or not catalog.rules(terms.tool) then return false end
    if action.writes and inner_writes.any_stands(action) then return false end
    local error = fallback.adopt(action, terms.tool, terms)
    if error then return false, error end
    lanes.remove(action)
    lifecycle.set_status(action, 'queued', terms.tool)
    action.uses, action.lane, action.revision = terms.uses, terms.lane, terms.revision
    action.terms, action.circuit = terms.terms, terms.circuit
    action.fallback, action.earlier_attempts = nil, action.attempts
    inner.borrow_anew(action)
    return true
  end
end
