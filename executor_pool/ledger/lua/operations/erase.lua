-- Erases ended actions. Each keeps a bare record, so its keys still guard against a repeat.
-- Every id gets its event, since the journal, the audit and Flower may hold what Redis has forgotten.
--
-- Request: {ids, private, by, reason}. Reply: for each id "erased", "open" or "unknown". Events: erased.

local signature = {by = request.by, reason = request.reason, at = now}

local function erase(id)
  local action = actions.load(id)
  if action then
    if removal.obstacle(action) then return removal.obstacle(action) end
    if action.run then past.erase(action.run) end
    removal.drop_payloads(action)
    local changed = action.changed and remembered.CHANGES  -- a repeat must not hear that its own arguments ran
    removal.scrub(action, request.private, tostring)
    action.changed = changed
    action.erasure = action.erasure or signature
    if action.status == 'failed' then lifecycle.unlist('failed', action) end
    actions.save(action)
  end
  removal.announce(id)
  return 'erased'
end

server.replicate()
local replies = {}
for i, id in ipairs(request.ids) do replies[i] = '"' .. erase(id) .. '"' end
return reply(array(replies))
