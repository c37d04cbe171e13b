--@include approval
--@include cached_approvals
-- Has the registry's notifier tell people that a call awaits approval.

follow_ups.on('awaits_approval', function(action)
  local notifier = (catalog.rules(lanes.tool_of(action)) or NONE).notifier
  local rules = notifier and catalog.rules(notifier)
  if not rules then return end
  local about = encode({action_id = action.id, tool = action.tool, planner = action.planner,
    tenant = action.tenant or cjson.null, user = action.user, run_id = action.run_id or cjson.null,
    request = action.asked, summary = (action.question or NONE).summary, role = approval.role_of(action)})
  local shown = actions.payload(action, 'shown_input') or actions.payload(action, 'input')
  lifecycle.create(
    {id = action.id .. '-n' .. (action.asked > 1 and action.asked or ''), tool = notifier, planner = 'executor-pool',
      internal = true, revision = rules.revision, subjects = action.subjects},
    {input = '{"arguments":' .. string.sub(about, 1, -2) .. ',' .. string.sub(shown, 2) .. '}'})
end)
