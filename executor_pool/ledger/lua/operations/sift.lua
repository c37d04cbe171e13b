-- Puts a filter to a batch of actions, so that a search brings back only what it needs.
--
-- Request: {ids, statuses = {status = true}, tool, planner, tenant, user, run_id, key, subject, text, error,
--   message, since, until, replayed, dismissed}. `text` is a `needle` (see audit/filter.py), and a match only may have it.
-- Reply: for each id [submitted_at, order, id, status, tool, error code] if it matches, "no" if it
--   does not, and for one that is no longer kept "replayed" or "forgotten".

local function is_about(action, subject)
  for _, own in ipairs(action.subjects or NONE) do
    if own == subject then return true end
  end
end

-- Only a small input is searched here, and as a whole. Python then looks in the arguments alone.
local function may_mention(action, text)
  if action.purged then return false end
  if action.spilled then return true end
  return string.find(string.lower(action.input or ''), text, 1, true)
end

local function admits(action)
  local error = action.error or {}
  for _, field in ipairs({'tool', 'planner', 'tenant', 'user', 'run_id'}) do
    if request[field] and request[field] ~= action[field] then return false end
  end
  return (not request.statuses or request.statuses[action.status])
    and (not request.error or request.error == error.code)
    and (not request.message or (error.message and string.find(error.message, request.message, 1, true)))
    and (not request.since or action.submitted_at >= request.since)
    and (not request['until'] or action.submitted_at < request['until'])
    and (request.replayed == nil or request.replayed == (action.replayed_by ~= nil))
    and (request.dismissed == nil or request.dismissed == ((action.dismissal or action.erasure) ~= nil))
    and (not request.key or request.key == action.key or request.key == action.idempotency_key)
    and (not request.subject or is_about(action, request.subject))
    and (not request.text or may_mention(action, request.text))
end

local replies = {}
for i, id in ipairs(request.ids) do
  local action = actions.load_whole(id)
  if not action then
    replies[i] = call('EXISTS', prefix .. 'replayed:' .. id) == 1 and '"replayed"' or '"forgotten"'
  elseif admits(action) then
    replies[i] = encode({action.submitted_at, action.order, id, action.status, action.tool,
      action.error and action.error.code or cjson.null})
  else
    replies[i] = '"no"'
  end
end
return array(replies)
