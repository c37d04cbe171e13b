--@include credentials
--@include lifecycle
-- The wait for a user to connect an account. The action is `queued`, and ends if they do not in time.
--
-- A worker finds that a call lacks a credential. For an OAuth account it also makes a link, which leads to the provider's
-- consent page and which the user's calls share. A link's id is the digest of its `state`.
--   unconnected:<credential's id>   the calls that wait, by when they began to
--   links:<tenant>\t<user>          that user's links by id, each {account, wants, url, sealed, at}

local connections = {}
do
  local TO_A_STEP = 64
  local SHARED_FOR = DAY  -- later calls get a new link, in case the provider no longer takes the old one

  local function waiters_of(id) return prefix .. 'unconnected:' .. id end
  local function links_of(owner) return 'links:' .. credentials.owner_id(owner) end

  function connections.link(owner, link_id) return link_id and decode(call('HGET', prefix .. links_of(owner), link_id)) end

  -- The id of a link that new calls may share. `wants` stands for what it asks of the provider.
  function connections.shared_link(owner, account, wants)
    for link_id, json in pairs(hash(links_of(owner))) do
      local link = decode(json)
      if now >= link.at + SHARED_FOR + config.approval_lapse then call('HDEL', prefix .. links_of(owner), link_id) end
      if link.account == account and link.wants == wants and now < link.at + SHARED_FOR then return link_id end
    end
  end

  function connections.add_link(owner, link_id, link)
    link.at = now
    call('HSET', prefix .. links_of(owner), link_id, encode(link))
    call('PEXPIRE', prefix .. links_of(owner), whole(SHARED_FOR + config.approval_lapse))
  end

  function connections.drop_links(owner, account)
    for link_id, json in pairs(hash(links_of(owner))) do
      if decode(json).account == account then call('HDEL', prefix .. links_of(owner), link_id) end
    end
  end

  holds.define('account', {
    deadline = true,
    lifted = function(action, hold)
      call('ZREM', waiters_of(credentials.id(action, hold.account)), action.id)
      follow_ups.announce('stops_asking', action)
    end,
    due = function(action)
      local error = {code = 'not_connected', message = 'The user did not connect their account in time.'}
      if action.first_started_at then return lifecycle.refuse(action, error) end
      error.message = error.message .. ' The call did not run.'
      lifecycle.finish(action, 'expired', {error = error})
    end,
  })

  -- Holds a queued action, unless its user has connected since the worker looked, or its link has gone. Says whether it
  -- did. `lack` is {account, connected, link}. The caller saves the action, and then announces `awaits_connection`.
  function connections.wait(action, lack)
    local id = credentials.id(action, lack.account)
    local record = credentials.get(id)
    if (record and record.connected ~= lack.connected) or (lack.link and not connections.link(action, lack.link)) then return false end
    holds.place(action, 'account', math.min(now + config.approval_lapse, lifecycle.deadline(action) or math.huge))
    action.hold.account, action.hold.link, action.hold.since, action.refusals = lack.account, lack.link, now, nil
    call('ZADD', waiters_of(id), whole(now), action.id)
    return true
  end

  -- Whether a torn ledger has lost what would end the action's wait: its place among the waiters, or its link.
  function connections.is_stranded(action, hold)
    return not call('ZSCORE', waiters_of(credentials.id(action, hold.account)), action.id)
      or (hold.link and not connections.link(action, hold.link))
  end

  -- `name` is "<go or declined> <time> <credential's id>". Calls that have begun to wait since that time go on waiting.
  function timers.unconnected(name)
    local verdict, till, id = string.match(name, '^(%a+) (%d+) (.*)')
    local ids = call('ZRANGEBYSCORE', waiters_of(id), '-inf', till, 'LIMIT', 0, TO_A_STEP)
    actions.prefetch(ids)
    for _, action_id in ipairs(ids) do
      local action = actions.load(action_id)
      if not action then
        call('ZREM', waiters_of(id), action_id)
      elseif verdict == 'declined' then
        lifecycle.refuse(action, {code = 'not_connected', message = 'The user declined to connect their ' .. action.hold.account .. ' account.'})
      else
        holds.lift(action)
        holds.release(action)
      end
    end
    if #ids == TO_A_STEP then set_due('unconnected', name, now) end
    return #ids
  end

  local function tell_waiters(id, verdict) timers.unconnected(verdict .. ' ' .. whole(now) .. ' ' .. id) end
  credentials.on_connected(function(id) tell_waiters(id, 'go') end)

  -- Voids the account's links. Its waiting calls end if the user has `declined`, and otherwise ask anew.
  function connections.start_over(owner, account, declined)
    connections.drop_links(owner, account)
    tell_waiters(credentials.id(owner, account), declined and 'declined' or 'go')
  end

  -- An action that `connects` has a worker trade the provider's code for tokens. A link serves once, however that ends.
  follow_ups.on('ended', function(action)
    local link = action.connects and connections.link(action, action.connects)
    if link then connections.start_over(action, link.account) end
  end)
end
