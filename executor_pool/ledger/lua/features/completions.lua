--@include outcomes
-- Completions: the word from outside that a call's work is done. The first one wins.

local completions = {}

-- The id that the request's token leads to, or "*" if that could be several; and the scope of a job id.
-- A request has `id` and `signature`, which make up an action's own token, or the `digest` of a provider's job id.
function completions.find_id()
  if request.digest then
    local scope = jobs.scope(request.digest, request.tool, request.tenant)
    return jobs.find(scope), scope
  end
  local salt = setting('salt')
  return salt and string.sub(redis.sha1hex(salt .. request.id .. salt), 1, 32) == request.signature and request.id or nil
end

-- Whether the action has the `tool` and the `tenant` that the request may name.
function completions.is_meant(action)
  local tool = lanes.tool_of(action)
  return (request.tool or tool) == tool and (request.tenant or action.tenant) == action.tenant
end

-- Whether this completion would still count.
function completions.would_count(action, completion)
  lifecycle.expire_if_late(action)
  return not action.completed and action.first_started_at and (not action.ended_at or outcomes.takes_completion(action, completion))
end

-- The reply that has a word from outside masked first, if the action has secrets: see completing.py.
function completions.to_mask(action, word)
  if action.purged then return jobs.mask_whole(word) end  -- nothing is left to tell whether it had any
  local shown = word.masked_for ~= action.id and actions.payload(action, 'shown_input')
  local input = shown and actions.payload(action, 'input')
  if shown and input == shown then return jobs.mask_whole(word) end  -- a restore has brought it back without them
  return shown and '{"to_mask":' .. string.sub(encode({id = action.id, planner = action.planner, tenant = action.tenant}), 1, -2)
    .. member('input', input) .. member('shown_input', shown) .. '}}'
end

-- Applies a completion that would count. During an attempt it is kept until that has ended.
function completions.apply(action, completion)
  if action.status == 'running' and action.lease then
    action.completed = completion.token
    actions.set_payload(action, 'completion', encode(completion))
    actions.save(action)
  elseif action.ended_at then
    outcomes.complete_late(action, completion)
  else
    deferred.complete(action, completion)
  end
end
