--@include lifecycle
--@include waiting
-- Reads actions, and signs a client up for the results of those that have not ended.
--
-- Request: {ids, waiter, explain}. Reply: for each id null, or its view with `waiting` and `progress`.
-- Events: ended, for an action that expired while no worker was up.

write_even_if_full()
local views = {}
for i, id in ipairs(request.ids) do
  local action = actions.load(id)
  if not action then
    views[i] = 'null'
  elseif action.ended_at or lifecycle.expire_if_late(action) then
    views[i] = actions.view(action)
  else
    if request.waiter and request.waiter ~= action.waiter then actions.link(action, 'waiter', request.waiter) end
    views[i] = actions.view(action, member('waiting', request.explain and encode(waiting(action)))
      .. member('progress', call('HGET', actions.key(id), 'progress')))
  end
end
return reply(array(views))
