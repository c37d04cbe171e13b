-- Records a person's decision on one action. The first decision wins.
--
-- Request: {id, verdict, by, reason, output, change, number, token}. `verdict` is succeeded or failed for an
--   `unknown` action. It is approve or deny for one that awaits approval, and `number` then says which of the action's
--   requests for approval it answers. `change` is a `Change` of the arguments (see review.py).
-- Reply: null if there is no such action, {error}, or {id, action, input, applied} as of the decision.
--   `token` tells a request that was sent again from somebody else's.
-- Events: approved, ended, amended.

local action = actions.load(request.id)
if not action then return 'null' end
local verdict = request.verdict
local decision = {verdict = verdict, by = request.by, reason = request.reason, at = now}
server.replicate()
lifecycle.expire_if_late(action)

local function decided(is_applied)
  local input = actions.payload(action, 'shown_input') or actions.payload(action, 'input')
  return reply(views.for_pool(action, member('applied', tostring(is_applied)) .. member('input', is_applied and input)))
end

-- An approval that is sent again must not answer a question that was asked since.
local is_repeat = action.decided == request.token
if is_repeat or action.status ~= ((verdict == 'approve' or verdict == 'deny') and 'awaiting_approval' or 'unknown') then
  return decided(is_repeat)
end

-- Whoever answers the tool's own question must not thereby pass the tool's `approval` rule without its role.
local function change_arguments(change)
  if action.doubt or action.deferred then
    return 'An earlier attempt may have taken effect with these arguments, so they cannot be changed. Approve or deny the call as it is.'
  end
  local tool = lanes.tool_of(action)
  local objection = change.needs_approval and approval.objection(approval.role_for(tool), request.by)
  if objection then return objection end
  local error = catalog.rules(tool) and catalog.oversized(tool, change.uses) or review.adopt(action, change)
  if error then return error.message end
  action.revision, action.changed, action.subjects = change.revision, change.changed, change.subjects
  action.idempotency_key, action.fallback, action.granted = change.idempotency_key, nil, {rule = change.needs_approval}
end

local function wrong_number()
  if request.number == action.asked then return nil end
  local why = (request.number or 0) > action.asked and 'The call has made no request ' .. whole(request.number) .. ' for approval.'
    or 'That request is no longer open: the call has asked for another approval since.'
  return why .. ' Look at it again, and then decide request ' .. whole(action.asked) .. '.'
end

if action.status == 'awaiting_approval' then
  local objection = wrong_number() or approval.objection(approval.role_of(action), request.by)
    or (request.change and change_arguments(request.change))
  if objection then return reply({error = {message = objection}}) end
end

action.decided = request.token
if verdict == 'approve' then
  approval.grant(action, decision)
  lifecycle.journal_input(request.change or NONE)
elseif verdict == 'deny' then
  approval.deny(action, decision)
elseif verdict == 'succeeded' then
  outcomes.succeed_after_all(action, {output = request.output}, decision)
else
  local because = request.reason and ': ' .. request.reason or '.'
  lifecycle.amend(action, verdict, {error = {code = 'resolved', message = 'The call took no effect' .. because}}, decision)
end
return decided(true)
