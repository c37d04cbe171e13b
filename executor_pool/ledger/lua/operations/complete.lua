-- Finishes a deferred action from outside. The first completion wins.
--
-- Request: {id and signature, or digest; tool, tenant, completion = {output or error, token}}. The first two make up
--   an action's own token, and `digest` stands for a provider's job id. `tool` and `tenant` narrow what it may mean.
-- Reply: "counted", "kept" for a job id that no call has named yet, "late", "missing" or "ambiguous".
-- Events: ended, amended.

local completion, id = request.completion, request.id
local scope = request.digest and jobs.scope(request.digest, request.tool, request.tenant)
if id then
  local salt = setting('salt')
  if not salt or string.sub(redis.sha1hex(salt .. id .. salt), 1, 32) ~= request.signature then return '"missing"' end
else
  id = jobs.find(scope)
end
if id == '*' then return '"ambiguous"' end
server.replicate()
if not id then
  if server.would_pass(0.7, 0) then return redis.error_reply('OOM no completion can be kept') end
  return reply(jobs.keep_early(scope, completion) and '"kept"' or '"late"')
end

local action = actions.load(id)
if not action then return reply(scope and '"late"' or '"missing"') end
local tool = lanes.tool_of(action)
if (request.tool or tool) ~= tool or (request.tenant or action.tenant) ~= action.tenant then return reply('"missing"') end
lifecycle.expire_if_late(action)
if action.completed then return reply(action.completed == completion.token and '"counted"' or '"late"') end
if not action.first_started_at or (action.ended_at and not outcomes.takes_completion(action, completion)) then return reply('"late"') end
if action.status == 'running' and action.lease then
  action.completed = completion.token
  actions.set_payload(action, 'completion', encode(completion))
  actions.save(action)
elseif action.ended_at then
  outcomes.complete_late(action, completion)
else
  deferred.complete(action, completion)
end
return reply('"counted"')
