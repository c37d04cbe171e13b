-- Finishes a deferred action from outside. The first completion wins.
--
-- Request: {id and signature, or digest; tool, tenant, completion = {output or error, token}}. The first two make up
--   an action's own token, and `digest` stands for a provider's job id. `tool` and `tenant` narrow what it may mean.
-- Reply: "counted", "kept" for a job id that no call has named yet, "late", "missing" or "ambiguous".
--   Or {to_mask}, and the completion is to come again with `masked_for` and any `shown_output`.
-- Events: ended, amended.

local completion, id, scope = request.completion, completions.find_id()
if not (id or scope) then return '"missing"' end
if id == '*' then return '"ambiguous"' end
server.replicate()
if not id then
  if server.would_pass(0.7, 0) then return redis.error_reply('OOM no completion can be kept') end
  return reply(jobs.keep_early(scope, completion) and '"kept"' or '"late"')
end

local action = actions.load(id)
if not action then return reply(scope and '"late"' or '"missing"') end
if not completions.is_meant(action) then return reply('"missing"') end
if action.completed == completion.token then return reply('"counted"') end
if not completions.would_count(action, completion) then return reply('"late"') end
local to_mask = completions.to_mask(action, completion)
if to_mask then return reply(to_mask) end
completions.apply(action, completion)
return reply('"counted"')
