--@include base
-- What the ledger knows of the server that it runs in: its memory and its replicas.
--
-- It reads INFO. Where scripts may not, workers read it for them, and leave its text in `server-info`.
-- In `meta`, `replicated_as` is the replication id of the last master that had a replica in step.

local server = {}
do
  local LOOK_EVERY = 100000  -- microseconds
  local SHARE_OF_MACHINE = 0.5  -- the bound where there is no maxmemory; a rewrite of the append-only file may need the rest
  local looked_at, used, most, replicas = 0, 0, 0, nil
  local is_hidden, reported, has_lost_replicas = false, nil, false

  local SWITCH_TAKES = 5000000  -- for every Sentinel to name a replica that one of them has promoted
  local replica_left_at = 0

  -- Whether Sentinel or a cluster will tell this master if it is replaced. Only a cluster's keys start with a brace.
  local IS_CLUSTER = string.sub(prefix, 1, 1) == '{'
  local function is_watched() return IS_CLUSTER or config.sentinel end

  local function info(section)
    local text = redis.pcall('INFO', section)
    return type(text) == 'string' and text or nil
  end

  local function field(text, name) return string.match(text or '', '\n' .. name .. ':(%w+)') end

  local function read_memory(text)
    used, most = tonumber(field(text, 'used_memory')) or 0, tonumber(field(text, 'maxmemory')) or 0
    if most == 0 then most = math.floor(SHARE_OF_MACHINE * (tonumber(field(text, 'total_system_memory')) or 0)) end
  end

  -- A promoted replica keeps its master's id as its second. So does a master that has restarted from a snapshot,
  -- but that one has never been sent anything as a replica.
  local function is_promoted_from(id, text)
    return field(text, 'master_replid2') == id and field(info('stats') or text, 'total_net_repl_input_bytes') ~= '0'
  end

  local function read_replicas(text)
    local before, own = replicas or 0, field(text, 'master_replid')
    replicas, has_lost_replicas = text and select(2, string.gsub(text, 'state=online', '')) or nil, false
    if replicas and replicas < before then replica_left_at = micros end
    if meta.format ~= FORMAT then looked_at = 0 end  -- a new ledger must note its replica before it takes a write
    if not own or meta.format ~= FORMAT then return end
    if replicas > 0 then
      if meta.replicated_as ~= own then call('HSET', prefix .. 'meta', 'replicated_as', own) end
    elseif meta.replicated_as and is_promoted_from(meta.replicated_as, text) then
      server.forget_replicas()
    else
      has_lost_replicas = meta.replicated_as and true
    end
  end

  local function look()
    if micros >= looked_at and micros < looked_at + LOOK_EVERY then return end
    local memory = info('memory')
    looked_at, is_hidden = micros, not memory
    if memory then
      read_memory(memory)
      return read_replicas(info('replication'))
    end
    local text = call('GET', prefix .. 'server-info')
    if text ~= reported then read_memory(text) end  -- or it would forget what has been stored since the report
    reported = text
    read_replicas(text)
  end

  function server.hides_info()
    look()
    return is_hidden
  end

  function server.take_info(text)
    call('SET', prefix .. 'server-info', text, 'PX', HOUR)
    looked_at = 0
  end

  -- The bytes in use, and the most that may be: `maxmemory`, or half of the machine's. It is 0 where Redis does not tell.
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

  -- Whether this master has lost all its replicas, and has nobody to tell it whether one of them has replaced it.
  function server.is_cut_off()
    look()
    return has_lost_replicas and not (is_watched() or config.replicas)
  end

  function server.forget_replicas()
    call('HDEL', prefix .. 'meta', 'replicated_as')
    has_lost_replicas = false
  end

  server.CUT_OFF = 'NOREPLICAS it has lost them all and may have been replaced, so it takes no writes until one is back '
    .. 'or an operator runs `executor-pool forget-replicas`'

  -- How many replicas are in step, or nil where Redis does not tell; and how many must hold a write.
  function server.replicas()
    local is_cut_off = server.is_cut_off()
    return replicas, config.replicas or (is_cut_off or (replicas or 0) > 0) and 1 or 0
  end

  -- A replica that has just left may have been promoted, and its old master hears of that only later.
  function server.may_be_replaced()
    if not is_watched() or config.replicas == 0 then return false end
    look()
    return math.abs(micros - replica_left_at) < SWITCH_TAKES
  end

  server.NO_REPLICAS = 'NOREPLICAS fewer replicas are in step than EXECUTOR_POOL_REPLICAS asks for'

  function server.lacks_replicas()
    look()
    return replicas and replicas < (config.replicas or 0)
  end

  -- Has the caller wait until the replicas hold what this call did or saw: all that the setting asks for
  -- if `strictly`, and otherwise as many of those as there are.
  function server.replicate(strictly)
    local online, needed = server.replicas()
    if online and online < needed and not (strictly and config.replicas) then needed = online end
    if needed <= (server.wait_for or 0) then return end
    server.wait_for = needed
    set_meta('replicated_at', now)  -- WAIT covers only a connection's own writes, and a repeat may make none
  end

  on_begin(function() server.wait_for = nil end)
end
