--@include hooks
--@include lifecycle
--@include releases
-- The wait for a person's decision. It ends the action if nobody decides in time.
-- The role `USER` is in no policy: only the call's own user has it. `index:awaiting_user` lists those calls.

local approval = {USER = 'user'}
do
  holds.define('approval', {
    deadline = true,
    lifted = function(action)
      lifecycle.unlist('awaiting_approval', action)
      if action.user then lifecycle.unlist('awaiting_user', action) end
      follow_ups.announce('stops_asking', action)
    end,
    due = function(action)
      local error = {code = 'approval_expired', message = 'Nobody approved the call in time.'}
      if action.first_started_at then return lifecycle.refuse(action, error) end
      error.message = error.message .. ' It did not run.'
      lifecycle.finish(action, 'expired', {error = error})
    end,
  })

  -- `question` is {summary, role, digest} where the tool itself asks. The caller saves the action,
  -- journals the change, and then announces `awaits_approval`.
  function approval.ask(action, question)
    holds.place(action, 'approval', math.min(now + config.approval_lapse, lifecycle.deadline(action) or math.huge))
    lifecycle.set_status(action, 'awaiting_approval')
    lifecycle.list('awaiting_approval', action)
    action.approval, action.asked, action.question = nil, (action.asked or 0) + 1, question
    action.asked_within = nil
    if action.user and approval.role_of(action) == approval.USER then lifecycle.list('awaiting_user', action) end
  end

  -- Whether a person has approved the call under the tool's `approval` rule.
  function approval.covers_rule(action) return (action.granted or NONE).rule or (action.approval and not action.question) end

  -- The role that decides on the tool's calls, by the catalog or else by any live release.
  function approval.role_for(tool) return (catalog.rules(tool) or NONE).approvers or releases.demands(tool).approvers end

  -- The role that answers a policy's rule that names none. A user is shown no rule, so only one that names them is theirs.
  function approval.role_for_rules(tool)
    local role = approval.role_for(tool)
    return role ~= approval.USER and role or nil
  end

  function approval.role_of(action)
    local question = action.question or NONE
    return question.role or (question.rule and approval.role_for_rules or approval.role_for)(lanes.tool_of(action))
  end

  function approval.members(role) return (policy.approvers() or NONE)[role] end

  function approval.is_unknown(role) return role and role ~= approval.USER and not approval.members(role) end

  -- Why this person may not decide for the role, if that is so. `is_own_user`: they come as the call's own user.
  function approval.objection(role, by, is_own_user)
    if is_own_user then return role ~= approval.USER and "This call is not its user's to decide. It needs an approver." end
    if role == approval.USER then return "Only the call's own user may decide it, in their app. You can cancel it." end
    if not role then return nil end
    for _, name in ipairs(approval.members(role) or NONE) do
      if name == by then return nil end
    end
    return 'Only someone with the role ' .. role .. ' may decide this call, and the policy does not list ' .. by
      .. ' under [approvers].' .. role .. '.'
  end

  function approval.grant(action, decision)
    holds.lift(action)
    action.approval, action.granted = decision, action.granted or {}
    action.granted[action.question and action.question.digest or 'rule'] = true
    lifecycle.set_status(action, 'queued')
    holds.send_on(action)
    journal.add('approved', action, actions.save(action))
    follow_ups.announce('approved', action)
  end

  function approval.deny(action, decision)
    action.approval = decision
    local because = decision.reason and ': ' .. decision.reason or '.'
    lifecycle.refuse(action, {code = 'denied', message = (decision.is_user and 'The user' or 'A person') .. ' denied this call' .. because})
  end

  follow_ups.on('awaits_approval', function(action)
    if action.user or approval.role_of(action) ~= approval.USER then return end
    lifecycle.refuse(action, {code = 'no_user', message = 'The call needs the confirmation of its user, and was made for none.'})
    return true
  end)

  hooks.add('needs_approval', {
    admits = function(item)
      if not item.action.hold then approval.ask(item.action) end
    end,
    recorded = function(item)
      if item.action.status == 'awaiting_approval' then follow_ups.announce('awaits_approval', item.action) end
    end,
  })
end
