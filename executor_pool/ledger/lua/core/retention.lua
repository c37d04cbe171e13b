--@include lifecycle
--@include scanning
-- Forgetting what was stored under a longer retention than today's.

local retention = {}
do
  local KEYS_TO_A_STEP = 200

  -- Walks all keys, and gives each action and run the expiry that today's settings say.
  function timers.retention(place)
    local found, next_place = scan(place, 'SCAN', prefix .. '*', KEYS_TO_A_STEP)
    for _, key in ipairs(found) do
      local kind, name = string.match(key, '^([^:]*):(.*)', 1 + #prefix)
      local action, run = kind == 'action' and actions.load(name), kind == 'run' and runs.get(name)
      if action and action.ended_at then
        actions.save(action)
        keys.retain(action)
      elseif run then
        runs.set_timer(run)
      end
    end
    if next_place ~= '0' then set_due('retention', next_place, now + 2) end
    return KEYS_TO_A_STEP
  end

  function retention.apply_settings(settings)
    for name, ms in pairs(settings) do
      if string.sub(name, 1, 5) == 'keep_' and ms < config[name] and meta.order then return set_due('retention', '0', now) end
    end
  end
end
