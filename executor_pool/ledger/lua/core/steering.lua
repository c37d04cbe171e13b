--@include health
--@include mirror
--@include near_names
--@include releases
--@include retention
-- What operators have set: the policy, the pool's settings, limits' overrides and pauses. Workers and the audit keep a
-- copy of it, and of the catalog's names, to put back if Redis loses its data.
--
-- In `meta`, `policy_file` is the release of the last file that a worker applied. `policy_by_hand` is the same id if a
-- command has changed the policy since.

local steering = {NO_PLANNERS = '000000000000'}  -- how the digest of a policy begins that names no planner
do
  local POLICY_SOURCE = {'policy_file', 'policy_by_hand'}

  function steering.set_policy(digest, entries, at)
    -- Planners get the rules with the catalog, and must not judge another call by the old ones.
    if meta.catalog and (call('HGET', prefix .. 'policy', '[rules]') or nil) ~= entries['[rules]'] then
      set_meta('catalog', whole(math.max(micros, meta.catalog + 1)))
    end
    call('DEL', prefix .. 'policy')
    for planner, json in pairs(entries) do call('HSET', prefix .. 'policy', planner, json) end
    near_names.index(entries)
    meta.policy = digest or false
    if digest then set_meta('policy', digest) else call('HDEL', prefix .. 'meta', 'policy') end
    set_meta('policy_at', at)
  end

  function steering.set_pause(tool, pause)
    health.of(tool).paused = pause
    health.save(tool)
    lanes.unpark(tool)
  end

  -- Changes the named settings, and leaves the others. `false` takes one back to its default.
  function steering.configure(changes)
    local settings, after = decode(meta.config) or {}, {}
    for name, value in pairs(changes) do settings[name], after[name] = value or nil, value or 0 end
    retention.apply_settings(after)
    set_meta('config', encode(settings))
  end

  local function paused_tools()
    local paused = {}
    for tool, json in pairs(hash('health')) do paused[tool] = decode(json).paused end
    return paused
  end

  -- The audit's copy lacks the salt, with which its readers could guess the secrets that it masks.
  function steering.copy(is_for_audit)
    local copy = {version = meta.version or nil, epoch = meta.epoch or nil, salt = not is_for_audit and meta.salt or nil,
      audit = meta.audit or nil, tools = {}, paused = paused_tools(),
      policy_at = meta.policy_at or nil, policy = meta.policy or nil, planners = hash('policy'), config = meta.config or nil,
      steered_at = meta.steered_at or nil, overrides = hash('overrides'), releases = hash('releases')}
    for _, field in ipairs(POLICY_SOURCE) do copy[field] = meta[field] or nil end
    for _, tool in ipairs(call('HKEYS', prefix .. 'rules')) do copy.tools[tool] = true end
    return encode(copy)
  end

  -- A ledger that was emptied keeps the settings that it has been given since. One that is only behind takes the copy's.
  local function restore_settings(copy)
    local settings = decode(copy.config) or {}
    for name in pairs(copy.epoch ~= meta.epoch and decode(meta.config) or NONE) do settings[name] = nil end
    steering.configure(settings)
  end

  -- A worker that starts on a ledger which has lost a command's policy applies its old file, which had given way to that.
  local function has_revived_file(copy)
    local file = meta.policy_file
    return copy.policy_by_hand and copy.policy_by_hand ~= '' and file and meta.policy_by_hand ~= file and copy.releases[file]
  end

  -- A copy that is newer replaces the ledger's own. Otherwise it fills in what an emptied ledger has not been told since.
  local function restore_commands(copy)
    local is_newer = tonumber(copy.steered_at or 0) > tonumber(meta.steered_at or 0)
    local may_lack_some = (copy.is_audits and not meta.saved) or (meta.torn and copy.steered_at == meta.steered_at)
    if not (is_newer or may_lack_some) then return end
    if is_newer then
      call('DEL', prefix .. 'overrides')
      for tool in pairs(paused_tools()) do steering.set_pause(tool, nil) end
      set_meta('steered_at', copy.steered_at)
    end
    for name, json in pairs(copy.overrides) do call('HSETNX', prefix .. 'overrides', name, json) end
    for tool, pause in pairs(copy.paused) do steering.set_pause(tool, pause) end
  end

  -- Only what is newer than the ledger's own comes back. With `is_lost`, the ledger has lost data since the copy was made.
  function steering.restore(copy, is_lost)
    if is_lost then
      restore_settings(copy)
      for id, json in pairs(copy.releases) do call('HSET', prefix .. 'releases', id, json) end
    end
    if tonumber(copy.policy_at or 0) > tonumber(meta.policy_at or 0) or (is_lost and has_revived_file(copy)) then
      steering.set_policy(copy.policy, copy.planners, copy.policy_at)
      for _, field in ipairs(POLICY_SOURCE) do set_meta(field, copy[field] or '') end
    end
    restore_commands(copy)
  end

  mirror.define('steering', {merges = true, read = function() return steering.copy(true) end, write = function(_, json)
    local copy = decode(json)
    copy.is_audits = true
    steering.restore(copy, true)
  end})

  local version
  on_begin(function() version = meta.version end)
  on_reply(function()
    if meta.version ~= version then mirror.note('steering', '') end
  end)
end
