-- Takes failures off the list of what needs a person. They can still be replayed.
--
-- Request: {ids, by, reason}. Reply: for each id whether it is a failure that is now dismissed.
-- Events: dismissed.

server.replicate()
local replies = {}
for i, id in ipairs(request.ids) do
  local action = actions.load(id)
  replies[i] = tostring(action ~= nil and action.status == 'failed')
  if replies[i] == 'true' and not action.dismissal then
    action.dismissal = {by = request.by, reason = request.reason, at = now}
    lifecycle.unlist('failed', action)
    journal.add('dismissed', action, actions.save(action))
  end
end
return reply(array(replies))
