-- Carries out an operator's command on a tool or a limit.
--
-- Request: {command, name, by, reason}, with `override` for limit (absent: back to the published figures).
-- Reply: {done}, false where `name` is not known. Events: command.

local commands = {}

local function set_pause(pause)
  if not catalog.rules(request.name) then return false end
  steering.set_pause(request.name, pause)
  return true
end

function commands.pause() return set_pause({by = request.by, reason = request.reason, at = now}) end
function commands.resume() return set_pause(nil) end

-- What still waits is refused by the next claim, or by the caller of this script.
function commands.retire()
  if not catalog.rules(request.name) then return false end
  for _, key in ipairs({'tools', 'rules', 'health'}) do call('HDEL', prefix .. key, request.name) end
  schedules.drop_declared(request.name, NONE)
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

server.replicate()
local done = commands[request.command]()
if done then
  new_version()
  set_meta('steered_at', meta.version)
  journal.command(request.command, {name = request.name, override = request.override})
end
return reply({done = done})
