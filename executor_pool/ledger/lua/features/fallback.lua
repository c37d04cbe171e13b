--@include hooks
--@include lifecycle
-- Fallbacks: another tool takes over a call whose attempts have run out, or whose breaker is open.

local fallback = {}
do
  -- A change that may have happened must not be made again through another provider.
  hooks.add('fallback', {prepares = function(item)
    local action, original, tool = item.action, item.original, item.action.fallback.tool
    local follows_doubt = action.key_from or (original and (original.doubt or original.status == 'unknown'))
    if follows_doubt or policy.refusal(action.planner, runs.chain(action.run), tool, catalog.rules(tool).effect)
        or catalog.oversized(tool, action.fallback.uses) then
      action.fallback = nil
    end
  end})

  -- Makes the action a queued call of its fallback, in no lane yet. Returns false, with nothing changed, if it may not be.
  function fallback.switch(action)
    local terms = action.fallback
    if not terms or action.doubt or action.deferred or not catalog.rules(terms.tool) then return false end
    lanes.remove(action)
    lifecycle.set_status(action, 'queued', terms.tool)
    action.uses, action.lane, action.revision = terms.uses, terms.lane, terms.revision
    action.terms, action.circuit = terms.terms, terms.circuit
    action.fallback, action.earlier_attempts = nil, action.attempts
    return true
  end
end
