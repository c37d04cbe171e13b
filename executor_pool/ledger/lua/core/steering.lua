--@include health
-- What operators have set: the policy, limits' overrides and pauses. Workers keep a copy of it, and of
-- the catalog's names, to put back if Redis loses its data.

local steering = {}
do
  function steering.set_policy(digest, entries, at)
    call('DEL', prefix .. 'policy')
    for planner, json in pairs(entries) do call('HSET', prefix .. 'policy', planner, json) end
    meta.policy = digest or false
    if digest then set_meta('policy', digest) else call('HDEL', prefix .. 'meta', 'policy') end
    set_meta('policy_at', at)
  end

  function steering.set_pause(tool, pause)
    health.of(tool).paused = pause
    health.save(tool)
    lanes.unpark(tool)
  end

  function steering.copy()
    local copy = {version = meta.version or nil, epoch = meta.epoch or nil, salt = meta.salt or nil, tools = {}, paused = {},
      policy_at = meta.policy_at or nil, policy = meta.policy or nil, planners = hash('policy'),
      steered_at = meta.steered_at or nil, overrides = hash('overrides')}
    for _, tool in ipairs(call('HKEYS', prefix .. 'rules')) do copy.tools[tool], copy.paused[tool] = true, health.of(tool).paused end
    return encode(copy)
  end

  -- Only what is newer than the ledger's own comes back.
  function steering.restore(copy)
    if tonumber(copy.policy_at or 0) > tonumber(meta.policy_at or 0) then steering.set_policy(copy.policy, copy.planners, copy.policy_at) end
    if tonumber(copy.steered_at or 0) <= tonumber(meta.steered_at or 0) then return end
    for name, json in pairs(copy.overrides) do call('HSET', prefix .. 'overrides', name, json) end
    for tool, pause in pairs(copy.paused) do steering.set_pause(tool, pause) end
    set_meta('steered_at', copy.steered_at)
  end
end
