-- Cancels actions: a waiting one ends now, a running one is marked for its worker to stop.
--
-- Request: {ids, by, reason, planner, run, erases}. With `planner` or `run`, others' actions are left alone,
--   as is a cached read that others have joined. So are a run's undos, which clean up after it.
--   `erases` says that the actions are about to be erased, so no `on_end` function is told of them.
-- Reply: for each id "cancelled", "stopping", "ended", "not_owner" or "missing".
-- Events: ended, cancel_requested.

local function cancel(action)
  if not action then return 'missing' end
  if action.status == 'cancelled' then return 'cancelled' end
  -- A request that is sent again gets the same answer.
  if action.status == 'unknown' and action.deferred and action.cancel then return 'stopping' end
  if action.ended_at then return 'ended' end
  if (request.planner and request.planner ~= action.planner) or (request.run and request.run ~= action.run) then
    return 'not_owner'
  end
  if action.read_shared and (request.planner or request.run) then return 'not_owner' end
  if request.run and (action.undoes or action.cleanup) then return 'not_owner' end
  if action.cancel and (action.deferred or call('HEXISTS', prefix .. 'stops', action.id) == 1) then return 'stopping' end
  action.cancel = {by = request.by, reason = request.reason, at = now}
  if action.deferred and not action.lease then
    deferred.cancel(action)
    return action.status == 'cancelled' and 'cancelled' or 'stopping'
  elseif action.status ~= 'running' then
    lifecycle.finish(action, 'cancelled', {error = lifecycle.cancellation(action)})
    return 'cancelled'
  end
  if not action.deferred then call('HSET', prefix .. 'stops', action.id, action.lease) end  -- a poll is let finish
  journal.add('cancel_requested', action, actions.save(action))
  return 'stopping'
end

server.replicate()
local replies = {}
for i, id in ipairs(request.ids) do replies[i] = '"' .. cancel(actions.load(id)) .. '"' end
return reply(array(replies))
