--@include health
-- Carries out an operator's command on a tool, a limit or the policy.
--
-- Request: {command, name, by, reason}, with `override` for limit (absent: back to the published
--   figures) and `planners`, `digest` for policy (absent: no policy).
-- Reply: {done}, false where `name` is not known or nothing changed. Events: command.

local commands = {}

local function set_paused(paused)
  if not catalog.rules(request.name) then return false end
  health.of(request.name).paused = paused
  health.save(request.name)
  lanes.unpark(request.name)
  return true
end

function commands.pause() return set_paused(true) end
function commands.resume() return set_paused(nil) end

-- What still waits is refused by the next claim, or by the caller of this script.
function commands.retire()
  if not catalog.rules(request.name) then return false end
  for _, key in ipairs({'tools', 'rules', 'health'}) do call('HDEL', prefix .. key, request.name) end
  set_meta('catalog', whole(micros))
  lanes.unpark(request.name)
  return true
end

function commands.limit()
  if call('HEXISTS', prefix .. 'limits', request.name) == 0 then return false end
  if request.override then
    local override = decode(call('HGET', prefix .. 'overrides', request.name)) or {}
    for field, value in pairs(request.override) do override[field] = value end
    call('HSET', prefix .. 'overrides', request.name, encode(override))
  else
    call('HDEL', prefix .. 'overrides', request.name)
  end
  return true
end

function commands.policy()
  if meta.policy == request.digest then return false end
  call('DEL', prefix .. 'policy')
  for planner, rules in pairs(request.planners or {}) do call('HSET', prefix .. 'policy', planner, encode(rules)) end
  if request.digest then set_meta('policy', request.digest) else call('HDEL', prefix .. 'meta', 'policy') end
  return true
end

write_even_if_full()
local done = commands[request.command]()
if done then journal.command(request.command, {name = request.name, override = request.override, planners = request.planners}) end
return reply({done = done})
