-- Has a tool's `webhook` function judge a provider's request about a call.
--
-- Request: {id and signature, or digest; tool, tenant} as for `complete`, and `callback` = {text, digest}.
-- Reply: {id} of the action that judges it; or "missing", "ambiguous", "late", "full", or "plain" if the tool has no
--   such function. Without `callback` it changes nothing, and says "judged" if the tool has one.
-- Events: submitted.

local id, scope = completions.find_id()
if id == '*' then return '"ambiguous"' end
local action = actions.load(id)
if not action then return scope and id and '"late"' or '"missing"' end
if not completions.is_meant(action) then return '"missing"' end
if not webhooks.judge_of(action) then return '"plain"' end
if not request.callback then return '"judged"' end
server.replicate()
if not webhooks.is_awaited(action) then return reply('"late"') end
local judging = webhooks.receive(action, request.callback.text, request.callback.digest)
return reply(judging and {id = judging} or '"full"')
