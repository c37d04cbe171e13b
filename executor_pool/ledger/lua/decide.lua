--@include lifecycle
-- Records a person's decision on one action. The first decision wins.
--
-- Request: {id, verdict, by, reason, output, token}. `verdict` is approve or deny for an action that
--   awaits approval, succeeded or failed for an `unknown` one.
-- Reply: null if there is no such action, else its view with `applied`. `token` tells a request
--   that was sent again from somebody else's.
-- Events: approved, ended, amended.

write_even_if_full()
local action = actions.load(request.id)
if not action then return 'null' end
local verdict = request.verdict
local decision = {verdict = verdict, by = request.by, reason = request.reason, at = now, token = request.token}
local because = request.reason and ': ' .. request.reason or '.'
lifecycle.expire_if_late(action)

if action.status == 'awaiting_approval' and verdict == 'approve' then
  clear_due('expire', action.id)
  action.approval = decision
  lifecycle.set_status(action, 'queued')
  lifecycle.enqueue(action)
  journal.add('approved', action, actions.save(action))
elseif action.status == 'awaiting_approval' and verdict == 'deny' then
  action.approval = decision
  lifecycle.finish(action, 'rejected', {error = {code = 'denied', message = 'A person denied this call' .. because}})
elseif action.status == 'unknown' and verdict == 'succeeded' then
  lifecycle.amend(action, verdict, {output = request.output}, decision)
elseif action.status == 'unknown' and verdict == 'failed' then
  lifecycle.amend(action, verdict, {error = {code = 'resolved', message = 'The call took no effect' .. because}}, decision)
end

local applied = (action.approval or {}).token == request.token or (action.resolution or {}).token == request.token
return reply(actions.view(action, member('applied', tostring(applied))))
