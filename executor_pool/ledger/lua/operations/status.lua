-- A snapshot of the pool, whose cost grows neither with the backlog nor with the catalog.
--
-- Request: {}, or the `next` of the last reply, which a pool with many tools has. The replies' tables are to be merged.
-- Reply: {now, counts, policy, replicas, replicas_needed, holding, stuck,
--   workers = {id = info}, tools = {name = {...}}, limits = {name = {...}}, agents = a list}.
-- For a keyed limit the use shown is that of no key; `parked_lanes` counts the blocked ones.
-- With no worker up it fires the timers that are due, and reaps planners' leases. Otherwise a pool that was scaled to zero
-- while its calls waited would never show work that could start.

local MOST_SAMPLED = 4   -- planners of a tool, their tenants, and the lanes of each, that `startable` looks at
local MOST_LOOKS = 64    -- lanes in all; after that it looks at one for each tool
local MOST_STUCK = 10
local TOOLS_TO_A_PAGE, COUNTS_TO_A_PAGE = 48, 1000
local looks, cursors = 0, {}

-- The next fields and values of a hash, as a flat list.
local function page(key, count)
  if next(request) and not request[key] then return NONE end
  local cursor, flat = unpack(call('HSCAN', prefix .. key, request[key] or '0', 'COUNT', count))
  cursors[key] = tostring(cursor) ~= '0' and tostring(cursor) or nil
  return flat
end

-- How many calls of this weight the gate would let through now.
local function room(gate, weight)
  if (gate.state.next_at or 0) > now then return 0 end
  local calls = (gate.pace > 0 or gate.state.gap) and 1 or math.huge
  if gate.limit.concurrency then calls = math.min(calls, gate.limit.concurrency - gates.busy(gate)) end
  for i, cursor in ipairs(windows.cursors(gate)) do
    calls = math.min(calls, math.floor((gate.limit.windows[i].count - cursor.used) / math.max(1, weight)))
  end
  return math.max(0, calls)
end

-- The sum of `count` over a sorted set, judged by its first members.
local function estimate(key, count)
  local sample = call('ZRANGE', prefix .. key, 0, looks < MOST_LOOKS and MOST_SAMPLED - 1 or 0)
  local sum = 0
  for _, name in ipairs(sample) do sum = sum + count(name) end
  return sum > 0 and sum * call('ZCARD', prefix .. key) / #sample or 0
end

-- About how many of the tool's actions could start now if there were slots for them.
local function startable(tool, queued)
  if health.obstacle({tool = tool}, 1) or not call('ZSCORE', prefix .. 'ready', tool) then return 0 end
  local shared = health.of(tool).open_till and 1 or queued
  local function in_lane(lane)
    local count, head = call('ZCARD', prefix .. 'lane:' .. lane), actions.load((first('lane:' .. lane)))
    looks = looks + 1
    for _, pass in ipairs(head and gates.of(head) or {}) do
      local calls = room(pass.gate, pass.weight)
      if pass.gate.limit_key == '' then shared = math.min(shared, calls) else count = math.min(count, calls) end
    end
    return count
  end
  local total = estimate('turns:' .. tool, function(planner)
    return estimate('tenants:' .. tool .. '|' .. planner, function(tenant)
      return estimate(lanes.of_tenant(tool, planner, tenant), in_lane)
    end)
  end)
  return math.min(math.ceil(total), shared)
end

local function limit_status(name)
  local gate, uses = windows.gate(name .. '|'), {}
  local limit = gate.limit
  for i, cursor in ipairs(windows.cursors(gate)) do
    uses[i] = {count = limit.windows[i].count, ms = limit.windows[i].ms, used = cursor.used}
  end
  return {windows = uses, concurrency = limit.concurrency, pace = limit.pace, busy = gates.busy(gate),
    keyed = limit.keyed, cooling_till = gate.state.gap and gate.state.next_at,
    overridden = call('HEXISTS', prefix .. 'overrides', name) == 1}
end

local workers = call('ZRANGEBYSCORE', prefix .. 'workers', now, '+inf')
if #workers == 0 then step_actions.keep_up() end
lanes.file(lanes.take_arrivals())
local snapshot = {now = now, counts = {}, policy = meta.policy or nil, workers = {}, tools = {}, limits = {}}
snapshot.replicas, snapshot.replicas_needed = server.replicas()
local due = {}
for _, schedule in ipairs(decode(schedules.some_due()) or NONE) do due[schedule.tool] = (due[schedule.tool] or 0) + 1 end
for _, id in ipairs(call('ZRANGE', prefix .. 'express', 0, 63)) do
  local tool = lanes.tool_of(actions.load(id) or {tool = ''})
  due[tool] = (due[tool] or 0) + 1
end
snapshot.holding, snapshot.stuck = call('ZCARD', prefix .. 'index:holding'), ordered.stuck(MOST_STUCK)
for _, worker in ipairs(workers) do snapshot.workers[worker] = call('GET', prefix .. 'worker:' .. worker) or nil end
local counts, tools = page('counts', COUNTS_TO_A_PAGE), page('rules', TOOLS_TO_A_PAGE)
for i = 1, #counts, 2 do snapshot.counts[counts[i]] = counts[i + 1] end
snapshot.next = next(cursors) and cursors or nil
for i = 1, #tools, 2 do
  local tool = tools[i]
  local rules, queued = catalog.rules(tool), tonumber(call('HGET', prefix .. 'counts', tool .. ' queued')) or 0
  snapshot.tools[tool] = {rules = rules, health = health.of(tool), served = catalog.is_served(tool),
    ready = queued > 0 and call('ZSCORE', prefix .. 'ready', tool) and true,
    startable = (queued > 0 and startable(tool, queued) or 0) + (due[tool] or 0),
    waiting = queued > 0 and waiting({status = 'queued', tool = tool, planner = ''})}
  for _, name in ipairs(rules.limits) do snapshot.limits[name] = snapshot.limits[name] or limit_status(name) end
end
for _, name in ipairs(agents.limits()) do snapshot.limits[name] = snapshot.limits[name] or limit_status(name) end
snapshot.agents = agents.statuses()
return reply(snapshot)
