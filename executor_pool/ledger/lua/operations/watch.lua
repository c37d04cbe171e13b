-- Reads actions for a planner. With `waiter` it also fetches large outputs, and signs that client up
-- for the results of those that have not ended.
--
-- Request: {ids, waiter}. Reply: for each id null, or its view with `waiting`, `prompt` and `progress`.
--   The list ends early once it is large.
-- Events: ended, for an action that expired while no worker was up.

local MOST_BYTES = 524288

-- The view's JSON, in one piece, or in three around a large output.
local function view_of(action)
  if not action then return 'null' end
  if action.ended_at or lifecycle.expire_if_late(action) then
    if views.needs_replicas(action) then server.replicate() end
    local output = request.waiter and views.must_fetch(action) and actions.payload(action, 'output')
    if output then return '{"action":' .. views.summary(action) .. ',"output":', output, '}' end
    return views.for_planner(action)
  end
  if request.waiter then results.sign_up(action, request.waiter) end
  return views.for_planner(action, member('waiting', encode(waiting(action))) .. member('prompt', prompts.view(action))
    .. member('progress', actions.payload(action, 'progress')))
end

local pieces, bytes = {'['}, 0
for i, id in ipairs(request.ids) do
  if i > 1 then pieces[#pieces + 1] = ',' end
  for _, piece in ipairs({view_of(actions.load(id))}) do pieces[#pieces + 1], bytes = piece, bytes + #piece end
  if bytes > MOST_BYTES then break end
end
pieces[#pieces + 1] = ']'
flush()
return pieces
