--@include outcomes
-- Starts what may start now, up to a worker's free slots, under one lease.
--
-- Request: {worker, group, lease, lease_ms, slots, margin}. The worker promises to start a
--   rate-limited action within `margin` ms, or to hand it back.
-- Reply: {due_in, claimed = [{action, input, checkpoint, memory}]}.
-- Events: started; ended or fell_back for what turns out not to be startable.
-- Sent again with the same lease, it returns the same actions.

local MOST_STEPS, MOST_READS, MOST_BYTES = 128, 400, 4194304
local STEPS_TO_A_TURN = 4  -- a turn also moves lanes and their indexes
local IDLE_TURN = 1 / 8    -- what a turn that starts nothing is charged
local pieces, claimed, bytes, steps = {',"claimed":['}, 0, 0, 0
local lease_key, leased = prefix .. 'lease:' .. request.lease, {}
local served_as = memo(function(tool) return catalog.served_as(request.group, tool) end)
local memory_of = memo(function(ref)
  local memory = hash('run-memory:' .. ref)
  return next(memory) and encode(memory)
end)

local function hand_over(action, state, stored)
  local memory = action.run and memory_of(action.run)
  put(pieces, claimed == 0 and '{"action":' or '},{"action":', state)
  put(pieces, ',"input":', stored[2])
  put(pieces, ',"checkpoint":', stored[3])
  put(pieces, ',"memory":', memory)
  claimed, bytes = claimed + 1, bytes + #state + #stored[2] + #(stored[3] or '') + #(memory or '')
end

local function read(id) return call('HMGET', actions.key(id), 'state', 'input', 'checkpoint') end

-- Where the catalog and this worker's code disagree, the more careful effect holds.
local CARE = {read = 1, idempotent = 2, write = 3}
local effect_of = memo(function(tool)
  local published, own = catalog.rules(tool).effect, served_as(tool).effect
  return CARE[own] > CARE[published] and own or published
end)

local function start(action, tool, passes, stored)
  if lifecycle.deadline(action) then clear_due('expire', action.id) end
  lifecycle.set_status(action, 'running')
  action.attempts, action.effect = action.attempts + 1, effect_of(tool)
  action.lease, action.worker, action.started_at = request.lease, request.worker, now
  if not action.first_started_at then
    action.first_started_at = now
    journal.count(tool, 'wait_ms', now - action.submitted_at)
  end
  local shares = gates.take(action, passes, now + request.margin)
  health.started(tool, action)
  put(leased, action.id, shares and encode(shares) or '')
  local state = actions.save(action)
  journal.add('started', action, state)
  hand_over(action, state, stored)
end

-- The policy, the limits and the catalog may all have changed while the action waited.
local function refusal(action, tool)
  if not catalog.rules(tool) then return {code = 'unknown_tool', message = 'The tool ' .. tool .. ' was retired.'} end
  return not action.internal and policy.refusal(action.planner, runs.chain(action.run), tool, effect_of(tool))
    or catalog.oversized(tool, action.uses)
end

-- Deals with the first action of a lane. Returns false if the lane can go no further.
local function consider(id, tool)
  local stored = read(id)
  local action = decode(stored[1])
  if not action or action.status ~= 'queued' or lifecycle.expire_if_late(action) then return true end
  local error = refusal(action, tool)
  if error then
    lifecycle.refuse(action, error)
    return true
  end
  local hold = health.hold(tool)
  if hold == 'breaker' and outcomes.can_fall_back(action) then
    outcomes.fall_back(action, {})
    return true
  elseif hold then
    health.park(action, hold)
    return false
  end
  local passes = gates.of(action)
  if gates.block(action, passes) then return false end
  start(action, tool, passes, stored)
  return true
end

-- The served tool whose turn it is, whether it is the only one ready, and how many stand before it.
local function next_tool()
  for from = 0, math.huge, 16 do
    local page = call('ZRANGE', prefix .. 'ready', whole(from), whole(from + 15))
    for i, tool in ipairs(page) do
      if served_as(tool) then return tool, from == 0 and #page == 1, from + i - 1 end
    end
    if #page < 16 then return nil end
  end
end

-- Newcomers join `ready` just behind its first tool. If that is one which nobody serves, they
-- would be ever further ahead of the tools that do get turns.
local function bring_along(count)
  local tools = call('ZRANGE', prefix .. 'ready', 0, count, 'WITHSCORES')
  local lag = tools[#tools] - tools[2]
  for i = 1, lag > 0 and 2 * count or 0, 2 do call('ZINCRBY', prefix .. 'ready', lag, tools[i]) end
end

local is_limited = memo(function(tool)
  for _, name in ipairs((catalog.rules(tool) or {limits = {}}).limits) do
    if catalog.limit(name).windows[1] or catalog.limit(name).concurrency then return true end
  end
end)

-- The planner spends its turn on another tool if a call of higher priority is ready there.
-- It may not take from that tool's limits while it is another planner's turn at them.
local function most_urgent(planner, tool)
  local function urgency(rank) return -math.floor(tonumber(rank) / lanes.RANKS_PER_PRIORITY) end
  local heads = call('ZRANGE', prefix .. 'heads:' .. planner, 0, 15, 'WITHSCORES')
  if heads[1] == tool then return tool end
  local own = urgency(call('ZSCORE', prefix .. 'heads:' .. planner, tool) or 0)
  for i = 1, #heads, 2 do
    if urgency(heads[i + 1]) <= own then break end
    local other = heads[i]
    if served_as(other) and call('ZSCORE', prefix .. 'ready', other)
        and (not is_limited(other) or first('turns:' .. other) == planner) then
      return other
    end
  end
  return tool
end

local function has_room()
  return claimed < request.slots and steps < MOST_STEPS and windows.reads < MOST_READS and bytes < MOST_BYTES
end

local function take_turn(turn_tool, only_tool)
  local planners = call('ZRANGE', prefix .. 'turns:' .. turn_tool, '0', '1')
  local planner = planners[1]
  if not planner then return call('ZREM', prefix .. 'ready', turn_tool) end
  local tool = only_tool and turn_tool or most_urgent(planner, turn_tool)
  local candidates = call('ZRANGE', prefix .. 'lanes:' .. tool .. '|' .. planner, '0', '1')
  local lane = candidates[1]
  if not lane then return call('ZREM', prefix .. 'turns:' .. tool, planner) end

  -- With nobody to take turns with, one turn may fill every slot.
  local length = only_tool and #planners == 1 and #candidates == 1 and request.slots - claimed or 1
  local before, gone = claimed, {}
  for _, id in ipairs(call('ZRANGE', prefix .. 'lane:' .. lane, '0', whole(length - 1))) do
    if not consider(id, tool) then break end
    gone[#gone + 1] = id
    if #gone > 1 then steps = steps + 1 end
    if not has_room() then break end
  end
  if #gone > 0 then call('ZREM', prefix .. 'lane:' .. lane, unpack(gone)) end
  -- Parking 10,000 lanes must not be one long turn. A planner whose call parked the whole tool
  -- keeps its turn, though, or a large call would lose it each time.
  if #gone > 0 or call('ZSCORE', prefix .. 'ready', tool) then
    local used = math.max(claimed - before, IDLE_TURN) / policy.weight(planner)
    call('ZADD', prefix .. 'turns:' .. turn_tool, 'XX', 'INCR', used, planner)
    call('ZADD', prefix .. 'ready', 'XX', 'INCR', used, turn_tool)
    if tool ~= turn_tool and is_limited(tool) then call('ZADD', prefix .. 'turns:' .. tool, 'XX', 'INCR', used, planner) end
  end
  lanes.refresh(lane)
end

write_even_if_full()
local repeated = call('HKEYS', lease_key)
for _, id in ipairs(repeated) do
  local stored = read(id)
  local action = decode(stored[1])
  if action and action.status == 'running' and action.lease == request.lease then hand_over(action, stored[1], stored) end
end

local tool, only_tool, passed = next_tool()
while tool and #repeated == 0 and has_room() do
  steps = steps + STEPS_TO_A_TURN
  take_turn(tool, only_tool)
  tool, only_tool, passed = next_tool()
end
if tool then  -- work is left behind, for the next worker with a free slot
  wake.group(request.group)
  if passed > 0 then bring_along(passed) end
end

if #leased > 0 then
  call('HSET', lease_key, unpack(leased))
  call('ZADD', prefix .. 'leases', whole(now + request.lease_ms), request.lease)
end
pieces[#pieces + 1] = claimed > 0 and '}]' or ']'
return reply_with_due(pieces)
