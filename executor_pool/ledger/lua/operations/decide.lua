-- Records a person's decision on one action. The first decision wins.
--
-- Request: {id, verdict, by, reason, output, change, number, token, asker}. `verdict` is succeeded or failed for an
--   `unknown` action. It is approve or deny for one that awaits approval, and `number` then says which of the action's
--   requests for approval it answers. `change` is a `Change` of the arguments (see review.py).
--   `asker` is {user, tenant, planner} where the call's own user decides. Another user's action does not exist for them.
-- Reply: null if there is no such action, {error}, {to_mask} as for `complete`, or {id, action, input} as of the decision.
--   `token` tells a request that was sent again from somebody else's.
-- Events: approved, ended, amended.

local action, verdict, asker = actions.load(request.id), request.verdict, request.asker

local function is_askers()
  local is_planners = not asker.planner or asker.planner == action.planner
  for _, run in ipairs(not is_planners and runs.chain(action.run) or NONE) do is_planners = is_planners or run.planner == asker.planner end
  return is_planners and asker.user == action.user and asker.tenant == action.tenant
end

if not action or (asker and not is_askers()) then return 'null' end
local decision = {verdict = verdict, by = request.by, reason = request.reason, at = now, is_user = asker and true}
local is_approval = verdict == 'approve' or verdict == 'deny'
server.replicate()
lifecycle.expire_if_late(action)

local function decided()
  local input = actions.payload(action, 'shown_input') or actions.payload(action, 'input')
  return reply(views.for_pool(action, member('input', input)))
end

-- An approval that is sent again must not answer a question that was asked since.
if action.decided == request.token then return decided() end

-- A user answers the request of an inner call through the outer call that shows it, and by that one's number.
local shown_by, inner_asker = action, asker and prompts.asker(action)
if inner_asker and inner_asker.status == 'awaiting_approval' then
  action = inner_asker
  lifecycle.expire_if_late(action)
end

local needed = is_approval and 'awaiting_approval' or 'unknown'
if action.status ~= needed then
  local earlier = action[is_approval and 'approval' or 'resolution']
  local done = earlier and (({approve = 'approved', deny = 'denied'})[earlier.verdict] or 'resolved')
  return reply({error = {message = done and 'The action was already ' .. done .. ' by ' .. (earlier.by or 'its user')
    .. ', and the first decision stands.' or "The action's status is " .. action.status .. ', not ' .. needed .. '.'}})
end
local to_mask = (request.reason or not is_approval) and completions.to_mask(action, request)
if to_mask then return reply(to_mask) end

-- Whoever answers the tool's own question must not thereby pass the tool's `approval` rule without its role.
local function change_arguments(change)
  local is_second_try = (action.key_from or action.resumes) and not action.replay_of
  if action.doubt or action.deferred or is_second_try then
    return 'An earlier attempt may have taken effect with these arguments, so they cannot be changed. Approve or deny the call as it is.'
  end
  local tool = lanes.tool_of(action)
  local objection = change.needs_approval and approval.objection(approval.role_for(tool), request.by)
  if objection then return objection end
  local error = catalog.rules(tool) and catalog.oversized(tool, change.uses) or rulings.objection(action, change.rules)
    or review.adopt(action, change)
  if error then return error.message end
  action.revision, action.changed, action.subjects = change.revision, change.changed, change.subjects
  action.changed_to = change.changed_to
  if action.judged then action.judged.stated = change.changed_to end  -- until a worker judges it again, if any has to
  action.idempotency_key, action.fallback, action.granted = change.idempotency_key, nil, {rule = change.needs_approval}
  rulings.change(action, change.rules)
end

local function wrong_number()
  if request.number == shown_by.asked then return nil end
  local why = (request.number or 0) > shown_by.asked and 'The call has made no request ' .. whole(request.number) .. ' for approval.'
    or 'That request is no longer open: the call has asked for another approval since.'
  return why .. ' Look at it again, and then decide request ' .. whole(shown_by.asked) .. '.'
end

if action.status == 'awaiting_approval' then
  local objection = wrong_number() or approval.objection(approval.role_of(action), request.by, asker)
    or (request.change and change_arguments(request.change))
  if objection then return reply({error = {message = objection}}) end
end

action.decided, shown_by.decided = request.token, request.token
if shown_by ~= action then actions.save(shown_by) end
if verdict == 'approve' then
  approval.grant(action, decision)
  lifecycle.journal_input(request.change or NONE)
elseif verdict == 'deny' then
  approval.deny(action, decision)
elseif verdict == 'succeeded' then
  outcomes.succeed_after_all(action, {output = request.output, shown_output = request.shown_output}, decision)
else
  local because = request.reason and ': ' .. request.reason or '.'
  lifecycle.amend(action, verdict, {error = {code = 'resolved', message = 'The call took no effect' .. because}}, decision)
end
return decided()
