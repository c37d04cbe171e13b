-- Brings back inner calls that only the audit still has, for the replay of their outer call to join.
--
-- Request: {actions = [{action = its record, input, output}], outer ones first; keeper = the id that the replay will have}.
-- Reply: {}. An action that Redis has is left as it is. No events: the audit has them already.

server.replicate()
for _, given in ipairs(request.actions) do
  local action = actions.load_whole(given.action.id)
  if not action then
    action = given.action
    action.recalled = true
    actions.set_payload(action, 'input', given.input or actions.NO_INPUT)
    actions.set_payload(action, 'output', action.status == 'succeeded' and (given.output or actions.NO_OUTPUT) or nil)
    local holder = keys.holder(action.caller_key)
    if action.caller_key and (not holder or holder.id == action.id) then keys.hold(action.caller_key, action) end
  end
  inner.keep(action, request.keeper, NONE)
  if action.recalled and actions.load(action.parent) then inner.keep(action, action.parent) end
  actions.save(action)
  keys.retain(action)
end
return reply({})
