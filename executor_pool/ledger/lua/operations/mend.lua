-- One step of a walk over the keys of a torn ledger (see torn.lua). The caller has halted it: see audit.lua.
--
-- An action's record says all about where it waits. So whichever indexes, timers and counts are left, the records
-- give them back. The walk `prepare` comes before the audit gives back the lost records, and the others after that.
-- A walk has a function for each kind of key, which may meet a key twice.
--
-- Request: {token, walk, place, known_until}.
-- Reply: null if the comparison is not the caller's, or else {place, verdicts = {id = what `restoring.verdict` says}}.
-- Events: ended.

local KEYS_TO_A_STEP, MOST_JOINS, TIME_TO_RENEW = 200, 1000, 10 * SECOND
local GAUGES = {queued = true, running = true, awaiting_approval = true, parked_lanes = true}
local WAITING_LISTS = {'awaiting_approval', 'awaiting_user', 'deferred'}
local prepare, reset, count, seat, verdicts = {}, {}, {}, {}, {}

if audit.holder() ~= request.token then return 'null' end

local function has(values, wanted)
  for _, value in ipairs(values or NONE) do
    if value == wanted then return true end
  end
end

local function keep_lease(lease) call('ZADD', prefix .. 'leases', 'NX', whole(now + TIME_TO_RENEW), lease) end

local function unlink(kind) return function(name) call('UNLINK', prefix .. kind .. (name == '' and '' or ':' .. name)) end end

function prepare.begin() set_meta('torn', request.token) end
function prepare.remembered(number) remembered.note_hash(tonumber(number)) end
function prepare.line(gate) set_due('gate', gate, now) end
function prepare.budgets() set_meta('has_budgets', '1') end
function prepare.action(id) set_meta('order', math.max(meta.order + 0, (actions.load(id) or NONE).order or 0)) end
prepare.finish = remembered.recount

function prepare.parked()
  for _, contender in ipairs(call('HKEYS', prefix .. 'parked')) do lanes.unpark(contender) end
end

-- A share of a gate's concurrency is noted at both the lease and the gate, so either gives back the other.
function prepare.lease(lease)
  keep_lease(lease)
  for id, shares in pairs(leases.held_by(lease)) do
    for _, gate in ipairs(decode(shares) or NONE) do call('SADD', prefix .. 'busy:' .. gate, id .. ' ' .. lease) end
  end
end

function prepare.busy(gate)
  for _, attempt in ipairs(call('SMEMBERS', prefix .. 'busy:' .. gate)) do
    local id, lease = string.match(attempt, '^(%S+) (.*)')
    local shares = decode(leases.held_by(lease)[id])
    if not has(shares, gate) then leases.hold(lease, id, {gate, unpack(shares or NONE)}) end
    keep_lease(lease)
  end
end

reset.unjudged, reset.judging = unlink('unjudged'), unlink('judging')

function reset.begin()
  call('UNLINK', prefix .. 'index:open')
  set_meta('open', 0)
  set_meta('unjudged', 0)
  set_meta('express', call('ZCARD', prefix .. 'express'))
  for _, field in ipairs(call('HKEYS', prefix .. 'counts')) do
    local name = string.match(field, '%S+$')
    if GAUGES[name] or string.find(name, '^hold_') then call('HDEL', prefix .. 'counts', field) end
  end
  for _, tool in ipairs(call('HKEYS', prefix .. 'rules')) do
    remembered.note_tool(tool)
    if catalog.rules(tool).reads_past then policy.note_past_reader(tool) end
  end
  for _, ref in ipairs(call('HKEYS', prefix .. 'schedules')) do set_due('schedule', ref, now) end
  remembered.review()
end

function reset.run(ref)
  local run = runs.get(ref)
  if not run or run.rests then return end
  run.open = 0
  runs.save(run)
end

local function hold_if_free(digest, action)
  if digest and call('EXISTS', prefix .. 'key:' .. digest) == 0 then keys.hold(digest, action) end
end

local function count_open(action)
  if call('ZADD', prefix .. 'index:open', whole(action.order), action.id) == 0 then return end
  set_meta('open', meta.open + 1)
  if action.run then runs.count_open(action.run, 1) end
  journal.count(lanes.tool_of(action), action.status, 1)
  if action.hold then journal.count(lanes.tool_of(action), 'hold_' .. action.hold.reason, 1) end
  for _, digest in pairs({action.caller_key, action.tool_key, action.via_key}) do hold_if_free(digest, action) end
  for _, entry in ipairs(action.joined and call('LRANGE', prefix .. 'joins:' .. action.id, 0, MOST_JOINS) or NONE) do
    hold_if_free(string.match(entry, '^key (.*)'), action)
  end
end

-- This walk ends no action, so that none is taken off a count that it is not yet in.
function count.action(id)
  local action = actions.load_whole(id)
  if not action or action.step_of then return end
  if action.run and (not action.ended_at or (action.pins and not runs.get(action.run))) then runs.revive_for(action) end
  if not action.ended_at then count_open(action) end
  local run = action.pins and action.run and runs.get(action.run)
  if run and not run.rests then call('ZADD', prefix .. 'run-actions:' .. run.ref, 'NX', whole(action.order), id) end
  for _, line in ipairs((not action.ended_at or action.status == 'unknown') and action.lines or NONE) do
    call('ZADD', prefix .. 'order:' .. line, 'NX', whole(action.order), id)
  end
end

-- A record that the audit has given back names no lines. If its write is `unknown`, it still holds up those it is in.
function count.order(line)
  for _, id in ipairs(call('ZRANGE', prefix .. 'order:' .. line, 0, -1)) do
    local action = actions.load_whole(id)
    local is_subline = string.find(line, '\n', 1, true)
    if not action or (action.ended_at and (action.status ~= 'unknown' or (is_subline and not action.sublines))) then
      call('ZREM', prefix .. 'order:' .. line, id)
    elseif action.ended_at and not (is_subline or has(action.lines, line)) then
      action.lines = {line, unpack(action.lines or NONE)}
      actions.save(action)
    end
  end
end

local function list(index, action)
  if not call('ZSCORE', prefix .. 'index:' .. index, action.id) then lifecycle.list(index, action) end
end

local function seat_held(action, hold)
  local is_stranded = hold.reason == 'account' and connections.is_stranded(action, hold)
  if hold.reason == 'ordered' or hold.reason == 'calls' or is_stranded then  -- it looks again at what it waits for
    holds.lift(action)
    return holds.release(action)
  elseif hold.queue and not hold.till then
    unjudged.enqueue(action)
    return actions.save(action)
  end
  if hold.till then set_due(hold.reason, action.id, hold.till) end
  if hold.reason == 'deferred' or hold.reason == 'poll' then list('deferred', action) end
  if hold.reason == 'approval' then list('awaiting_approval', action) end
  if hold.reason == 'approval' and action.user and approval.role_of(action) == approval.USER then list('awaiting_user', action) end
end

local function seat_open(action)
  if lifecycle.deadline(action) then set_due('expire', action.id, action.expires_at) end
  if action.hold then
    seat_held(action, action.hold)
  elseif action.status == 'queued' then
    lanes.push(action)
  elseif action.lease then
    if not leases.held_by(action.lease)[action.id] then leases.hold(action.lease, action.id) end
    keep_lease(action.lease)
  end
end

local function seat_ended(action)
  restoring.take_keys(action)
  repeats.list(action)
  for _, index in ipairs(restoring.verdict(action) and WAITING_LISTS or NONE) do lifecycle.unlist(index, action) end
  if (action.status == 'unknown' or action.status == 'failed') and not (action.replayed_by or action.dismissal) then list(action.status, action) end
  if action.status == 'unknown' and (action.lines or NONE)[1] then list('holding', action) end
end

function seat.action(id)
  local action = actions.load_whole(id)
  if not action then return end
  if action.step_of and loops.load(action.step_of).action ~= id then return actions.delete(action) end
  if action.spilled and call('EXISTS', actions.payload_key(id)) == 0 then
    removal.drop_payloads(action)  -- also those in its record, whose masked forms are gone
    if action.ended_at then actions.save(action) else verdicts[id] = restoring.give_up(action) end
  end
  if action.ended_at then seat_ended(action) else seat_open(action) end
end

-- A conversation needs its run's record, by which it is also erased and ended.
count['run-children'] = function(parent)
  for _, ref in ipairs(call('SMEMBERS', prefix .. 'run-children:' .. parent)) do
    if not runs.get(ref) and loops.load(ref).head then runs.rebuild(ref, parent, now) end
  end
end

seat['run-data'] = function(ref)
  local loop = loops.load(ref)
  if not loop.head then return end
  if not runs.get(ref) then
    if not loop.listed then return step_actions.drop_loop(loop) end  -- a delegate, which its parent begins anew
    runs.rebuild(ref, nil, now)
  end
  loops.list(loop)
  if call('EXISTS', run_events.key(ref)) == 0 then loop.event_bytes = nil end
  if loop.action and not actions.load(loop.action) then
    loop.action = nil
    step_actions.wake(loop)
  end
  loops.store(loop)
end

seat['run-events'] = function(ref)
  if call('EXISTS', loops.key(ref)) == 0 then loops.delete(loops.load(ref)) end
end

local walk = ({prepare = prepare, reset = reset, count = count, seat = seat})[request.walk]
if request.place == '0' and walk.begin then walk.begin() end
local found, place = scan(request.place, 'SCAN', prefix .. '*', KEYS_TO_A_STEP)
for _, key in ipairs(found) do
  local kind, name = string.match(key, '^([^:]*):?(.*)', 1 + #prefix)
  if walk[kind] then walk[kind](name) end
end
if place == '0' and walk.finish then walk.finish() end
return reply({place = place, verdicts = verdicts})
