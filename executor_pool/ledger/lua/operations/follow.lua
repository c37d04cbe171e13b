-- Reads runs' events or states for a client that follows them, and gives it a notice of their next change.
--
-- Request: {client, asked = a list of {runs = specs from the root down, after = a cursor, for events}}.
-- Reply: for each {events, more, ref, gone = those after the cursor are no longer kept},
--   {loop = its view, if it has one}, or {error}.

local room, replies = 1048576, {}

-- A run leaves its events behind when it moves to the archive, so only its latest cursor still holds.
local function is_gone(ref, cursor)
  if cursor == '0' or call('EXISTS', run_events.key(ref)) == 1 then return false end
  local last = archive.last_event(runs.get(ref) or NONE) or loops.load(ref).last_event or '0'
  return last ~= '0' and last ~= cursor
end

local function follow(asked)
  local ref, refusal = (asked.after and runs.find_record or runs.find)(asked.runs)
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
  return '{"events":' .. array(events) .. member('more', tostring(not is_all)) .. member('ref', runs.get(ref) and encode(ref))
    .. member('gone', not events[1] and is_gone(ref, asked.after) and 'true') .. '}'
end

for i, asked in ipairs(request.asked) do replies[i] = follow(asked) end
return reply(array(replies))
