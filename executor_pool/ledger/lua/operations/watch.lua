-- Reads actions for a planner. With `waiter` it signs that client up for the results of those that have not ended.
-- A planner reads a large output from `payload:<id>` itself, which takes Redis a fraction of the time.
--
-- Request: {ids, waiter}. Reply: for each id null, or its view with `waiting`, `prompt` and `progress`.
--   The list ends early once it is large.
-- Events: ended, for an action that expired while no worker was up.

local MOST_BYTES = 524288

local function view_of(action)
  if not action then return 'null' end
  if action.ended_at or lifecycle.expire_if_late(action) then
    if views.needs_replicas(action) then server.replicate() end
    return views.for_planner(action)
  end
  if request.waiter then results.sign_up(action, request.waiter) end
  return views.for_planner(action, member('waiting', encode(waiting(action))) .. member('prompt', prompts.view(action))
    .. member('progress', actions.payload(action, 'progress')))
end

local replies, bytes = {}, 0
for i, id in ipairs(request.ids) do
  replies[i] = view_of(actions.load(id))
  bytes = bytes + #replies[i]
  if bytes > MOST_BYTES then break end
end
return reply(array(replies))
