--@include claims
-- Chooses what a claim starts: tools take turns, then a tool's planners, then a planner's tenants.

local fairness = {}
do
  local STEPS_TO_A_TURN = 4  -- a turn also moves lanes and their indexes
  local IDLE_TURN = 1 / 8    -- what a turn that starts nothing is charged
  local PROBES_CONSIDERED = 32

  local function can_take(tool) return claims.served_as(tool) and claims.slots_for(tool) > 0 end

  -- The tool whose turn it is, whether it is the only one ready, and how many stand before it.
  local function next_tool()
    for from = 0, math.huge, 16 do
      local page = call('ZRANGE', prefix .. claims.ready_set, whole(from), whole(from + 15))
      for i, tool in ipairs(page) do
        if can_take(tool) then return tool, from == 0 and #page == 1, from + i - 1 end
        if claims.served_as(tool) then claims.leave_behind() end  -- for a worker that has slots for it
      end
      if #page < 16 then return nil end
    end
  end

  -- Newcomers join `ready` just behind its first tool. If that is one which gets no turns here, they
  -- would be ever further ahead of the tools that do.
  local function catch_up(count)
    local tools = call('ZRANGE', prefix .. claims.ready_set, 0, count, 'WITHSCORES')
    local lag = tools[#tools] - tools[2]
    for i = 1, lag > 0 and 2 * count or 0, 2 do call('ZINCRBY', prefix .. claims.ready_set, lag, tools[i]) end
  end

  local is_limited = cached(function(tool)
    for _, name in ipairs((catalog.rules(tool) or {limits = NONE}).limits) do
      if catalog.limit(name).windows[1] or catalog.limit(name).concurrency then return true end
    end
  end)

  -- The planner spends its turn on another tool if a call of higher priority is ready there.
  -- It may not take from that tool's limits while it is another planner's turn at them.
  local function most_urgent(planner, tool)
    local heads = call('ZRANGE', prefix .. 'heads:' .. planner, 0, 15, 'WITHSCORES')
    if heads[1] == tool then return tool end
    local own = lanes.priority_of(call('ZSCORE', prefix .. 'heads:' .. planner, tool) or 0)
    for i = 1, #heads, 2 do
      if lanes.priority_of(heads[i + 1]) <= own then break end
      local other = heads[i]
      if can_take(other) and call('ZSCORE', prefix .. claims.ready_set, other)
          and (not is_limited(other) or first('turns:' .. other) == planner) then
        return other
      end
    end
    return tool
  end

  local function last(key, count) return call('ZRANGE', prefix .. key, -count, -1) end

  -- The calls that opened a breaker stand first, in their lane as among lanes. So its probe is, among
  -- those that stand last, the one that has been tried least.
  local function choose_probe(head)
    local tool, ids, best = lanes.tool_of(head), last('lane:' .. lanes.of(head), PROBES_CONSIDERED), head
    for _, planner in ipairs(head.circuit and NONE or last('turns:' .. tool, 4)) do
      for _, tenant in ipairs(last('tenants:' .. tool .. '|' .. planner, 4)) do
        for _, lane in ipairs(last(lanes.of_tenant(tool, planner, tenant), 4)) do table.insert(ids, 1, last('lane:' .. lane, 1)[1]) end
      end
    end
    actions.prefetch(ids)
    for _, id in ipairs(ids) do
      local action = actions.load(id)
      if action and action.attempts <= best.attempts then best = action end
    end
    return best
  end

  -- Returns the ids that have left a lane, and that lane: a probe may be from another.
  local function work_through(lane, length)
    local ids, gone = call('ZRANGE', prefix .. 'lane:' .. lane, '0', whole(length - 1)), {}
    local head = actions.load(ids[1])
    if head and health.is_probe(head) then
      local probe = choose_probe(head)
      ids, lane = {probe.id}, lanes.of(probe)
    end
    for i, id in ipairs(ids) do
      if i == 2 then actions.prefetch(ids) end
      if not claims.consider(actions.load(id)) then break end
      gone[i] = id
      if i > 1 then claims.steps = claims.steps + 1 end
      if not claims.has_room() then break end
    end
    if #gone > 0 then call('ZREM', prefix .. 'lane:' .. lane, unpack(gone)) end
    return gone, lane
  end

  local function take_turn(turn_tool, only_tool)
    local planners = call('ZRANGE', prefix .. 'turns:' .. turn_tool, '0', '1')
    local planner = planners[1]
    if not planner then return call('ZREM', prefix .. claims.ready_set, turn_tool) end
    local tool = only_tool and turn_tool or most_urgent(planner, turn_tool)
    local tenants = call('ZRANGE', prefix .. 'tenants:' .. tool .. '|' .. planner, '0', '1', 'WITHSCORES')
    local tenant = tenants[1]
    if not tenant then return call('ZREM', prefix .. 'turns:' .. tool, planner) end
    local candidates = call('ZRANGE', prefix .. lanes.of_tenant(tool, planner, tenant), '0', '1')
    local lane = candidates[1]
    if not lane then return call('ZREM', prefix .. 'tenants:' .. tool .. '|' .. planner, tenant) end

    -- With nobody to take turns with, one turn may fill every slot.
    local is_alone = only_tool and #planners == 1 and #tenants == 2 and #candidates == 1
    local before, gone, used_lane = claims.count, work_through(lane, is_alone and claims.slots_for(tool) or 1)
    -- Parking 10,000 lanes must not be one long turn. A planner whose call parked the whole tool
    -- keeps its turn, though, or a large call would lose it each time.
    if #gone > 0 or call('ZSCORE', prefix .. claims.ready_set, tool) then
      local used = math.max(claims.count - before, IDLE_TURN) / policy.weight(planner)
      call('ZADD', prefix .. 'turns:' .. turn_tool, 'XX', 'INCR', used, planner)
      call('ZADD', prefix .. claims.ready_set, 'XX', 'INCR', used, turn_tool)
      if tool ~= turn_tool and is_limited(tool) then call('ZADD', prefix .. 'turns:' .. tool, 'XX', 'INCR', used, planner) end
      if #tenants > 2 then lanes.spend_turn(tool, planner, tenant, tenants[2]) end
    end
    lanes.refresh(used_lane)
  end

  -- The arrivals as actions, if all can start now. No turns are needed then.
  local function uncontended(arrivals)
    local ids, list, counts, is_ranked = {}, {}, {}, false
    for i, arrival in ipairs(arrivals) do ids[i] = lanes.id_of(arrival) end
    actions.prefetch(ids)
    for i, id in ipairs(ids) do
      local action = actions.load(id)
      local tool = action and action.tool
      if not tool or not catalog.rules(tool) or not action.input or action.circuit then return nil end
      list[i], counts[tool], is_ranked = action, (counts[tool] or 0) + 1, is_ranked or action.priority
    end
    for tool, count in pairs(counts) do
      if not claims.served_as(tool) or claims.slots_for(tool) < #list or health.obstacle({tool = tool}, count) then return nil end
    end
    return not is_ranked and gates.have_room_for(list) and list
  end

  -- These are few, since each has an outer call that waits for it on some worker.
  local function take_express()
    local LOOK_AGAIN = 250
    for _, id in ipairs(call('ZRANGE', prefix .. 'express', 0, 127)) do
      local action = actions.load(id)
      local tool = action and lanes.tool_of(action)
      if not claims.has_room() then return claims.leave_behind() end
      if not tool or claims.served_as(tool) then
        lanes.leave_express(id)
        local is_known = tool and catalog.rules(tool)
        local obstacle = is_known and health.obstacle(action, 1)
        local till = obstacle and now + LOOK_AGAIN or is_known and gates.closed_till(action, gates.of(action))
        local may_fall_back = obstacle == 'breaker' and action.fallback
        if (till and not may_fall_back) or not claims.consider(action, not obstacle) then
          holds.place(action, 'backoff', till)
          actions.save(action)
        end
      end
    end
  end

  -- Starts actions from the lanes, for as long as the claim has room. The arguments are what `next_tool` returns.
  local function take_turns(tool, only_tool, passed)
    while tool and claims.has_room() do
      claims.steps = claims.steps + STEPS_TO_A_TURN
      if passed > 0 then catch_up(passed) end
      take_turn(tool, only_tool)
      tool, only_tool, passed = next_tool()
    end
    if tool then claims.leave_behind() end
  end

  -- For a planner's process, whose actions always wait in lanes.
  function fairness.take_from_lanes()
    lanes.file(NONE)
    take_turns(next_tool())
  end

  -- For a worker.
  function fairness.take()
    if (meta.express or 0) + 0 > 0 then take_express() end
    local arrivals = lanes.take_arrivals()
    lanes.file(NONE)
    local tool, only_tool, passed = next_tool()
    local list = #arrivals > 0 and not tool and uncontended(arrivals)
    if list then
      for _, action in ipairs(list) do claims.consider(action, true) end
      return
    elseif #arrivals > 0 then
      lanes.file(arrivals)
      tool, only_tool, passed = next_tool()
    end
    take_turns(tool, only_tool, passed)
  end
end
