--@include actions
--@include gates
--@include health
--@include waiting
-- A snapshot of the pool, whose cost does not grow with the backlog.
--
-- Reply: {now, counts, policy, workers = {id = info}, tools = {name = {...}}, limits = {name = {...}}}.
-- For a keyed limit the use shown is that of no key; `parked_lanes` counts the blocked ones.

local MOST_LANES = 20  -- planners, and lanes of each, that `startable` looks at

-- How many of the tool's actions could start now if there were slots for them.
local function startable(tool)
  if health.hold(tool) or not call('ZSCORE', prefix .. 'ready', tool) then return 0 end
  local function room(gate)
    local free = gate.limit.concurrency and gate.limit.concurrency - gates.busy(gate) or math.huge
    for _, window in ipairs(gate.limit.windows) do free = math.min(free, window.count - window.cursor.used) end
    return (gate.state.next_at or 0) > now and 0 or math.max(0, free)
  end
  local total, shared = 0, health.of(tool).open_till and 1 or math.huge
  for _, planner in ipairs(call('ZRANGE', prefix .. 'turns:' .. tool, 0, MOST_LANES - 1)) do
    local siblings = prefix .. 'lanes:' .. tool .. '|' .. planner
    local sample, sum = call('ZRANGE', siblings, 0, MOST_LANES - 1), 0
    for _, lane in ipairs(sample) do
      local count, head = call('ZCARD', prefix .. 'lane:' .. lane), actions.load((first('lane:' .. lane)))
      for _, pass in ipairs(head and gates.of(head) or {}) do
        local calls = math.floor(room(pass.gate) / math.max(1, pass.weight))
        if pass.gate.limit_key == '' then shared = math.min(shared, calls) else count = math.min(count, calls) end
      end
      sum = sum + count
    end
    total = total + math.ceil(sum * call('ZCARD', siblings) / math.max(1, #sample))
  end
  return math.min(total, shared)
end

write_even_if_full()
local snapshot = {now = now, counts = hash('counts'), policy = meta.policy, workers = {}, tools = {}, limits = {}}
for _, worker in ipairs(call('ZRANGEBYSCORE', prefix .. 'workers', now, '+inf')) do
  snapshot.workers[worker] = call('GET', prefix .. 'worker:' .. worker) or nil
end
for _, tool in ipairs(call('HKEYS', prefix .. 'rules')) do
  local rules = catalog.rules(tool)
  snapshot.tools[tool] = {rules = rules, health = health.of(tool), served = catalog.is_served(tool),
    ready = call('ZSCORE', prefix .. 'ready', tool) and true,
    startable = startable(tool), waiting = waiting({status = 'queued', tool = tool, planner = ''})}
  for _, name in ipairs(rules.limits) do
    local gate, windows = gates.load(name .. '|'), {}
    for i, window in ipairs(gate.limit.windows) do windows[i] = {count = window.count, ms = window.ms, used = window.cursor.used} end
    snapshot.limits[name] = {windows = windows, concurrency = gate.limit.concurrency, pace = gate.limit.pace,
      busy = gates.busy(gate), keyed = catalog.limit(name).keyed, cooling_till = gate.state.gap and gate.state.next_at,
      overridden = call('HEXISTS', prefix .. 'overrides', name) == 1}
  end
end
return reply(snapshot)
