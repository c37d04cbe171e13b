--@include actions
-- Result streams: one for each client, with one entry for each script that has news for it.
-- A client that missed entries reads the actions themselves, so a stream may be cut or lost.

local results = {}
do
  local KEEP, MOST_ENTRIES = 120 * SECOND, 10000
  local outbox = {}

  local function post(client, json)
    local items = outbox[client] or {}
    outbox[client], items[#items + 1] = items, json
  end

  function results.send(action, json)
    if action.waiter then post(action.waiter, json) end
    for _, client in ipairs(actions.links(action, 'waiter')) do post(client, json) end
  end

  on_reply(function()
    for client, items in pairs(outbox) do
      local key = prefix .. 'results:' .. client
      local fresh = call('EXISTS', key) == 0
      local added = redis.pcall('XADD', key, 'MAXLEN', '~', MOST_ENTRIES, '*', 'items', array(items))
      -- Only its reader extends a stream's life, so that of a dead client goes away.
      if type(added) == 'table' then call('DEL', key) elseif fresh then call('PEXPIRE', key, KEEP) end
    end
  end)
end
