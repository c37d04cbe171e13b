--@include actions
-- Result streams: one for each client, with one entry for each script that has news for it.
-- A client that missed entries reads the actions themselves, so a stream may be cut or lost.
--
-- Each field `id` opens an item. The JSON fields `action` and `output`, or `progress`, follow it.

local results = {}
do
  local KEEP_MS, MOST_ENTRIES = '120000', '10000'
  local outbox = {}

  local function post(client, id, name, json, output)
    local fields = outbox[client] or {}
    outbox[client] = fields
    put(fields, 'id', id)
    put(fields, name, json)
    put(fields, 'output', output)
  end

  function results.send(action, name, json, output)
    if action.waiter then post(action.waiter, action.id, name, json, output) end
    for _, client in ipairs(actions.links(action, 'waiter')) do post(client, action.id, name, json, output) end
  end

  on_reply(function()
    for client, fields in pairs(outbox) do
      local key = prefix .. 'results:' .. client
      local added = redis.pcall('XADD', key, 'MAXLEN', '~', MOST_ENTRIES, '*', unpack(fields))
      -- Only its reader extends a stream's life, so that of a dead client goes away.
      if type(added) == 'table' then call('DEL', key) else call('PEXPIRE', key, KEEP_MS, 'NX') end
    end
  end)
end
