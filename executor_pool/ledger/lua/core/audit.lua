--@include server
-- What the ledger knows of its audit, and whether the two are known to agree.
--
-- A Redis that has restarted or been replaced may have gone back in time. A ledger that has an audit is therefore
-- **halted** in each new Redis process, until somebody has compared the two: see operations/comparison.py.
--
-- In `meta`, `recorded` is the journal's offset up to which the audit has it, and is there only while there is an audit.
-- `audit` is {id, where}. `runs_in` names the Redis process in which the ledger is not halted. `vouched` says that it
-- runs there on a worker's word, and has yet to be compared. A ledger that is `torn` is halted even without an audit.

local audit = {HALTED = 'BUSY the pool starts nothing until Redis has been compared with the audit'}
do
  -- The operations that a halted ledger serves. None of them starts a call, takes a key or decides on an action.
  -- They include all that a worker needs in order to start, since it may be the one to end the halt.
  audit.ALLOWED = {about = true, adopt_runs = true, audit = true, budget = true, catalog = true, forget_replicas = true,
    lapse = true, mend = true, migrate = true, note = true, publish = true, read = true, recall = true, renew = true,
    restore = true, secret_keys = true, server_info = true, set_policy = true, sift = true, status = true, upkeep = true,
    vitals = true}

  local COMPARISON, COMPARISON_LEASE, WAIT_FOR_COMPARISON = prefix .. 'comparison', 10 * SECOND, 5 * SECOND
  local process, last_audit, last_change

  -- Where scripts may not ask Redis, each loading of this library counts as a new process.
  function audit.process()
    if not process then
      local info = redis.pcall('INFO', 'server')
      process = type(info) == 'string' and string.match(info, 'run_id:(%w+)') or whole(micros)
    end
    return process
  end

  function audit.is_halted() return meta.torn or (meta.recorded and meta.runs_in ~= audit.process()) end

  -- `link` is {id, where} as JSON, for a ledger that may not know its audit.
  function audit.halt(link)
    set_meta('recorded', meta.recorded or 0)
    set_meta('runs_in', '')
    if link and not meta.audit then
      set_meta('audit', link)
      new_version()
    end
  end

  -- One comparison is made at a time. `comparison` holds its token and the Redis process, for as long as it is renewed.
  function audit.hold(token) call('SET', COMPARISON, token .. ' ' .. audit.process(), 'PX', whole(COMPARISON_LEASE)) end
  function audit.let_go() call('DEL', COMPARISON) end

  function audit.holder()
    local token, held_in = string.match(audit.is_halted() and call('GET', COMPARISON) or '', '^(%S+) (%S+)$')
    return held_in == audit.process() and token or nil
  end

  function audit.resume(is_vouched)
    set_meta('runs_in', audit.process())
    set_meta('vouched', is_vouched and '1' or '')
  end

  function audit.detach()
    call('HDEL', prefix .. 'meta', 'recorded', 'audit', 'runs_in', 'vouched', 'restarted')
    meta.recorded, meta.audit = false, false
    new_version()
  end

  -- After a mere restart, an audit that is down must not stop the pool. A worker that was there before can tell that
  -- the ledger has not gone back: it still has that worker's last round of upkeep, which was at `seen_at`.
  function audit.hear_worker(seen_at)
    if meta.runs_in == '' then return end
    local noted_in, last_upkeep, since = string.match(meta.restarted or '', '^(%S+) (%d+) (%d+)$')
    if noted_in ~= audit.process() then
      last_upkeep, since = meta.upkeep_at or 0, now
      set_meta('restarted', audit.process() .. ' ' .. whole(last_upkeep) .. ' ' .. whole(since))
    end
    local lead = seen_at and last_upkeep - seen_at
    if lead and lead < 0 then return audit.halt() end
    if lead and lead < request.lease_ms and now - since >= WAIT_FOR_COMPARISON then audit.resume(true) end
  end

  local function latest_change() return math.max((meta.journal_mark or 0) + 0, (meta.noted or 0) + 0) end

  -- The library outlives a FLUSHALL, and the loading of old keys.
  on_begin(function()
    if last_audit and not (meta.recorded and latest_change() >= last_change) then audit.halt(last_audit) end
  end)
  on_reply(function()
    last_audit, last_change = meta.recorded and meta.runs_in == process and setting('audit'), latest_change()
  end)
end
