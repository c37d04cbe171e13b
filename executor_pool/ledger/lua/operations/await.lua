-- Says that a tool now waits for a call, which must then not wait for what the tool's own call holds.
--
-- Request: {id, outer}. Reply: {} or {error}.

local action = actions.load(request.id)
action = action and actions.load(action.same_as) or action
return reply({error = action and not action.ended_at and inner.await(action, request.outer) or nil})
