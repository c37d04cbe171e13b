--@include base
-- What the ledger knows of the server that it runs in: its memory and its replicas.
-- None of it is stored, since a promoted replica is another server.

local server = {}
do
  local LOOK_EVERY = 100000  -- microseconds
  local looked_at, used, most, replicas = 0, 0, 0, nil

  local SWITCH_TAKES = 5000000  -- for every Sentinel to name a replica that one of them has promoted
  local replica_left_at = 0

  local function info(section)
    local text = redis.pcall('INFO', section)
    return type(text) == 'string' and text or nil
  end

  local function look()
    if math.abs(micros - looked_at) < LOOK_EVERY then return end
    local memory, replication = info('memory') or '', info('replication')
    looked_at, used = micros, tonumber(string.match(memory, '\nused_memory:(%d+)')) or 0
    most = tonumber(string.match(memory, '\nmaxmemory:(%d+)')) or 0
    local before = replicas or 0
    replicas = replication and select(2, string.gsub(replication, 'state=online', ''))
    if replicas and replicas < before then replica_left_at = micros end
  end

  -- The bytes in use and `maxmemory`, which is 0 where there is none or Redis does not tell.
  function server.memory()
    look()
    return used, most
  end

  function server.note_stored(bytes) used = used + bytes end

  -- Whether `bytes` more would take Redis past this share of its memory.
  function server.would_pass(share, bytes)
    look()
    return server.is_full or (most > 0 and used + bytes > most * share)
  end

  -- How many replicas are in step, or nil where Redis does not tell; and how many must hold a change.
  function server.replicas()
    look()
    return replicas, config.replicas or math.min(1, replicas or 0)
  end

  -- A replica that has just left may have been promoted, and Sentinel tells its old master only much later.
  function server.may_be_replaced()
    if not config.sentinel or config.replicas == 0 then return false end
    look()
    return math.abs(micros - replica_left_at) < SWITCH_TAKES
  end

  server.NO_REPLICAS = 'NOREPLICAS fewer replicas are in step than EXECUTOR_POOL_REPLICAS asks for'

  function server.lacks_replicas()
    local online, needed = server.replicas()
    return online and online < needed
  end

  -- Has the caller wait until the replicas hold what this call did or saw: all that are needed if
  -- `strictly`, and otherwise as many of those as there are.
  function server.replicate(strictly)
    local online, needed = server.replicas()
    if online and not strictly then needed = math.min(online, needed) end
    if needed <= (server.wait_for or 0) then return end
    server.wait_for = needed
    set_meta('replicated_at', now)  -- WAIT covers only a connection's own writes, and a repeat may make none
  end

  on_begin(function() server.wait_for = nil end)
end
