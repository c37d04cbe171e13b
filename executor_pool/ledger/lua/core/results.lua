--@include views
-- Result streams: one for each client, with one entry for each call of the ledger that has news for it.
-- A client that missed entries reads the actions themselves, so a stream may be cut or lost.
--
-- Each field `id` opens an item. The JSON fields `action` and `output` follow it, or `progress`, or `fetch` if the
-- client must ask for the result. `waiters:<id>` holds the clients that wait for an action, beside the one that submitted it.
--
-- An item with `notice` has a topic as its `id`, and says that something there has changed. `listeners:<topic>` holds
-- the clients to tell, once. A client also looks now and then unprompted, so a lost notice only delays it.

local results = {}
do
  local KEEP_MS, MOST_ENTRIES = '120000', '10000'
  local WAITERS_TO_A_STEP, LISTENERS_KEPT_MS = 32, '60000'
  local outbox
  on_begin(function() outbox = nil end)

  local function waiters_of(id) return prefix .. 'waiters:' .. id end

  local function post(client, id, name, json, output)
    outbox = outbox or {}
    local fields = outbox[client] or {}
    outbox[client] = fields
    put(fields, 'id', id)
    put(fields, name, json)
    put(fields, 'output', output)
  end

  local function post_end(clients, action)
    local summary = not (views.must_fetch(action) or views.needs_replicas(action)) and views.summary(action)
    for _, client in ipairs(clients) do
      if summary then post(client, action.id, 'action', summary, action.output) else post(client, action.id, 'fetch', 'true') end
    end
  end

  function results.sign_up(action, client)
    if client == action.waiter then return end
    call('SADD', waiters_of(action.id), client)
    if not action.watched then
      action.watched = true
      actions.save(action)
    end
  end

  function timers.waiters(id)
    local action, clients = actions.load(id), call('SPOP', waiters_of(id), WAITERS_TO_A_STEP)
    if action then post_end(clients, action) end
    if #clients == WAITERS_TO_A_STEP then set_due('waiters', id, now) end
    return #clients
  end

  -- Tells each waiter once. The record must be saved afterwards.
  function results.send_end(action)
    if action.waiter then post_end({action.waiter}, action) end
    if action.watched then timers.waiters(action.id) end
    action.waiter, action.watched = nil, nil
  end

  -- In a crowd, each waiter gets some of the reports.
  function results.send_progress(action, json)
    if action.waiter then post(action.waiter, action.id, 'progress', json) end
    for _, client in ipairs(action.watched and call('SRANDMEMBER', waiters_of(action.id), WAITERS_TO_A_STEP) or NONE) do
      post(client, action.id, 'progress', json)
    end
  end

  -- `news` is JSON that may spare the client a look.
  function results.notify(client, topic, news) post(client, topic, 'notice', news or 'null') end

  function results.listen(topic, client)
    call('SADD', prefix .. 'listeners:' .. topic, client)
    call('PEXPIRE', prefix .. 'listeners:' .. topic, LISTENERS_KEPT_MS)
  end

  -- Tells the topic's listeners. `make_news` is called only if there are any.
  function results.announce(topic, make_news)
    local clients = call('SPOP', prefix .. 'listeners:' .. topic, WAITERS_TO_A_STEP)
    local news = clients[1] and make_news and make_news()
    for _, client in ipairs(clients) do results.notify(client, topic, news) end
    if #clients == WAITERS_TO_A_STEP then set_due('listeners', topic, now) end
    return #clients
  end
  timers.listeners = results.announce

  on_reply(function()
    for client, fields in pairs(outbox or NONE) do
      local key = prefix .. 'results:' .. client
      local added = redis.pcall('XADD', key, 'MAXLEN', '~', MOST_ENTRIES, '*', unpack(fields))
      -- Only its reader extends a stream's life, so that of a dead client goes away.
      if type(added) == 'table' then call('DEL', key) else call('PEXPIRE', key, KEEP_MS, 'NX') end
    end
  end)
end
