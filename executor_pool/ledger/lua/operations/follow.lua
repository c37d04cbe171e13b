-- Reads runs' events or states for a client that follows them, and gives it a notice of their next change.
--
-- Request: {client, asked = a list of {runs = specs from the root down, after = a cursor, for events}}.
-- Reply: for each {events, more} or {loop = its view, if it has one}, or {error}.

local room, replies = 1048576, {}

local function follow(asked)
  local ref, refusal = runs.find(asked.runs)
  if refusal then return encode({error = refusal}) end
  if not asked.after then
    local loop = loops.load(ref)
    results.listen('state ' .. ref, request.client)
    return loop.head and '{"loop":' .. loops.view(loop) .. '}' or '{}'
  end
  if room <= 0 then return '{"events":[],"more":true}' end
  local events, bytes, is_all = run_events.after(ref, asked.after, room)
  room = room - bytes
  if is_all then results.listen('events ' .. ref, request.client) end
  return '{"events":' .. array(events) .. member('more', tostring(not is_all)) .. '}'
end

for i, asked in ipairs(request.asked) do replies[i] = follow(asked) end
return reply(array(replies))
