--@include audit
--@include holds
--@include mirror
-- Users' credentials. They are encrypted, so the ledger only files them and says who may refresh one.
--
-- A credential's id is "<tenant>\t<user>\t<account>". `credentials.py` declares its record.
--   credentials        the records, by id
--   credential-keys    how many of them each secret key has encrypted, by the key's id
--   refreshing:<id>    "<token> <worker>" of the refresh that is under way
-- `meta.public_key` is the key that planners encrypt with.

local credentials = {}
do
  local RECORDS, KEYS = prefix .. 'credentials', prefix .. 'credential-keys'
  local LONGEST_REFRESH = 600 * SECOND  -- a worker gives the provider far less, but may then have to wait for Redis
  local listeners = {}

  -- `owner` is anything with a `user`, and perhaps a `tenant`.
  function credentials.owner_id(owner) return (owner.tenant or '') .. '\t' .. owner.user end
  function credentials.id(owner, account) return credentials.owner_id(owner) .. '\t' .. account end

  function credentials.get(id) return decode(call('HGET', RECORDS, id)) end

  -- The record that an attempt needs, as JSON, if its tool has an account and its user has connected that.
  function credentials.for_attempt(action)
    local account = not action.connects and (catalog.rules(lanes.tool_of(action)) or NONE).account
    return account and call('HGET', RECORDS, credentials.id(action, account))
  end

  -- Has `listener(id)` called when a user has connected an account. A refresh does not count.
  function credentials.on_connected(listener) listeners[#listeners + 1] = listener end

  local function count(record, change)
    local key = record and string.match(record.sealed, '^[^.]*')
    if key and call('HINCRBY', KEYS, key, change) <= 0 then call('HDEL', KEYS, key) end
  end

  -- Every change goes through here. Without a record, it deletes.
  function credentials.put(id, record)
    local before = credentials.get(id)
    if not (before or record) then return end
    count(before, -1)
    count(record, 1)
    if record then call('HSET', RECORDS, id, encode(record)) else call('HDEL', RECORDS, id) end
    mirror.note('credentials', id)
    server.replicate()
    if not record or (before and before.connected == record.connected) then return end
    for _, listener in ipairs(listeners) do listener(id) end
  end

  mirror.define('credentials', {is_hash = true, write = function(id, json) credentials.put(id, decode(json)) end})

  function credentials.next_version(before) return math.max(now, (before and before.version or 0) + 1) end

  -- Stores what a user has just given or granted. `link` is the one that they followed.
  function credentials.connect(owner, account, sealed, link)
    local id = credentials.id(owner, account)
    local version = credentials.next_version(credentials.get(id))
    credentials.put(id, {account = account, version = version, connected = version, sealed = sealed, link = link})
  end

  -- After a silence every worker looks dead, though it may only have been cut off from Redis.
  local function may_be_alive(worker)
    return tonumber(call('ZSCORE', prefix .. 'workers', worker) or 0) > now or now < (tonumber(meta.reap_from) or 0)
      or now - (meta.upkeep_at or now) > request.lease_ms / 2
  end

  -- A provider may revoke a grant whose refresh token is used twice. So a lock lasts for as long as its worker lives.
  function credentials.lock(id, token, worker)
    local key = prefix .. 'refreshing:' .. id
    local held_by, holder = string.match(call('GET', key) or '', '^(%S+) (.*)')
    if held_by and held_by ~= token and may_be_alive(holder) then return false end
    call('SET', key, token .. ' ' .. worker, 'PX', whole(LONGEST_REFRESH))
    server.replicate()
    return true
  end

  function credentials.unlock(id, token)
    local key = prefix .. 'refreshing:' .. id
    if string.match(call('GET', key) or '', '^%S+') == token then call('DEL', key) end
  end
end
