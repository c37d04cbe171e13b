-- Accepts, joins or rejects a batch of calls.
--
-- Request: {catalog, calls}. Each call is a `CallRequest` (see wire.py), worked out against catalog version `catalog`.
-- Reply: {"stale": true} if the catalog has changed since, with nothing done. Otherwise for each call
--   "queued", an action's view, or with nothing recorded {refused, message}, {tenant} or {compare, input}.
-- Sent again, it finds each id, also that of a call that joined another, and changes nothing.

if (setting('catalog') or '') ~= request.catalog then return '{"stale":true}' end
if server.lacks_replicas() then return redis.error_reply(server.NO_REPLICAS) end
local is_cut_off = server.is_cut_off()
for _, item in ipairs(request.calls) do
  local rules = is_cut_off and catalog.rules(item.action.tool)
  if rules and rules.effect ~= 'read' then return redis.error_reply(server.CUT_OFF) end
  if item.rejection and item.rejection.code == 'unknown_tool' and now < (tonumber(meta.restoring_till) or 0) then
    return redis.error_reply('BUSY it has lost its data, and the workers are putting their tools back')
  end
end
server.replicate(true)
local replies = {}
local backlog = journal.backlog()
for i, item in ipairs(request.calls) do
  -- Inner calls go on for longer, so that what was accepted can end.
  if backlog > (item.action.parent and 2 or 1) and call('EXISTS', actions.key(item.action.id)) == 0 then
    replies[i] = admission.refused('full', 'the journal is full of events that the audit lacks. Start `executor-pool recorder`, '
      .. 'raise EXECUTOR_POOL_JOURNAL_MB on the workers, or give the audit up with `executor-pool audit detach`.')
  else
    replies[i] = admission.submit(item)
  end
end
return reply(array(replies))
