-- Takes a worker's reports, and then starts what may start now.
--
-- Request: {worker, group, lease_ms, reports, claim, urgent}. `urgent` reports are taken however full Redis is.
-- Reply: {due_in, put_off, claimed = [{id, action, input, checkpoint, memory, review, rival}]}.
-- Sent again, it changes nothing more, and returns the same actions.

-- The replica that did not confirm this claim may be the master now, and start the same writes.
if request.claim and server.is_cut_off() and call('EXISTS', prefix .. 'lease:' .. request.claim.lease) == 1 then
  return redis.error_reply(server.CUT_OFF)
end

local put_off = request.reports and reports.take(request.reports, not request.urgent) or NONE
local pieces = {}
if request.claim then
  claims.open(request.claim)
  if not (claims.repeat_earlier() or server.lacks_replicas()) then
    claims.take_unjudged()
    fairness.take()
  end
  pieces = claims.close()
end
if #put_off > 0 then pieces[#pieces + 1] = member('put_off', array(put_off)) end
return reply_with_due(pieces)
