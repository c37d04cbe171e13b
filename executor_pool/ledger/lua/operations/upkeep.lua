-- A worker's heartbeat, and the bounded housekeeping that every worker shares.
--
-- Request: {worker, group, release, policy_file, info, lease_ms, leases, abandoned, leaving, version, epoch, seen_at}.
--   `abandoned` names leases whose process is known to be dead; a worker that is `leaving` killed it itself.
--   `seen_at` is the last that it got in a reply.
-- Reply: {due_in, lost = leases that had lapsed, stops = {id = lease}, schedules = some that are due,
--   now, revision, replicas, replicas_needed, sweep = files wait to be deleted, and `seen_at` unless the ledger is halted},
--   and `behind` if Redis has lost what the worker knew at `version` or its release must publish, or else a newer `copy` of it.
-- Events: those of the attempts that it gives up for lost, and ended for expired actions.

local MOST_REAPED = 100

local function heartbeat()
  local till = request.leaving and 0 or now + request.lease_ms
  for _, key in ipairs({prefix .. 'workers', prefix .. 'members:' .. request.group}) do
    call('ZADD', key, till, request.worker)
    call('ZREMRANGEBYSCORE', key, '-inf', now)
    call('PEXPIRE', key, HOUR)
  end
  call('SET', prefix .. 'worker:' .. request.worker, request.info, 'PX', request.lease_ms)
  releases.renew(request.release, till)
  if request.policy_file then releases.renew(request.policy_file, till) end
  call('PEXPIRE', releases.key(request.release), 6 * request.lease_ms)
  return call('PEXPIRE', prefix .. 'group:' .. request.group, 6 * request.lease_ms) == 1
end

local function renew()
  local lost = {}
  for _, lease in ipairs(request.leases) do
    if meta.torn or call('ZSCORE', prefix .. 'leases', lease) then
      call('ZADD', prefix .. 'leases', now + request.lease_ms, lease)
    else
      lost[#lost + 1] = encode(lease)
      call('SET', prefix .. 'lingers:' .. lease, '1', 'PX', request.lease_ms)
    end
  end
  return lost
end

local function loss(action, shut_down)
  local timeout = (catalog.rules(lanes.tool_of(action)) or {}).killed_after
  if timeout and now - action.started_at >= timeout then
    return {kind = 'timeout', error = {code = 'timeout', message = 'The call was killed after ' .. timeout / 1000 .. ' s.'}}
  end
  if shut_down then
    return {kind = 'shutdown', error = {code = 'worker_shutdown', message = 'The worker shut down during the call.'}}
  end
  return {kind = 'lost', error = {code = 'worker_lost', message = 'The worker was lost during the call.'}}
end

local function reap(lease, is_dead)
  return leases.reap(lease, function(action) return loss(action, is_dead and request.leaving) end, is_dead)
end

-- After a silence every lease looks lapsed, though its worker may only have been cut off too.
-- They all get one more lease's time to show up.
local function may_reap()
  local since = now - (meta.upkeep_at or now)
  if since > request.lease_ms / 2 then set_meta('reap_from', now + request.lease_ms) end
  -- After Redis's clock has stepped back, the ledger's runs 5% slow until the two meet.
  local worn = math.min(meta.skew or 0, math.floor(since / 20))
  if worn > 0 then set_meta('skew', meta.skew - worn) end
  set_meta('upkeep_at', now - worn)
  return now >= (tonumber(meta.reap_from) or 0)
end

local function reap_lapsed()
  local work = 0
  for _, lease in ipairs(call('ZRANGEBYSCORE', prefix .. 'leases', '-inf', now, 'LIMIT', 0, MOST_REAPED)) do
    work = work + reap(lease)
    if work >= MOST_REAPED then return set_due('reap', 'more', now) end
  end
end

local function trim_failures()
  local key = prefix .. 'index:failed'
  local old = math.min(1000, call('ZCOUNT', key, '-inf', now - config.keep_failed))
  if old > 0 then call('ZREMRANGEBYRANK', key, 0, old - 1) end
end

if audit.is_halted() and not meta.torn then audit.hear_worker(request.seen_at) end
local is_running = not audit.is_halted()
local registered, lost = heartbeat(), renew()
if is_running then fire_timers() end
for _, lease in ipairs(is_running and request.abandoned or NONE) do reap(lease, true) end
local is_settled = may_reap()
if is_settled and is_running then reap_lapsed() end
trim_failures()

-- Wake-ups may be lost, so any ready work gets another.
lanes.file(lanes.take_arrivals())
for _, tool in ipairs(call('ZRANGE', prefix .. 'ready', 0, -1)) do wake.tool(tool) end

for _, id in ipairs((meta.express or 0) + 0 > 0 and call('ZRANGE', prefix .. 'express', 0, 15) or NONE) do
  wake.newcomer(lanes.tool_of(actions.load(id) or {tool = ''}))
end

local stops = hash('stops')
local ahead = (meta.version or 0) - (request.version or 0)
local is_behind = not registered or ahead < 0 or (request.epoch and request.epoch ~= meta.epoch)
  or (is_settled and releases.is_owed(request.release))
local replicas, needed = server.replicas()
return reply_with_due({member('lost', array(lost)), member('stops', next(stops) and encode(stops)),
  member('seen_at', is_running and whole(meta.upkeep_at)),
  member('schedules', is_running and schedules.some_due()), member('now', whole(calendar.now())), member('sweep', is_running and files.are_due_for_deletion() and 'true'),
  member('revision', REVISION), member('replicas', replicas), member('replicas_needed', needed),
  is_behind and ',"behind":true' or member('copy', ahead > 0 and encode(steering.copy()))})
