-- Says which action a caller's key leads to. Request: {digest, planner, tenant}. Reply: its id, or null.

local action = keys.callers_action(request.digest)
if action and action.remembered and request.planner then
  remembered.hand_to(action, request)
  actions.save(action)
end
return action and encode(action.id) or 'null'
