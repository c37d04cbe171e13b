--@include lifecycle
-- Forgetting: runs whose time is up, and what was stored under a longer retention than today's.

local retention = {}
do
  local MOST_FORGOTTEN, KEYS_TO_A_STEP = 100, 200

  local function forget(ref)
    for _, child in ipairs(runs.get(ref) and call('SRANDMEMBER', prefix .. 'run-children:' .. ref, MOST_FORGOTTEN) or NONE) do
      set_due('run', child, now)  -- any others follow within the hour
    end
    runs.forget(ref)
  end

  function timers.run(ref)
    local run = runs.get(ref)
    if run and run.open > 0 then return set_due('run', ref, now + HOUR) end
    -- An earlier timer of this very round may have ended the run's last action.
    if run and runs.kept_until(run) > now then return set_due('run', ref, runs.kept_until(run)) end
    -- A sub-run's writes are also its ancestors' to undo.
    local parent = run and run.wrote and run.parent and runs.get(run.parent)
    if parent then return set_due('run', ref, math.max(runs.kept_until(parent), now + HOUR)) end
    local popped = call('ZPOPMIN', prefix .. 'run-actions:' .. ref, MOST_FORGOTTEN)
    for i = 1, #popped, 2 do
      local action = actions.load(popped[i])
      if action then
        action.pins = (action.pins or 0) > 1 and action.pins - 1 or nil
        actions.save(action)
        if action.ended_at then keys.retain(action) end
      end
    end
    if #popped == 2 * MOST_FORGOTTEN then set_due('run', ref, now) else forget(ref) end
    return #popped / 2
  end

  -- Walks all keys, and gives each action and run the expiry that today's settings say.
  function timers.retention(cursor)
    local page = call('SCAN', cursor, 'MATCH', prefix .. '*', 'COUNT', KEYS_TO_A_STEP)
    for _, key in ipairs(page[2]) do
      local kind, name = string.match(key, '^([^:]*):(.*)', 1 + #prefix)
      local action, run = kind == 'action' and actions.load(name), kind == 'run' and runs.get(name)
      if action and action.ended_at then
        actions.save(action)
        keys.retain(action)
      elseif run then
        set_due('run', name, runs.kept_until(run))
      end
    end
    if page[1] ~= '0' then set_due('retention', page[1], now + 2) end
    return KEYS_TO_A_STEP
  end

  function retention.apply_settings(settings)
    for name, ms in pairs(settings) do
      if string.sub(name, 1, 5) == 'keep_' and ms < config[name] and meta.order then return set_due('retention', '0', now) end
    end
  end
end
