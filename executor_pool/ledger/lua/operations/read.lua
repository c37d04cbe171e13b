-- Reads actions as an operator may see them: masked, and with the reason they wait.
--
-- Request: {ids, brief, unmasked}. `brief` leaves out all payloads, or with `small_input` all but an input
--   that is small and has nothing to mask. `unmasked` gives the real input.
-- Reply: for each id null or {id, action, waiting, input, output, report, progress}. The list ends
--   early once it is large.

local MOST_BYTES = 1048576

local function small_input(action)
  return not (action.spilled and call('HEXISTS', actions.payload_key(action.id), 'shown_input') == 1) and action.input
end

local function payloads(action)
  if request.brief then return member('input', request.small_input and small_input(action)) end
  local function get(name) return name and actions.payload(action, name) end
  return member('input', not request.unmasked and get('shown_input') or get('input'))
    .. member('output', get('shown_output') or get('output'))
    .. member('report', get(action.report_at)) .. member('progress', get('progress'))
end

local replies, bytes = {}, 0
for i, id in ipairs(request.ids) do
  local action = actions.load_whole(id)
  local why = action and waiting(action)
  replies[i] = action and views.for_pool(action, member('waiting', why and encode(why)) .. payloads(action))
    or 'null'
  bytes = bytes + #replies[i]
  if bytes > MOST_BYTES then break end
end
return array(replies)
